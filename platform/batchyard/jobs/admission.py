"""Fills a job's defaults and refuses what is invalid in itself. `services` checks what it refers to."""

from typing import Any

from batchyard.manifests.field import Field
from batchyard.manifests.kinds import API_VERSION
from batchyard.manifests.metadata import MAX_LABEL, dns_label, dns_subdomain, read_metadata
from batchyard.manifests.pod_template import check_unique_names, read_pod_template
from batchyard.queues.admission import DEFAULT_QUEUE, queue_name

MAX_PODS = 20_000

_JOB_FIELDS_NOT_ACTED_ON = (
    "policies", "plugins", "volumes", "maxRetry", "minSuccess", "ttlSecondsAfterFinished", "networkTopology",
    "runningEstimate",
)  # fmt: skip
_TASK_FIELDS_NOT_ACTED_ON = ("policies", "maxRetry", "dependsOn", "topologyPolicy", "partitionPolicy")


def admit_job(manifest: Field) -> dict[str, Any]:
    manifest.only("apiVersion", "kind", "metadata", "spec", "status")
    metadata = manifest["metadata"]
    name = dns_label(metadata["name"])
    spec = read_job_spec(manifest["spec"].required(), metadata)
    for task in spec["tasks"]:
        host = f"{name}-{task['name']}-{max(task['replicas'] - 1, 0)}"
        if len(host) > MAX_LABEL:
            metadata["name"].fail(f"is too long: the host name {host} would exceed {MAX_LABEL} characters")
    return {
        "apiVersion": API_VERSION,
        "kind": "Job",
        "metadata": read_metadata(metadata, name)
        | {"namespace": dns_label(metadata["namespace"], "default")},
        "spec": spec,
    }


def read_job_spec(spec: Field, metadata: Field) -> dict[str, Any]:
    spec.only(
        "queue",
        "minAvailable",
        "priorityClassName",
        "schedulerName",
        "tasks",
        "preemptible",
        "movable",
        "activeDeadlineSeconds",
        *_JOB_FIELDS_NOT_ACTED_ON,
    )
    spec.warn_of(_JOB_FIELDS_NOT_ACTED_ON)
    if spec["schedulerName"].text("batchyard") not in ("batchyard", "volcano"):
        spec["schedulerName"].warn("has no effect: Batchyard places every job that it is given")
    written = spec["tasks"].required().items()
    tasks = [_read_task(task, position) for position, task in enumerate(written)]
    names = [field["name"].holding(task["name"]) for field, task in zip(written, tasks, strict=True)]
    check_unique_names(names, "task")
    result = {
        "queue": queue_name(spec["queue"], DEFAULT_QUEUE),
        "minAvailable": _job_minimum(spec, tasks),
        "tasks": tasks,
    }
    if spec["priorityClassName"].text():
        result["priorityClassName"] = dns_subdomain(spec["priorityClassName"])
    if spec["activeDeadlineSeconds"]:
        result["activeDeadlineSeconds"] = spec["activeDeadlineSeconds"].integer(low=1)
    is_marked = any(
        map(_is_marked_unpreemptible, [metadata, *(task["template"]["metadata"] for task in written)])
    )
    result["preemptible"] = spec["preemptible"].boolean(not is_marked)
    result["movable"] = spec["movable"].boolean()
    if result["movable"] and not result["preemptible"]:
        spec["movable"].fail("cannot be true for a job that is not preemptible: a move evicts its pods")
    return result


def _read_task(task: Field, position: int) -> dict[str, Any]:
    task.only("name", "replicas", "minAvailable", "template", *_TASK_FIELDS_NOT_ACTED_ON)
    task.warn_of(_TASK_FIELDS_NOT_ACTED_ON)
    replicas = task["replicas"].integer(default=1)
    minimum = task["minAvailable"].integer(default=replicas)
    if minimum > replicas:
        task["minAvailable"].fail(f"is {minimum}, more than the task's replicas ({replicas})")
    return {
        "name": dns_label(task["name"], f"default{position}"),
        "replicas": replicas,
        "minAvailable": minimum,
        "template": read_pod_template(task["template"]),
    }


def _job_minimum(spec: Field, tasks: list[dict[str, Any]]) -> int:
    replicas = sum(task["replicas"] for task in tasks)
    if not 1 <= replicas <= MAX_PODS:
        spec["tasks"].fail(f"have {replicas:,} replicas in all; a job has from 1 to {MAX_PODS:,} pods")
    task_minimums = sum(task["minAvailable"] for task in tasks)
    field = spec["minAvailable"]
    minimum = field.integer() or task_minimums or 1
    if minimum > replicas:
        field.fail(f"is {minimum}, more than the replicas of all tasks ({replicas})")
    if minimum < task_minimums and any(0 < task["minAvailable"] < task["replicas"] for task in tasks):
        field.warn(f"is below the sum of the tasks' minAvailable ({task_minimums}), so theirs do not apply")
    return minimum


def _is_marked_unpreemptible(metadata: Field) -> bool:
    """As Volcano and KAI mark it."""
    return any(
        metadata[group][key].text().lower() == value
        for group in ("labels", "annotations")
        for key, value in (
            ("volcano.sh/preemptable", "false"),
            ("kai.scheduler/preemptibility", "non-preemptible"),
        )
    )
