"""The reason that a stored job gives for waiting."""

from batchyard.jobs.models import Job
from batchyard.jobs.redaction import Reader
from batchyard.jobs.state import Phase
from batchyard_scheduler.model.mentions import has_mentions, redact
from batchyard_scheduler.model.reason import Reason

_NOT_WAITING = Reason("", "")
_UNSEEN = Reason("Queued", "the scheduler has not looked at it yet")


def why_waiting(job: Job, reader: Reader | None = None) -> Reason:
    """Why the job waits. Without a reader, the message names no other job."""
    reason = _stored_reason(job)
    if not has_mentions(reason.redactable):
        return reason
    return Reason(reason.code, redact(reason.redactable, reader.may_see if reader else lambda _: False))


def _stored_reason(job: Job) -> Reason:
    if job.reason:
        return Reason(job.reason_code, job.reason)
    if job.phase == Phase.PENDING:
        return Reason(job.diagnosis.code, job.diagnosis.message) if job.diagnosis else _UNSEEN
    unplaced = job.counts["total"] - sum(count for state, count in job.counts.items() if state != "total")
    if job.phase == Phase.RUNNING and job.diagnosis and unplaced:
        return Reason(
            job.diagnosis.code, f"{unplaced} of its {job.counts['total']} pods wait: {job.diagnosis.message}"
        )
    return _NOT_WAITING
