"""The part of the lifecycle that deals with evictions, nominations and pods that are slow to go."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from uuid import UUID

from batchyard.cluster.pod_spec import grace_seconds
from batchyard.jobs.devices import nomination_for
from batchyard.jobs.state import (
    DeletionReason,
    Disruption,
    Event,
    EvictionState,
    JobState,
    PodPhase,
    PodState,
)
from batchyard_scheduler.model.decisions import Eviction, Placement

REFUSAL_SECONDS = 60  # for which a pod that the cluster would not evict is left alone
_EVICTED = "evicted by the scheduler"  # for whom is in the eviction, which not every reader may see whole


def request_eviction(
    job: JobState, eviction: Eviction, preemptor: JobState, now: datetime, new_id: Callable[[], UUID]
) -> JobState:
    """Records the eviction. Its pods stay members of the job until the cluster accepts it."""
    job, keys = job.copy(), set(eviction.pods)
    if pods := [pod for pod in job.members() if pod.id.hex in keys and not pod.has_ended]:
        for_job, for_name = (None, "") if preemptor.id == job.id else (preemptor.id, preemptor.name)
        message = eviction.redactable or eviction.message
        record = EvictionState(new_id(), now, eviction.cause, for_job, for_name, message)
        job.new_evictions.append(record)
        job.events.append(Event(now, eviction.cause, f"{some_pods(pods)}: {message}"))
        for pod in pods:
            job.change_pod(pod, eviction=record.id)
    return job


def nominate(job: JobState, places: Iterable[Placement], permit_until: datetime | None) -> JobState:
    job = job.copy()
    job.nominations, job.permit_until = list(map(nomination_for, places)), permit_until
    return job


def settle_evictions(job: JobState, now: datetime) -> None:
    """Completes or drops requested evictions. A pod that fails meanwhile counts as evicted, not as failed."""
    counted = {pod.eviction for pod in job.pods.values() if pod.dismissal == DeletionReason.EVICTED}
    refused = []
    for pod in [each for each in job.pods.values() if each.eviction and not each.dismissal]:
        is_unmade = pod.phase == PodPhase.BINDING and not job.source
        if pod.fate == Disruption.LOST or pod.phase == PodPhase.FAILED or is_unmade:
            job.change_pod(
                pod, fate="", dismissal=DeletionReason.EVICTED, dismissed_at=now, stop_cause=_EVICTED
            )
            job.evictions += pod.eviction not in counted
            counted.add(pod.eviction)
        elif pod.phase == PodPhase.SUCCEEDED:
            job.change_pod(pod, eviction=None)
        elif pod.protected_until and pod.protected_until > now:
            job.change_pod(pod, eviction=None)
            refused.append(pod)
    if refused:
        job.events.append(Event(now, "EvictionRefused", f"the cluster refused to evict {some_pods(refused)}"))


def flag_stuck_pods(job: JobState, now: datetime, patience: float) -> JobState:
    """`patience` is how long a pod may outlast its grace period. Then nobody waits for it any more."""
    job, overdue = job.copy(), []
    for pod in list(job.pods.values()):
        if pod.dismissed_at and pod.holds_space and not pod.stuck_since:
            grace = min(grace_seconds(job.task(pod.task)["template"]["spec"]), 10**8)
            due = pod.dismissed_at + timedelta(seconds=grace + patience)
            if now >= due:
                job.change_pod(pod, stuck_since=due)
                overdue.append(pod)
            else:
                job.due_at = min(due, job.due_at or due)
    if overdue:
        message = f"{some_pods(overdue)} should have stopped by now; look at node {overdue[0].node}"
        job.events.append(Event(now, "PodStuck", message))
    return job


def some_pods(pods: list[PodState]) -> str:
    return f"pod{'s' * (len(pods) > 1)} {some_of([pod.label for pod in pods])}"


def some_of(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
