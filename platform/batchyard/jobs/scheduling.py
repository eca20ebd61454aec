"""A stored job as the scheduler sees it."""

from collections import Counter
from dataclasses import replace
from typing import Any

from batchyard.jobs.state import JobState
from batchyard_scheduler.model.job import Job, Pod, PodState, Task
from batchyard_scheduler.model.shape import PodShape


def for_scheduler(job: JobState) -> tuple[Job, list[Pod]]:
    ended = Counter(pod.task for pod in job.members() if pod.has_ended)
    tasks = tuple(
        Task(task["name"], _shape(job, task), task["replicas"], task["minAvailable"], ended[task["name"]])
        for task in job.spec["tasks"]
    )
    seen = Job(
        id=str(job.id),
        name=job.name,
        queue=job.queue,
        tasks=tasks,
        min_available=job.spec["minAvailable"],
        user=str(job.owner_id),
        priority=job.priority,
        submitted_at=job.submitted_at.timestamp(),
        placeable=job.wants_pods and job.measured is not None,
    )
    pods = [
        Pod(
            pod.id.hex,
            pod.node,
            pod.request,
            seen.id,
            pod.task,
            PodState.ACTIVE if pod.is_member else PodState.TERMINATING,
        )
        for pod in job.pods.values()
        if pod.holds_space
    ]
    return seen, pods


def _shape(job: JobState, task: dict[str, Any]) -> PodShape:
    spec = task["template"]["spec"]
    if measured := (job.measured or {}).get(task["name"]):
        return replace(
            PodShape.from_spec(spec | measured["spec"]), request=dict(sorted(measured["request"].items()))
        )
    return PodShape.from_spec(spec)
