"""What becomes of a job, as pure functions of its stored state and its pods' facts.

Nothing here depends on having seen an event: after any outage, one `step` gives the same result.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from itertools import count
from uuid import UUID

from batchyard.jobs.evictions import settle_evictions, some_of, some_pods
from batchyard.jobs.state import (
    FINAL_PHASES,
    LIVE_PHASES,
    Dismissal,
    Event,
    Fate,
    JobState,
    Phase,
    PodPhase,
    PodState,
)
from batchyard_scheduler.model.decisions import Placement

MAX_BACKOFF_SECONDS = 60


def step(job: JobState, now: datetime) -> JobState:
    job = job.copy()
    if job.not_before and job.not_before <= now:
        job.not_before = None
    if job.phase in LIVE_PHASES:
        settle_evictions(job, now)
        _settle_fates(job, now)
    if job.phase in LIVE_PHASES:
        _judge(job, now)
    if job.phase not in LIVE_PHASES:
        _wind_down(job, now)
    _trim_nominations(job)
    _summarise(job)
    job.due_at = min(filter(None, (job.not_before, _time_is_up_at(job))), default=None)
    return job


def place(
    job: JobState, placements: Iterable[Placement], now: datetime, new_id: Callable[[], UUID]
) -> JobState:
    """Gives each placement the lowest replica index of its task that has no pod."""
    job = job.copy()
    job.placements += 1
    job.verdict_id = None
    taken = {(pod.task, pod.index) for pod in job.members()}
    attempts = Counter((pod.task, pod.index) for pod in job.pods.values())
    indices = {task["name"]: count() for task in job.spec["tasks"]}
    nodes = []
    for task, node, request in placements:
        index = next(each for each in indices[task] if (task, each) not in taken)
        pod = PodState(new_id(), task, index, attempts[task, index] + 1, job.placements, node, request, now)
        job.pods[pod.id] = pod
        nodes.append(node)
    pods = "1 pod" if len(nodes) == 1 else f"{len(nodes)} pods"
    job.events.append(Event(now, "Placed", f"{pods} on {some_of(sorted(set(nodes)))}"))
    return job


def cancel(job: JobState, by: str, now: datetime) -> JobState:
    job = job.copy()
    if job.phase not in (*FINAL_PHASES, Phase.TERMINATING):
        job.message = f"cancelled by {by}"
        _enter(job, Phase.TERMINATING, job.message, now)
    return job


def delete(job: JobState, by: str, now: datetime) -> JobState:
    job = cancel(job, by, now)
    job.deleted_at = now
    return job


def refuse(job: JobState, fate: Fate, message: str, now: datetime) -> JobState:
    """The cluster will not take the job's pods, as a dry run has shown."""
    job = job.copy()
    _take_refusal(job, fate, message, now)
    return job


def _settle_fates(job: JobState, now: datetime) -> None:
    unsettled = [pod for pod in job.pods.values() if pod.fate and not pod.dismissal]
    refused = {pod.placement: pod for pod in reversed(unsettled) if pod.fate != Fate.LOST}
    if refused:
        mates = (pod for pod in job.pods.values() if pod.placement in refused)
        _dismiss(job, [pod for pod in mates if pod.fate or not pod.has_ended], Dismissal.TAKEN_BACK, now)
        culprit = min(refused.values(), key=lambda pod: pod.fate != Fate.INVALID)
        message = f"pod {culprit.label} was refused on {culprit.node}: {culprit.message}"
        job.events.append(Event(now, "TakenBack", message))
        _take_refusal(job, Fate(culprit.fate), message, now)
    if lost := [pod for pod in unsettled if pod.fate == Fate.LOST]:
        _dismiss(job, lost, Dismissal.REPLACED, now)
        job.events.append(Event(now, "PodLost", f"{some_pods(lost)}: {lost[0].message}"))


def _take_refusal(job: JobState, fate: Fate, message: str, now: datetime) -> None:
    if fate == Fate.INVALID and not job.started_at:  # if it has run, it is the cluster that has changed
        job.message = message
        _enter(job, Phase.FAILED, message, now)
        return
    if not job.setbacks and not job.pods:
        job.events.append(Event(now, "Refused", message))
    job.not_before = now + timedelta(seconds=min(2 ** min(job.setbacks, 16), MAX_BACKOFF_SECONDS))
    job.setbacks += 1
    job.measured = None
    job.reason_code, job.reason = "ClusterRefused", f"{message}; it will be tried again"


def _judge(job: JobState, now: datetime) -> None:
    members = job.members()
    started = [pod for pod in members if pod.phase not in (PodPhase.BINDING, PodPhase.PENDING)]
    has_started = job.is_enough(Counter(pod.task for pod in started))
    starts = [pod.started_at for pod in started if pod.started_at]
    if has_started and job.phase != Phase.RUNNING and starts:
        job.started_at = job.started_at or min(starts)
        _enter(job, Phase.RUNNING, f"{len(started)} of {job.replicas} pods have started", now)
    elif not has_started and job.phase != Phase.PENDING:
        _enter(job, Phase.PENDING, f"{len(started)} of its pods are left, which is below its minimum", now)
    _keep_time(job, has_started, now)
    if len(started) == job.replicas:
        job.setbacks = 0
    if all(pod.has_ended for pod in members) and (len(members) == job.replicas or not job.can_succeed):
        _conclude(job, members, now)
    elif (deadline := _time_is_up_at(job)) and now >= deadline:
        job.message = f"it reached its time limit of {job.spec['activeDeadlineSeconds']} s"
        _enter(job, Phase.FAILED, job.message, now)


def _keep_time(job: JobState, has_started: bool, now: datetime) -> None:
    is_whole = job.is_enough(Counter(pod.task for pod in job.pods.values() if pod.is_staying))
    if not is_whole:
        job.waiting_since = job.waiting_since or now
    elif has_started:
        job.waiting_since = None
    if is_whole:
        job.running_since = job.running_since or now
    elif all(pod.has_ended for pod in job.members()):
        job.running_since = None  # its next run gets the whole time limit again


def _time_is_up_at(job: JobState) -> datetime | None:
    limit = job.spec.get("activeDeadlineSeconds")
    if not (limit and job.running_since and job.phase in LIVE_PHASES):
        return None
    return job.running_since + timedelta(seconds=limit)


def _conclude(job: JobState, members: list[PodState], now: datetime) -> None:
    succeeded = Counter(pod.task for pod in members if pod.phase == PodPhase.SUCCEEDED)
    if enough := job.is_enough(succeeded):
        job.exit_code, job.message = 0, f"{succeeded.total()} of {len(members)} pods succeeded"
    else:
        failed = [pod for pod in members if pod.phase == PodPhase.FAILED]
        first = min(failed, key=lambda pod: (pod.finished_at or now, pod.id))
        job.exit_code, job.message = first.exit_code, f"pod {first.label} failed: {first.message}"
    _enter(job, Phase.COMPLETED if enough else Phase.FAILED, job.message, now)


def _trim_nominations(job: JobState) -> None:
    if job.nominations:
        vacant = job.vacancies() if job.wants_pods else Counter()
        if not Counter(task for task, _ in job.nominations) <= vacant:
            job.nominations = []
    if not job.nominations:
        job.permit_until = None


def _wind_down(job: JobState, now: datetime) -> None:
    """Pods that have ended stay, for their logs, until the job is deleted."""
    job.not_before = None
    unwanted = (pod for pod in job.pods.values() if job.deleted_at or not pod.has_ended)
    _dismiss(job, unwanted, Dismissal.STOPPED, now)
    if job.phase == Phase.TERMINATING and not any(pod.holds_space for pod in job.pods.values()):
        _enter(job, Phase.TERMINATED, job.message, now)


def _dismiss(job: JobState, pods: Iterable[PodState], dismissal: Dismissal, now: datetime) -> None:
    for pod in list(pods):
        if not job.pods[pod.id].dismissal:
            job.change_pod(pod, dismissal=dismissal, dismissed_at=now)


def _enter(job: JobState, phase: Phase, message: str, now: datetime) -> None:
    job.phase = phase
    job.events.append(Event(now, phase, message))
    if phase in FINAL_PHASES:
        job.finished_at, job.verdict_id = now, None


def _summarise(job: JobState) -> None:
    members = job.members()
    phases = Counter(pod.phase for pod in members)
    job.counts = {
        "total": job.replicas,
        "starting": phases[PodPhase.BINDING] + phases[PodPhase.PENDING],
        "running": phases[PodPhase.RUNNING],
        "succeeded": phases[PodPhase.SUCCEEDED],
        "failed": phases[PodPhase.FAILED],
    }
    if not job.not_before:
        job.reason_code, job.reason = _hindrance(job, members)


def _hindrance(job: JobState, members: list[PodState]) -> tuple[str, str]:
    """What the job's own pods keep it waiting for."""
    if job.phase == Phase.TERMINATING:
        left = [pod for pod in job.pods.values() if pod.holds_space]
        return (
            "Stopping",
            f"it waits for {some_pods(left)} to stop, on {some_of(sorted({pod.node for pod in left}))}",
        )
    troubled = next((pod for pod in members if pod.message and not pod.has_ended), None)
    if job.phase == Phase.RUNNING and troubled:
        return "PodNotRunning", f"pod {troubled.label} is not running: {troubled.message}"
    if job.phase == Phase.PENDING and job.is_enough(Counter(pod.task for pod in members)):
        if troubled:
            return "Starting", f"pod {troubled.label} is placed, but has not started: {troubled.message}"
        return "Starting", "its pods are placed and starting"
    return "", ""
