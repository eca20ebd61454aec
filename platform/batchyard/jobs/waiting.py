from batchyard.jobs.models import Job
from batchyard.jobs.state import Phase
from batchyard_scheduler.model.reason import Reason

_NOT_WAITING = Reason("", "")
_UNSEEN = Reason("Queued", "the scheduler has not looked at it yet")


def why_waiting(job: Job) -> Reason:
    if job.phase != Phase.PENDING:
        return _NOT_WAITING
    if job.reason:
        return Reason(job.reason_code, job.reason)
    return Reason(job.verdict.code, job.verdict.message) if job.verdict else _UNSEEN
