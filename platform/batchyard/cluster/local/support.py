"""What the local back end cannot do, said before a job runs."""

import shutil

from batchyard.cluster.interface import ClusterError, Object
from batchyard.cluster.local.secrets import user_secret_in
from batchyard.cluster.pod_spec import all_containers
from batchyard.manifests.field import Field
from batchyard_client.job_builder import SHARED_MEMORY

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
            if field.value and not _only_mounts_shared_memory(field):
                field.warn("has no effect on the local back end, which runs plain processes")


def _only_mounts_shared_memory(field: Field) -> bool:
    """A process has this machine's, which serves as well."""
    return field.path[-1] == "volumeMounts" and all(
        each["mountPath"].value == SHARED_MEMORY for each in field.items()
    )


def warn_of_unrunnable_containers(job_spec: Field) -> None:
    if job_spec["plugins"]["ray"]:  # that plugin writes its containers' commands
        return
    for task in job_spec["tasks"].items():
        pod = task["template"]["spec"]
        for container in pod["initContainers"].items() + pod["containers"].items():
            if problem := _unrunnable(container.value):
                container.warn(f"{problem}, so the job fails at once")


def check_runnable(pod: Object) -> None:
    if pod["spec"].get("resourceClaims"):
        raise ClusterError(422, "it has resourceClaims: the local back end has no DRA")
    for container in all_containers(pod["spec"]):
        if problem := _unrunnable(container):
            raise ClusterError(422, f"container {container['name']} {problem}")


def missing_program(pod_spec: Object) -> str:
    """Says so if this machine lacks the pod's first program, which no earlier container can have made."""
    container = all_containers(pod_spec)[0]
    [program, *_] = container.get("command") or [""]
    has_own_path = any(each["name"] == "PATH" for each in container.get("env", ()))
    is_known = program.startswith("/") or not ("/" in program or has_own_path)
    if program and is_known and "$" not in program and not shutil.which(program):
        return f"the local back end does not use images, and its machine has no program {program}"
    return ""


def _unrunnable(container: Object) -> str:
    """The container may be as it was written, with nulls."""
    if not container.get("command"):
        return "needs a command: the local back end does not use images"
    variables = (each.get("valueFrom") or {} for each in container.get("env") or ())
    sources = (each for each in container.get("envFrom") or () if not user_secret_in(each))
    for source in (*sources, *variables):
        for kind, reference in source.items():
            if (
                reference
                and kind not in ("fieldRef", "resourceFieldRef", "prefix")
                and not reference.get("optional")
            ):
                return f"uses {kind}: the local back end has no Secrets or ConfigMaps"
    return ""
