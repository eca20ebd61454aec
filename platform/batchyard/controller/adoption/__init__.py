"""Takes in the pods that other operators make, and runs each group of them as a job."""
