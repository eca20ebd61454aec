"""The jobs that want a look: those that wait, and those that have just failed."""

from collections import Counter, defaultdict
from typing import NamedTuple
from uuid import UUID

from django.db.models import Count, Min, QuerySet, TextField
from django.db.models.functions import Cast

from batchyard.accounts.models import User
from batchyard.jobs.models import Job
from batchyard.jobs.reasons import why_waiting
from batchyard.jobs.redaction import Reader
from batchyard.jobs.state import Phase

MOST_WAITING = 10_000  # grouping more would make a page slow

_SHOWN = Job.objects.select_related("owner", "diagnosis").defer("spec", "labels", "annotations", "measured")


class Waiting(NamedTuple):
    code: str
    jobs: int
    queues: list[tuple[str, int]]  # with the most jobs first
    oldest: Job
    message: str  # of the oldest


def waiting_by_reason(user: User) -> list[Waiting]:
    """Of the oldest `MOST_WAITING`."""
    pending = _in_phase(user, Phase.PENDING)
    if beyond := list(pending.order_by("id").values_list("id", flat=True)[MOST_WAITING : MOST_WAITING + 1]):
        pending = pending.filter(id__lt=beyond[0])
    groups = pending.values_list("reason_code", "diagnosis__code", "queue")
    queues: dict[str, Counter[str]] = defaultdict(Counter)
    oldest: dict[str, UUID] = {}
    # As text, because PostgreSQL has no least UUID.
    for own, diagnosis, queue, count, first in groups.annotate(
        n=Count("*"), first=Min(Cast("id", TextField()))
    ):
        code = own or diagnosis or "Queued"
        queues[code][queue] += count
        oldest[code] = min(UUID(first), oldest.get(code, UUID(first)))
    jobs, reader = _SHOWN.in_bulk(oldest.values()), Reader(user)
    found = [
        Waiting(code, counts.total(), counts.most_common(), job, why_waiting(job, reader).message)
        for code, counts in queues.items()
        if (job := jobs.get(oldest[code]))
    ]
    return sorted(found, key=lambda each: (-each.jobs, each.code))


def recent_failures(user: User, count: int) -> list[Job]:
    latest = _in_phase(user, Phase.FAILED).order_by("-finished_at", "-id").values("id")[:count]
    return list(_SHOWN.filter(id__in=latest).order_by("-finished_at", "-id"))


def _in_phase(user: User, phase: Phase) -> QuerySet[Job]:
    return Job.objects.visible_to(user).filter(phase=phase)
