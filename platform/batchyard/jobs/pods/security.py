"""Makes a pod meet the restricted Pod Security Standard, if its template allows and the cluster insists."""

from copy import deepcopy

from batchyard.cluster.interface import Object
from batchyard.cluster.pod_spec import all_containers
from batchyard.jobs.pods.plugins.base import set_defaults
from batchyard.jobs.spec import TaskSpec
from batchyard_client.job_builder import POD_SECURITY_ANNOTATION

USER_ID = 1000  # the first user of most images that have one
RESTRICTED = f"the cluster takes only restricted pods, so its containers run as user {USER_ID}, not as root"

_POD = {
    "runAsNonRoot": True,
    "runAsUser": USER_ID,
    "runAsGroup": USER_ID,
    "seccompProfile": {"type": "RuntimeDefault"},
}
_CONTAINER = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
# Most images have no such user. PyTorch then fails to find its name, and caches have no writable home.
_VARIABLES = {"USER": "user", "XDG_CACHE_HOME": "/tmp/.cache"}


def may_be_restricted(task: TaskSpec) -> bool:
    annotations = task["template"].get("metadata", {}).get("annotations", {})
    return bool(annotations.get(POD_SECURITY_ANNOTATION) == "auto")


def restricted(pod_spec: Object) -> Object:
    """Fills in only what is not set. There is no `fsGroup`, which would change the owner of shared data."""
    spec = deepcopy(pod_spec)
    spec["securityContext"] = _POD | spec.get("securityContext", {})
    for container in all_containers(spec):
        container["securityContext"] = _CONTAINER | container.get("securityContext", {})
        set_defaults(container, _VARIABLES)
    return spec
