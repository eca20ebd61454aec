"""The pod that the cluster is given for one attempt at one replica."""

from typing import Any
from uuid import UUID

from batchyard.cluster.marks import FINALIZER, INSTALLATION_LABEL, JOB_ID_LABEL, SCHEDULER_NAME
from batchyard.jobs.state import JobState
from batchyard.manifests.pod_placement import METRIC_PREFIX, PREFERRED


def pod_name(job_name: str, job_id: UUID, task: str, index: int, attempt: int) -> str:
    """The same on every try, so that creating a pod twice makes one pod."""
    return f"{job_name}-{task}-{index}-{job_id.hex[-10:]}-{attempt}"


def task_labels(job: JobState, task: dict[str, Any]) -> dict[str, str]:
    """Those that all the task's pods have."""
    own = {
        JOB_ID_LABEL: str(job.id),
        "batchyard.io/job": job.name,
        "batchyard.io/queue": job.queue,
        "batchyard.io/task": task["name"],
    }
    return {**task["template"].get("metadata", {}).get("labels", {}), **own}


def pod_manifest(
    installation: str, job: JobState, task: str, index: int, attempt: int, node: str | None
) -> dict[str, Any]:
    template = job.task(task)["template"]
    own = {
        INSTALLATION_LABEL: installation,
        "batchyard.io/index": str(index),
        "batchyard.io/attempt": str(attempt),
    }
    spec = {"hostname": f"{job.name}-{task}-{index}", "subdomain": job.name} | template["spec"]
    spec["schedulerName"] = SCHEDULER_NAME
    spec.pop("preemptionPolicy", None)  # ours to honour; the API server takes it only from a class
    if node:
        spec["nodeName"] = node
    if "affinity" in spec:
        spec["affinity"] = _without_metrics(spec["affinity"])
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": pod_name(job.name, job.id, task, index, attempt),
            "namespace": job.namespace,
            "labels": task_labels(job, job.task(task)) | own,
            "annotations": template.get("metadata", {}).get("annotations", {}),
            "finalizers": [FINALIZER],
        },
        "spec": spec,
    }


def _without_metrics(affinity: dict[str, Any]) -> dict[str, Any]:
    """Nodes have no `metrics.*` labels, and the API server refuses values such as `60%`."""
    node_affinity = affinity.get("nodeAffinity", {})
    if PREFERRED not in node_affinity:
        return affinity
    kept = [
        term
        for term in node_affinity[PREFERRED]
        if not any(
            each["key"].startswith(METRIC_PREFIX) for each in term["preference"].get("matchExpressions", ())
        )
    ]
    return affinity | {"nodeAffinity": node_affinity | {PREFERRED: kept}}
