"""What the cluster is given: a pod for each attempt at each replica, and the objects that go with them."""

import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import NamedTuple
from uuid import UUID

from batchyard.cluster.interface import Object
from batchyard.cluster.labels import (
    FINALIZER,
    INSTALLATION_LABEL,
    JOB_ID_LABEL,
    JOB_LABEL,
    NO_SCALE_DOWN,
    OWNER_ANNOTATION,
    SCHEDULER_NAME,
)
from batchyard.jobs.pods.config_maps import config_map_manifests, use_own_config_maps
from batchyard.jobs.pods.devices import with_devices
from batchyard.jobs.pods.files import HelperSettings, has_files, with_files
from batchyard.jobs.pods.metric_terms import without_metrics
from batchyard.jobs.pods.plugins import active_plugins
from batchyard.jobs.pods.plugins.base import PodDraft, Site
from batchyard.jobs.pods.security import restricted
from batchyard.jobs.pods.user_secrets import secret_manifests, with_secrets
from batchyard.jobs.spec import (
    TaskSpec,
)
from batchyard.jobs.state import JobState
from batchyard_scheduler.model.devices import Uses

# Labels in these domains are instructions about the object that has them. On a pod they would mean something
# else: Kueue would gate it, or the Service of the Helm chart that holds the job would send it traffic.
_NOT_INHERITED = re.compile(r"([^/]+\.)?(batchyard\.io|volcano\.sh|kubernetes\.io|k8s\.io|x-k8s\.io)/")


class Target(NamedTuple):
    """The cluster that a manifest is for. The informer keeps the uids up to date."""

    installation: str
    is_local: bool
    namespace_uids: Mapping[str, str] = {}
    priority_class_for: Callable[[JobState], str] = lambda job: ""
    helpers: HelperSettings = HelperSettings()


def pod_name(job_name: str, job_id: UUID, task: str, index: int, attempt: int) -> str:
    """The same on every try, so that creating a pod twice makes one pod."""
    return f"{job_name}-{task}-{index}-{job_id.hex[-10:]}-{attempt}"


def claim_stem(job_name: str, job_id: UUID) -> str:
    return f"{job_name}-pvc-{job_id.hex[-10:]}"


def owner_references(target: Target, namespace: str) -> list[Object]:
    """`kubectl drain` takes only pods that have a controller, and a controller's deletion deletes its pods.

    So the controller is the namespace: it costs no write, and its deletion takes the pods in any case.
    """
    uid = target.namespace_uids.get(namespace)
    owner = {"apiVersion": "v1", "kind": "Namespace", "name": namespace, "uid": uid, "controller": True}
    return [owner] if uid else []


def inherited_labels(job: JobState) -> dict[str, str]:
    """Those of the job's own labels that its pods get too. A pod template could set any of them."""
    return {key: value for key, value in job.labels.items() if not _NOT_INHERITED.match(key)}


def task_labels(job: JobState, task: TaskSpec) -> dict[str, str]:
    """The labels that all the task's pods have."""
    own = {
        JOB_ID_LABEL: str(job.id),
        JOB_LABEL: job.name,
        "batchyard.io/queue": job.queue,
        "batchyard.io/task": task["name"],
    }
    return {
        **inherited_labels(job),
        **task["template"].get("metadata", {}).get("labels", {}),
        **_volcano_labels(job, task["name"]),
        **own,
    }


def pod_annotations(job: JobState, task: str) -> dict[str, str]:
    written: dict[str, str] = job.task(task)["template"].get("metadata", {}).get("annotations", {})
    return NO_SCALE_DOWN | written | {OWNER_ANNOTATION: job.user}


def pod_manifest(
    target: Target, job: JobState, task: str, index: int, attempt: int, node: str | None, devices: Uses = ()
) -> Object:
    template = job.task(task)["template"]
    labels = {
        INSTALLATION_LABEL: target.installation,
        "batchyard.io/index": str(index),
        "batchyard.io/attempt": str(attempt),
    }
    annotations = pod_annotations(job, task)
    if volcano_labels := _volcano_labels(job, task):
        labels["volcano.sh/task-index"] = str(index)
        annotations |= volcano_labels | {
            "volcano.sh/task-index": str(index),
            "volcano.sh/job-retry-count": str(job.retries),
        }
    spec = {"hostname": f"{job.name}-{task}-{index}", "subdomain": job.name} | template["spec"]
    spec = _with_own_variables(use_own_config_maps(spec, job, target.is_local), job, attempt)
    own_name = pod_name(job.name, job.id, task, index, attempt)
    spec = with_devices(spec, annotations, own_name, devices, target.is_local)
    spec = with_secrets(spec, job, target.installation, target.is_local)
    spec["schedulerName"] = SCHEDULER_NAME
    spec.pop("preemptionPolicy", None)  # ours to honour; the API server takes it only from a class
    if (
        not spec.get("priorityClassName")
        and "priority" not in spec
        and (name := target.priority_class_for(job))
    ):
        spec["priorityClassName"] = name
    if spec.get("hostNetwork"):
        spec.setdefault("dnsPolicy", "ClusterFirstWithHostNet")
    if node:
        spec["nodeName"] = node
    if "affinity" in spec:
        spec["affinity"] = without_metrics(spec["affinity"])
    if job.spec["plugins"] or job.spec["volumes"]:
        spec = deepcopy(spec)
        _equip(PodDraft(Site(job, target.is_local), task, index, spec, annotations))
    if (job.measured or {}).get(task, {}).get("restricted"):
        spec = restricted(spec)
    if has_files(job.spec):
        spec = with_files(spec, job.spec, target.is_local, target.helpers)
    metadata = {
        "name": own_name,
        "namespace": job.namespace,
        "labels": task_labels(job, job.task(task)) | labels,
        "annotations": annotations,
        "ownerReferences": owner_references(target, job.namespace),
        "finalizers": [FINALIZER],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def auxiliary_manifests(target: Target, job: JobState) -> list[Object]:
    if target.is_local:
        return []
    site = Site(job, is_local=False)
    objects = [
        each for plugin, flags in active_plugins(job.spec["plugins"]) for each in plugin.objects(site, flags)
    ]
    objects += config_map_manifests(job)
    objects += [
        {"kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}
        for name, spec in own_claims(job).items()
    ]
    objects += secret_manifests(job, target.installation)  # last, so that a deleted secret holds up no other
    labels = {INSTALLATION_LABEL: target.installation, JOB_ID_LABEL: str(job.id), JOB_LABEL: job.name}
    for each in objects:
        each["metadata"] |= {"namespace": job.namespace, "labels": labels}
    return objects


def own_claims(job: JobState) -> dict[str, Object]:
    """The specs, by name, of those that are made for the job once it is placed."""
    volumes = enumerate(job.spec["volumes"])
    return {
        _claim_name(job, number): each["volumeClaim"] for number, each in volumes if "volumeClaim" in each
    }


def claim_volumes(job: JobState) -> dict[str, Object]:
    """The job's own `volumes` as a pod's, by mount path."""
    claims: dict[str, str] = {}
    for number, volume in enumerate(job.spec["volumes"]):
        claims.setdefault(volume.get("volumeClaimName") or _claim_name(job, number), volume["mountPath"])
    return {
        path: {"name": f"batchyard-claim-{number}", "persistentVolumeClaim": {"claimName": claim}}
        for number, (claim, path) in enumerate(claims.items())
    }


def _with_own_variables(spec: Object, job: JobState, attempt: int) -> Object:
    """Returns a copy. Batchyard's variables come first, so that the container's own can refer to them."""
    variables = {
        "BATCHYARD_JOB_NAME": job.name,
        "BATCHYARD_JOB_ID": str(job.id),
        "BATCHYARD_ATTEMPT": str(attempt),
    }

    def with_variables(container: Object) -> Object:
        written = container.get("env", [])
        taken = {each["name"] for each in written}
        added = [{"name": name, "value": value} for name, value in variables.items() if name not in taken]
        return container | {"env": added + written}

    groups = (key for key in ("initContainers", "containers") if key in spec)
    return spec | {key: list(map(with_variables, spec[key])) for key in groups}


def _equip(pod: PodDraft) -> None:
    job = pod.site.job
    for path, volume in claim_volumes(job).items():
        pod.mount(volume, path, False)
    for plugin, flags in active_plugins(job.spec["plugins"]):
        plugin.change_pod(pod, flags)


def _claim_name(job: JobState, number: int) -> str:
    return f"{job.claim_stem or claim_stem(job.name, job.id)}{number:02x}"


def _volcano_labels(job: JobState, task: str) -> dict[str, str]:
    """Images, Services and dashboards that were made for Volcano look for these."""
    if not (job.spec["plugins"] or job.spec.get("schedulerName")):
        return {}
    volcano_labels = {
        "job-name": job.name,
        "job-namespace": job.namespace,
        "queue-name": job.queue,
        "task-spec": task,
    }
    return {f"volcano.sh/{key}": value for key, value in volcano_labels.items()}
