"""What the cluster is given for a job: its pods and their auxiliary resources."""
