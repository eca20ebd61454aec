"""The moves of the phase machine. Each changes the copy of the job that it is given."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from batchyard.jobs.state import FINAL_PHASES, DeletionReason, Event, JobState, Phase, PodState


def enter(job: JobState, phase: Phase, message: str, now: datetime) -> None:
    job.phase = phase
    job.events.append(Event(now, phase, message))
    if phase in FINAL_PHASES:
        job.finished_at, job.diagnosis_id = now, None


def stop(job: JobState, phase: Phase, message: str, now: datetime, exit_code: int | None = None) -> None:
    """Enters a phase in which the job runs no pod, and keeps why."""
    job.message, job.exit_code = message, exit_code
    enter(job, phase, message, now)


def dismiss(
    job: JobState, pods: Iterable[PodState], dismissal: DeletionReason, now: datetime, cause: str = ""
) -> None:
    """The pods that this stops keep `cause`, without the details that follow a colon or semicolon in it."""
    cause = cause.partition(":")[0].partition(";")[0]
    for pod in [job.pods[each.id] for each in pods]:
        if not pod.dismissal:
            stop_cause = "" if pod.has_ended or pod.fate else cause
            job.change_pod(pod, dismissal=dismissal, dismissed_at=now, stop_cause=stop_cause)


def answer(job: JobState, pods: Iterable[PodState]) -> None:
    """Marks these pods as handled, so that they trigger no further policy."""
    for pod in list(pods):
        job.change_pod(pod, answered=True)


def restart(job: JobState, pods: Iterable[PodState], message: str, now: datetime, delay: float = 0) -> None:
    pods = list(pods)
    dismiss(job, pods, DeletionReason.RESTARTED, now, message)
    answer(job, pods)
    job.message, job.exit_code = "", None
    job.not_before = now + timedelta(seconds=delay) if delay else None
    job.waiting_since = job.not_before or now  # so that the backoff does not count against a broken gang
    job.reason_code, job.reason = "Restarting", message
    if all(pod.has_ended for pod in job.members()):
        job.running_since = None
    enter(job, Phase.RESTARTING, message, now)
