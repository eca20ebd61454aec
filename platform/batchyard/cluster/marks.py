"""What tells our objects from others'. Nothing without our installation's id is ever deleted."""

INSTALLATION_LABEL = "batchyard.io/installation"
JOB_ID_LABEL = "batchyard.io/job-id"
FINALIZER = "batchyard.io/outcome"  # keeps a pod in sight until its outcome is stored
SCHEDULER_NAME = "batchyard"
