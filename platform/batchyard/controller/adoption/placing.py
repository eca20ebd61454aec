"""Gives rows to the pods of an adopted job."""

from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime
from uuid import UUID

from batchyard.cluster.observed import ObservedPod
from batchyard.controller.adoption.tasks import ObservedGroup, external_of, unplaced
from batchyard.jobs.devices import nomination_for, stored_uses
from batchyard.jobs.lifecycle.evictions import some_of
from batchyard.jobs.state import Event, JobState, PodPhase, PodState
from batchyard_scheduler.model.decisions import Placement


def place(
    job: JobState,
    group: ObservedGroup,
    placements: Iterable[Placement],
    now: datetime,
    new_id: Callable[[], UUID],
) -> JobState:
    """Gives each placement to a waiting pod of the shape that was placed, or keeps it for a follower."""
    job, waiting = job.copy(), dict[str, list[ObservedPod]]()
    for pod in filter(is_free, reversed(unplaced(job, group))):
        waiting.setdefault(external_of(pod).digest, []).append(pod)
    by_task = {task["name"]: waiting.get(task["digest"], []) for task in job.adopted_spec["tasks"]}
    job.diagnosis_id = None
    pods = []
    with_devices: dict[str, Placement] = {}  # by the pod's uid
    for each in placements:
        if by_task[each.task]:
            pods.append((each.task, each.node, pod := by_task[each.task].pop()))
            with_devices |= {pod.uid: each} if each.devices else {}
        else:
            job.nominations = [*job.nominations, nomination_for(each)]
    if pods:
        add_rows(job, pods, "Placed", now, new_id)
    for row in list(job.pods.values()) if with_devices else ():
        if row.placement == job.placements and (given := with_devices.get(row.uid)):
            job.change_pod(row, request=given.request, devices=stored_uses(given.devices))
    return job


def is_free(pod: ObservedPod) -> bool:
    return not (pod.node or external_of(pod).gates or external_of(pod).problem)


def add_rows(
    job: JobState,
    pods: list[tuple[str, str, ObservedPod]],
    event: str,
    now: datetime,
    new_id: Callable[[], UUID],
) -> None:
    """Each pod is a replica of its own. It has a further attempt only if it could not be bound."""
    job.placements += 1
    earlier = {(row.task, row.uid): row for row in job.pods.values()}
    indices = Counter(task for task, _ in earlier)
    for task, node, pod in pods:
        before = earlier.get((task, pod.uid))
        index, attempt = (before.index, before.attempt + 1) if before else (indices[task], 1)
        indices[task] += before is None
        row = PodState(new_id(), task, index, attempt, job.placements, node, pod.request, now)
        row = row._replace(name=pod.ref.name, uid=pod.uid)
        if pod.node:  # a pod that another scheduler bound is charged only from now
            started_at = now if pod.report.phase == PodPhase.RUNNING else None
            row = row._replace(**pod.report._replace(started_at=started_at)._asdict())
        job.pods[row.id] = row
    nodes = some_of(sorted({node for _, node, _ in pods}))
    job.events.append(Event(now, event, f"{len(pods)} pod{'s' * (len(pods) > 1)} on {nodes}"))
