"""What tells our objects from others'. Nothing without our installation's id is ever deleted."""

import re

INSTALLATION_LABEL = "batchyard.io/installation"
JOB_ID_LABEL = "batchyard.io/job-id"
JOB_LABEL = "batchyard.io/job"
OWNER_ANNOTATION = "batchyard.io/owner"  # no label can hold a user's name such as an email address
# Neither autoscaler knows of gangs, and each would move a pod that has a controller to empty its node.
NO_SCALE_DOWN = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}
SSH_KEYS_ANNOTATION = "batchyard.io/ssh-keys"  # on a Secret that gets a new key pair when it is created
# On a pod with a share and on the pod that holds its GPU: the scheduler's name for the GPU.
SHARED_GPU_ANNOTATION = "batchyard.io/shared-gpu"
GPU_ID_ANNOTATION = "batchyard.io/gpu"  # on a pod with a share: the device plugin's name for the GPU
HOLDER_LABEL = "batchyard.io/gpu-holder"
FINALIZER = "batchyard.io/outcome"  # keeps a pod from being removed until its outcome is stored
SCHEDULER_NAME = "batchyard"
PORT_PLACEHOLDER = re.compile(r"@batchyard-port:([-a-z0-9]+)@")


def port_placeholder(key: str) -> str:
    """The local back end puts a free port in its place: the same for all the pods of a job."""
    return f"@batchyard-port:{key}@"
