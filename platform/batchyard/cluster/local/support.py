"""What the local back end cannot do, said before a job runs."""

from batchyard.cluster.interface import ClusterError, Object
from batchyard.cluster.pod_spec import all_containers
from batchyard.manifests.field import Field

NOTICE = (
    "Each container's command runs as a process on this machine, with your rights. "
    "Images, volumes, resource limits and isolation do not apply."
)
_IGNORED = ("volumeMounts", "livenessProbe", "readinessProbe", "startupProbe", "lifecycle", "securityContext")


def warn_of_ignored_fields(job_spec: Field) -> None:
    with_files = [entry for name, entry in job_spec["plugins"].entries() if name in ("ssh", "mpi")]
    for field in job_spec["volumes"].items() + with_files:
        field.warn("mounts no files on the local back end, which runs plain processes")
    for task in job_spec["tasks"].items():
        pod = task["template"]["spec"]
        containers = pod["initContainers"].items() + pod["containers"].items()
        for field in [
            pod["securityContext"],
            *(container[key] for container in containers for key in _IGNORED),
        ]:
            if field.value:
                field.warn("has no effect on the local back end, which runs plain processes")


def check_runnable(pod: Object) -> None:
    for container in all_containers(pod["spec"]):
        name = container["name"]
        if not container.get("command"):
            raise ClusterError(
                422, f"container {name} needs a command: the local back end does not use images"
            )
        for source in container.get("envFrom", []) + [
            each.get("valueFrom", {}) for each in container.get("env", ())
        ]:
            for kind, reference in source.items():
                if kind not in ("fieldRef", "resourceFieldRef", "prefix") and not reference.get("optional"):
                    raise ClusterError(
                        422, f"container {name} uses {kind}: the local back end has no Secrets or ConfigMaps"
                    )
