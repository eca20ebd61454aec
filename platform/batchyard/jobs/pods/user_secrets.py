"""How a job's pods get its owner's secrets. No manifest holds a value: the binder fills the copy in."""

from batchyard.cluster.interface import Object
from batchyard.cluster.user_secrets import SOURCES_ANNOTATION, copy_name, stored_name
from batchyard.jobs.state import JobState


def stored_names(job: JobState, installation: str) -> list[str]:
    return [stored_name(installation, job.owner_id, name) for name in job.spec.get("secrets", ())]


def secret_manifests(job: JobState, installation: str) -> list[Object]:
    if not (names := stored_names(job, installation)):
        return []
    metadata = {"name": copy_name(job.id), "annotations": {SOURCES_ANNOTATION: ",".join(names)}}
    return [{"kind": "Secret", "metadata": metadata}]


def with_secrets(pod_spec: Object, job: JobState, installation: str, is_local: bool) -> Object:
    """The pod's spec, in which every container has the variables, unless it sets them itself."""
    if "secrets" not in job.spec:
        return pod_spec
    names = stored_names(job, installation) if is_local else [copy_name(job.id)]
    sources = [{"secretRef": {"name": name}} for name in names]
    return pod_spec | {
        key: [each | {"envFrom": [*sources, *each.get("envFrom", ())]} for each in pod_spec[key]]
        for key in ("initContainers", "containers")
        if key in pod_spec
    }
