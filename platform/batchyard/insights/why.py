"""A job's place in line, its start estimate and its evictions."""

from datetime import UTC, datetime
from typing import Any

from django.db.models import Count, Q

from batchyard.core.errors import Unavailable
from batchyard.insights.queries import ask_for_line
from batchyard.jobs.models import Eviction, Job
from batchyard.jobs.reasons import why_waiting
from batchyard.jobs.redaction import Reader
from batchyard.jobs.state import DeletionReason, Phase
from batchyard_scheduler.model.mentions import mentions_in
from batchyard_scheduler.queries.start_estimate import MOST_TURNS, StartEstimate

_EVICTIONS_SHOWN = 100


def explain(job: Job, reader: Reader) -> dict[str, Any]:
    estimate, note = StartEstimate(), ""
    if job.phase == Phase.PENDING:
        try:
            line, as_of = ask_for_line()
            if as_of is None:
                job.refresh_from_db()  # the scheduler has looked at it by now
            if as_of and as_of < (job.queued_at or job.submitted_at):
                note = "its place in line has yet to be worked out"
            elif not job.reason_code or str(job.id) in line.places:
                estimate = line.estimate(str(job.id), job.queue, job.diagnosis_id or "")
        except Unavailable as error:
            note = str(error)
    if estimate.is_beyond:
        note = f"more than {MOST_TURNS:,} jobs are served before it"
    reason = why_waiting(job, reader)
    evictions = job.eviction_set.order_by("-id").annotate(
        stopped=Count("pod", filter=Q(pod__dismissal=DeletionReason.EVICTED)), asked=Count("pod")
    )
    return {
        "name": job.name,
        "queue": job.queue,
        "phase": job.phase,
        "message": job.message,
        "reason": reason.message,
        "reasonCode": reason.code,
        "position": estimate.position,
        "ahead": [reader.read(each) for each in estimate.ahead_redactable],
        "estimatedStart": estimate.starts_by and datetime.fromtimestamp(min(estimate.starts_by, 2**37), UTC),
        "note": note,
        "evictions": [
            {
                "at": each.at,
                "cause": each.cause,
                "forJob": _claimant(each, reader),
                "message": reader.read(each.message, each.at),
                "pods": each.asked,
                "outcome": "Done" if each.stopped else "Asked" if each.asked else "Refused",
            }
            for each in evictions[:_EVICTIONS_SHOWN]
        ],
    }


def _claimant(eviction: Eviction, reader: Reader) -> dict[str, Any] | None:
    """Returns the job for which the eviction was made, which is the only job that its message mentions."""
    is_visible = any(reader.may_see(each, eviction.at) for each in mentions_in(eviction.message))
    return {"id": eviction.for_job, "name": eviction.for_name} if is_visible else None
