"""What jobs really use, against what they ask for. A job's history has a fixed size, however long it runs."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypedDict
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from batchyard.accounts.models import User
from batchyard.core.bulk import chunks, insert_rows, update_rows
from batchyard.jobs.models import Job
from batchyard.jobs.state import Phase
from batchyard.queues.policy import current_policy
from batchyard.reports import metering
from batchyard.reports.models import JobUse
from batchyard_scheduler.model.quantity import ONE_GPU

MOST_POINTS = 96
FIRST_STEP_SECONDS = 30
FRESH = timedelta(minutes=2)  # a longer gap between readings says nothing of what happened in it
IDLE_FOR = timedelta(minutes=10)  # from then on, a job is listed as idle and is evicted first


class Use(NamedTuple):
    """Of all a job's running pods, in GPUs, cores and bytes. None means that there was no reading."""

    gpu: float | None = None
    gpu_memory: float | None = None
    cpu: float | None = None
    memory: float | None = None
    gpu_asked: float | None = None
    cpu_asked: float | None = None
    memory_asked: float | None = None


class Reading(NamedTuple):
    use: Use
    gpus_measured: float  # of `use.gpu_asked`
    is_idle: bool  # every one of its GPUs has a reading, and none is in use


class GpuReading(TypedDict):
    index: str
    percent: float | None
    memory: float | None  # in bytes
    pods: list[str]  # the ids of our pods on it


def record(readings: Mapping[UUID, Reading], now: datetime) -> None:
    for ids in chunks(sorted(readings), 500):
        with transaction.atomic():
            _record({key: readings[key] for key in ids}, now)
    JobUse.objects.filter(at__lt=now, idle_since__isnull=False).update(idle_since=None, warned_at=None)


def current(user: User, queue: str = "", only_idle: bool = False) -> QuerySet[JobUse]:
    """Of the running jobs that the user may view."""
    jobs = Job.objects.visible_to(user).filter(phase=Phase.RUNNING)
    found = idle(IDLE_FOR) if only_idle else JobUse.objects.filter(at__gte=timezone.now() - FRESH)
    found = found.filter(job__in=jobs.filter(queue__in=current_policy().within(queue)) if queue else jobs)
    return found.select_related("job__owner").defer("history", "job__spec", "job__measured")


def largest(uses: QuerySet[JobUse], count: int) -> list[JobUse]:
    sizes = {key: Use(*latest).gpu_asked or 0 for key, latest in uses.values_list("job", "latest")}
    chosen = sorted(sizes, key=lambda key: (-sizes[key], key))[:count]
    rows = uses.in_bulk(chosen)
    return [rows[key] for key in chosen if key in rows]


def idle(length: timedelta) -> QuerySet[JobUse]:
    now = timezone.now()
    return JobUse.objects.filter(at__gte=now - FRESH, idle_since__lte=now - length, job__phase=Phase.RUNNING)


def points(use: JobUse) -> list[tuple[int, Use]]:
    """The history with the step that is under way, each point with the time at which it begins."""
    return [
        (use.start + number * use.step, Use(*each or ()))
        for number, each in enumerate([*use.history, _means(use.sums)])
    ]


def _record(readings: dict[UUID, Reading], now: datetime) -> None:
    jobs = Job.objects.filter(id__in=readings).values_list(
        "id", "running_since", "queue", "owner_id", "owner__username"
    )
    known = JobUse.objects.select_for_update().defer("history").in_bulk(list(readings))
    seconds = int(now.timestamp())
    closing = [
        key for key, each in known.items() if _number(each, seconds) != _number(each, each.at.timestamp())
    ]
    histories = dict(JobUse.objects.filter(job__in=closing).values_list("job", "history"))
    added: list[tuple[object, ...]] = []
    changed, charges = [], []
    for key, running_since, queue, owner, username in jobs:
        use, measured, is_idle = readings[key]
        if (row := known.get(key)) is None:
            sums, idle_since = _added(_NO_SUMS, use), now if is_idle else None
            added.append((key, now, use, use, seconds, FIRST_STEP_SECONDS, sums, [], idle_since))
            continue
        if row.at >= now:  # another worker has been quicker
            continue
        goes_on = now - row.at <= FRESH and (running_since or now) <= row.at
        changes: dict[str, Any] = {"at": now, "latest": use, "peaks": list(map(_larger, row.peaks, use))}
        if key in histories:
            changes |= _closed(row, histories[key], seconds)
        changes["sums"] = _added(changes.get("sums", row.sums), use)
        if not (is_idle and goes_on and row.idle_since):
            changes |= {"idle_since": now if is_idle else None, "warned_at": None}
        changed.append((key, changes))
        if goes_on and measured:
            amounts = round(measured * ONE_GPU), round((use.gpu or 0) * ONE_GPU)
            charges.append(((queue, owner, username), *amounts, int(row.at.timestamp()), seconds))
    insert_rows(
        JobUse, ("job_id", "at", "latest", "peaks", "start", "step", "sums", "history", "idle_since"), added
    )
    update_rows(JobUse, changed)
    metering.count_use(charges)


_NO_SUMS = [[0.0, 0]] * len(Use._fields)


def _number(row: JobUse, seconds: float) -> int:
    return int(seconds - row.start) // row.step


def _closed(row: JobUse, history: list[Any], seconds: int) -> dict[str, Any]:
    """Ends a step. Whenever the history would grow too long, its steps double."""
    history, step = [*history, _means(row.sums)], row.step
    sums = _NO_SUMS
    while (seconds - row.start) // step >= MOST_POINTS:
        history = [_means(_sum_of(history[first : first + 2])) for first in range(0, len(history), 2)]
        step *= 2
    length = (seconds - row.start) // step
    if len(history) > length:  # the last point is part of the longer step that is under way
        sums = _sum_of([history.pop()])
    return {"history": history + [None] * (length - len(history)), "step": step, "sums": sums}


def _sum_of(points: Iterable[list[float | None] | None]) -> list[list[float]]:
    sums = _NO_SUMS
    for each in filter(None, points):
        sums = _added(sums, each)
    return sums


def _added(sums: list[list[float]], figures: Iterable[float | None]) -> list[list[float]]:
    pairs = zip(sums, figures, strict=True)
    return [pair if each is None else [pair[0] + each, pair[1] + 1] for pair, each in pairs]


def _means(sums: list[list[float]]) -> list[float | None] | None:
    means = [float(f"{total / count:.4g}") if count else None for total, count in sums]
    return means if any(each is not None for each in means) else None


def _larger(first: float | None, second: float | None) -> float | None:
    return max((each for each in (first, second) if each is not None), default=None)
