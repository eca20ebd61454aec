"""What becomes of an adopted job, as a pure function of its rows and what the cluster holds.

Its operator makes, replaces and removes the pods. So nothing here retries, and a pod is dismissed only
to say that it no longer counts.
"""

from collections import Counter
from collections.abc import Callable
from datetime import datetime, timedelta
from uuid import UUID

from batchyard.cluster.observed import ObservedPod
from batchyard.controller.adoption import exclusive, tasks
from batchyard.controller.adoption.ending import conclude
from batchyard.controller.adoption.placing import add_rows, is_free
from batchyard.controller.adoption.tasks import ObservedGroup, external_of, running_pods
from batchyard.core.backoff import backoff
from batchyard.jobs.lifecycle import MAX_BACKOFF_SECONDS
from batchyard.jobs.lifecycle.evictions import settle_evictions, some_pods
from batchyard.jobs.lifecycle.summary import count_pods
from batchyard.jobs.lifecycle.transitions import dismiss, enter
from batchyard.jobs.state import DeletionReason, Disruption, Event, JobState, Phase
from batchyard_scheduler.model.reason import Reason


def step(job: JobState, group: ObservedGroup, now: datetime, new_id: Callable[[], UUID]) -> JobState:
    job = job.copy()
    job.due_at = None
    if job.finished_at:
        for row in list(job.pods.values()) if job.deleted_at else ():
            job.change_pod(row, gone=True)
        return job
    if job.not_before and job.not_before <= now:
        job.not_before = None
    if group.owner:
        job.adopted_spec = job.adopted_spec | {"owner": group.owner.source.as_reference()}
    settle_evictions(job, now)
    _settle_fates(job, now)
    was_running = bool(running_pods(job))
    newcomers = tasks.unplaced(job, group)
    by_digest = tasks.follow_shapes(job, newcomers)
    if found := [
        (by_digest[external_of(pod).digest]["name"], pod.node, pod) for pod in newcomers if pod.node
    ]:
        add_rows(job, found, "Found", now, new_id)
    waiting = [pod for pod in newcomers if not pod.node]
    free = Counter(by_digest[external_of(pod).digest]["name"] for pod in waiting if is_free(pod))
    free += exclusive.expected_followers(group, waiting, by_digest)
    wait_reason = _wait_reason(job, group, waiting, free, was_running)
    exclusive.confine_leaders(waiting, by_digest)
    if wait_reason is None:
        for task in job.adopted_spec["tasks"]:
            task["vacancies"] = free[task["name"]]
    _follow_pods(job, now)
    if not (waiting or group.rejection or any(row.holds_space for row in job.pods.values())):
        conclude(job, group, now)
    exclusive.pass_on_nominations(job, group, waiting, by_digest, now)
    _summarise(job, group, wait_reason, waiting)
    job.due_at = min(filter(None, (job.due_at, job.not_before)), default=None)
    return job


def _settle_fates(job: JobState, now: datetime) -> None:
    """A binding cannot be undone. The mates of a pod that was refused stay, as a broken gang."""
    unsettled = [row for row in job.pods.values() if row.fate and not row.dismissal]
    if lost := [row for row in unsettled if row.fate == Disruption.LOST]:
        dismiss(job, lost, DeletionReason.REPLACED, now)
        job.events.append(Event(now, "PodRemoved", f"{some_pods(lost)}: {lost[0].message}"))
    if refused := [row for row in unsettled if row.fate != Disruption.LOST]:
        dismiss(job, refused, DeletionReason.ROLLED_BACK, now)
        message = f"pod {refused[0].label} was refused on {refused[0].node}: {refused[0].message}"
        job.events.append(Event(now, "TakenBack", message))
        job.not_before = now + timedelta(seconds=backoff(job.bind_failures, 1, MAX_BACKOFF_SECONDS))
        job.bind_failures += 1
        job.reason_code, job.reason = "ClusterRefused", f"{message}; it will be tried again"


def _wait_reason(
    job: JobState, group: ObservedGroup, waiting: list[ObservedPod], free: Counter[str], was_running: bool
) -> Reason | None:
    """Why none of its pods can be placed, whatever room there is."""
    source, offered = job.source.replace("/", " ", 1), running_pods(job) + free
    if not group.is_complete:
        return Reason("GroupUnknown", f"its {source} has not been read yet")
    if group.workload and group.workload.problem:
        return Reason("Unsupported", f"{source}: {group.workload.problem}")
    shortage = tasks.follow_minimums(job, group, offered, was_running)
    unsupported = tasks.follow_topology(job, group, offered)
    return unsupported or (shortage and (_held_back(group, waiting) or shortage))


def _held_back(group: ObservedGroup, waiting: list[ObservedPod]) -> Reason | None:
    for pod in waiting:
        if problem := external_of(pod).problem:
            return Reason("Unsupported", problem)
        if gates := external_of(pod).gates:
            return Reason("SchedulingGated", f"pod {pod.ref.name} has scheduling gates: {', '.join(gates)}")
    return group.rejection


def _follow_pods(job: JobState, now: datetime) -> None:
    running = running_pods(job)
    started = Counter(
        row.task for row in job.members() if row.has_started and row.holds_space and not row.eviction
    )
    starts = [row.started_at for row in job.members() if row.started_at]
    job.started_at = job.started_at or min(starts, default=None)
    is_winding_up = bool(starts) and not running and not job.vacancies()
    if job.is_enough(started) and job.phase != Phase.RUNNING:
        enter(job, Phase.RUNNING, f"{started.total()} of its pods have started", now)
    elif job.phase == Phase.RUNNING and not job.is_enough(running) and not is_winding_up:
        enter(job, Phase.PENDING, f"{running.total()} of its pods are left, which is below its minimum", now)
    if running and not job.running_since:
        # However long it has waited, a gang that is bound in part gets the full time to become whole.
        job.running_since = job.waiting_since = now
    elif not running:
        job.running_since = None
    if running and not job.is_enough(running) and not job.vacancies():
        job.waiting_since = None  # a gang is not stale while it waits for its operator
    elif not job.is_enough(running):
        job.waiting_since = job.waiting_since or now
    elif job.is_enough(started):
        job.waiting_since = None
        if started == running and not job.not_before and not job.vacancies():
            job.bind_failures = 0


def _summarise(
    job: JobState, group: ObservedGroup, wait_reason: Reason | None, waiting: list[ObservedPod]
) -> None:
    members = job.members()
    count_pods(job, members, len(members) + len(waiting))
    if job.not_before and not job.finished_at:
        return
    troubled = next((row for row in members if row.message and not row.has_ended), None)
    reason = wait_reason if waiting or job.phase == Phase.PENDING else None
    if not reason and not job.vacancies():
        reason = _held_back(group, waiting)
    if not reason and troubled and not job.vacancies():
        code = "Starting" if job.phase == Phase.PENDING else "PodNotRunning"
        reason = Reason(code, f"pod {troubled.label} is not running: {troubled.message}")
    if not reason and job.phase == Phase.PENDING and job.is_enough(running_pods(job)):
        reason = Reason("Starting", "its pods are placed and starting")
    job.reason_code, job.reason = (
        (reason.code, reason.message) if reason and not job.finished_at else ("", "")
    )
