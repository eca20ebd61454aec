"""Why a job waits, and why it was evicted."""

from datetime import UTC, datetime
from typing import Any

from django.db.models import Count, Q

from batchyard.control.inquiries import ask_for_forecast
from batchyard.errors import Unavailable
from batchyard.jobs.models import Eviction, Job
from batchyard.jobs.redaction import Reader
from batchyard.jobs.state import Dismissal, Phase
from batchyard_scheduler.forecast import MOST_TURNS, Forecast
from batchyard_scheduler.model.mentions import has_mentions, mentions_in, redact
from batchyard_scheduler.model.reason import Reason

_NOT_WAITING = Reason("", "")
_UNSEEN = Reason("Queued", "the scheduler has not looked at it yet")
_EVICTIONS_SHOWN = 100


def why_waiting(job: Job, reader: Reader | None = None) -> Reason:
    """Without a reader, it names no other job."""
    reason = _stored_reason(job)
    if not has_mentions(reason.redactable):
        return reason
    return Reason(reason.code, redact(reason.redactable, reader.may_see if reader else lambda _: False))


def _stored_reason(job: Job) -> Reason:
    if job.reason:
        return Reason(job.reason_code, job.reason)
    if job.phase == Phase.PENDING:
        return Reason(job.verdict.code, job.verdict.message) if job.verdict else _UNSEEN
    unplaced = job.counts["total"] - sum(count for state, count in job.counts.items() if state != "total")
    if job.phase == Phase.RUNNING and job.verdict and unplaced:
        return Reason(
            job.verdict.code, f"{unplaced} of its {job.counts['total']} pods wait: {job.verdict.message}"
        )
    return _NOT_WAITING


def explain(job: Job, reader: Reader) -> dict[str, Any]:
    forecast, note = Forecast(), ""
    if job.phase == Phase.PENDING:
        try:
            forecast = ask_for_forecast(job.id)
            job.refresh_from_db()  # the scheduler has looked at it by now
        except Unavailable as refusal:
            note = str(refusal)
    if forecast.is_beyond:
        note = f"more than {MOST_TURNS:,} jobs are served before it"
    reason = why_waiting(job, reader)
    evictions = job.eviction_set.order_by("-id").annotate(
        stopped=Count("pod", filter=Q(pod__dismissal=Dismissal.EVICTED)), asked=Count("pod")
    )
    return {
        "name": job.name,
        "queue": job.queue,
        "phase": job.phase,
        "message": job.message,
        "reason": reason.message,
        "reasonCode": reason.code,
        "position": forecast.position,
        "ahead": [reader.read(each) for each in forecast.ahead_redactable],
        "estimatedStart": forecast.starts_by and datetime.fromtimestamp(min(forecast.starts_by, 2**37), UTC),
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
    """It is the one job that an eviction's message mentions."""
    is_visible = any(reader.may_see(each, eviction.at) for each in mentions_in(eviction.message))
    return {"id": eviction.for_job, "name": eviction.for_name} if is_visible else None
