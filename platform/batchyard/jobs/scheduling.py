"""A stored job as the scheduler sees it."""

from collections import Counter
from dataclasses import replace
from datetime import datetime
from typing import Any

from batchyard.jobs import state
from batchyard.jobs.dependencies import blocked_tasks
from batchyard.jobs.metric_terms import with_metrics_of
from batchyard.jobs.pod_manifest import claim_volumes, task_labels
from batchyard_scheduler.model.job import Job, Pod, PodState, Task
from batchyard_scheduler.model.shape import PodShape
from batchyard_scheduler.model.topology import Topology

CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")
CRITICAL_PRIORITY = 2_000_000_000


def for_scheduler(job: state.JobState) -> tuple[Job, list[Pod]]:
    seen = _job(job)
    pods = [
        Pod(
            pod.id.hex,
            pod.node,
            pod.request,
            seen.id,
            pod.task,
            _state(pod),
            pod.index,
            _seconds(pod.protected_until) or 0.0,
            _seconds(pod.stuck_since) or 0.0,
        )
        for pod in job.pods.values()
        if pod.holds_space
    ]
    pods += [
        Pod(f"{job.id.hex}-{number}", node, seen.task(task).shape.request, seen.id, task, PodState.NOMINATED)
        for number, (task, node) in enumerate(job.nominations)
    ]
    return seen, pods


def _job(job: state.JobState) -> Job:
    ended = Counter(pod.task for pod in job.members() if pod.has_ended)
    templates = [task["template"]["spec"] for task in job.spec["tasks"]]
    # A task that waits for others is placed with its gang if it is part of the minimum, and else later.
    hidden = set() if job.task_minimums_apply else blocked_tasks(job)
    visible = [task for task in job.spec["tasks"] if task["name"] not in hidden]
    classes = [each.get("priorityClassName") for each in (job.spec, *templates)]
    return Job(
        id=str(job.id),
        name=job.name,
        queue=job.queue,
        tasks=tuple(
            Task(
                task["name"],
                _shape(job, task),
                task["replicas"] if task["name"] not in hidden else 0,
                task["minAvailable"],
                finished=ended[task["name"]],
                labels=task_labels(job, task),
                topology=_topology(task),
            )
            for task in job.spec["tasks"]
        ),
        min_available=max(1, min(job.spec["minAvailable"], sum(task["replicas"] for task in visible))),
        user=job.user,
        priority=job.priority,
        submitted_at=job.submitted_at.timestamp(),
        placeable=job.wants_pods and job.measured is not None,
        namespace=job.namespace,
        labels=job.labels,
        time_limit=job.spec.get("activeDeadlineSeconds"),
        preemptible=job.spec.get("preemptible", True),
        critical=job.namespace == "kube-system"
        or job.priority >= CRITICAL_PRIORITY
        or any(each in CRITICAL_CLASSES for each in classes),
        may_evict=job.may_evict and all(each.get("preemptionPolicy") != "Never" for each in templates),
        movable=job.spec.get("movable", False),
        refused_by=tuple(pod.node for pod in job.pods.values() if pod.fate == state.Fate.REFUSED and pod.uid),
        waiting_since=_seconds(job.waiting_since),
        running_since=_seconds(job.running_since),
        permit_until=_seconds(job.permit_until),
        topology=_topology(job.spec),
    )


def _state(pod: state.PodState) -> PodState:
    if pod.stuck_since:
        return PodState.STUCK
    if pod.is_staying:
        return PodState.ACTIVE
    return PodState.EVICTED if pod.eviction or pod.started_at else PodState.TERMINATING


def _shape(job: state.JobState, task: dict[str, Any]) -> PodShape:
    spec = task["template"]["spec"]
    if claims := claim_volumes(job):
        spec = spec | {"volumes": [*spec.get("volumes", ()), *claims.values()]}
    shape = PodShape.from_spec(spec)
    if measured := (job.measured or {}).get(task["name"]):
        if measured["spec"]:
            shape = with_metrics_of(shape, PodShape.from_spec(spec | measured["spec"]))
        shape = replace(shape, request=dict(sorted(measured["request"].items())))
    return replace(shape, numa_policy=task["topologyPolicy"]) if "topologyPolicy" in task else shape


def _topology(spec: dict[str, Any]) -> Topology | None:
    return Topology(**spec["topology"]) if "topology" in spec else None


def _seconds(time: datetime | None) -> float | None:
    return time.timestamp() if time else None
