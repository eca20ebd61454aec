"""Who has used how much, of the work that a user may view."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import add
from typing import Any, NamedTuple

from django.db.models import F, Q, QuerySet, Sum

from batchyard.core.csv_cells import text_cell
from batchyard.queues.permissions import Permissions
from batchyard.queues.policy import current_policy
from batchyard.reports.measures import MEASURES, Measure
from batchyard.reports.models import DAY, GRAINS, HOUR, SUMS, Bucket, Clock, IdleHour
from batchyard.reports.periods import Period

GROUPINGS = ("queue,user", "queue", "user")
HOURS = ("gpuHours", "cpuHours", "memoryGiBHours")
USE_HOURS = ("measuredGpuHours", "usedGpuHours")  # a report has these only if there were readings
DELETED = " (deleted)"  # ends the name of a deleted queue, where a present one has the same

_UNITS = [MEASURES[each].per_unit for each in (*MEASURES, "gpu", "gpu")]
_COLUMNS = {"queue": "queue", "user": "username"}


class UsageReport(NamedTuple):
    columns: list[str]
    rows: list[dict[str, Any]]  # the largest first
    total: dict[str, float]


def buckets_for(permissions: Permissions, queue: str = "", user: str = "") -> QuerySet[Bucket]:
    """A queue includes those that were below it at the time."""
    buckets, policy = permissions.work(Bucket.objects.all()), permissions.policy
    if queue:
        past = (
            key
            for key, each in policy.history.periods.items()
            if (queue in each.holders if queue in policy.tree else queue == each.name)
        )
        buckets = buckets.filter(queue__in=[*policy.within(queue), *past])
    return buckets.filter(username=user) if user else buckets


def counted_until() -> int | None:
    """None until the whole history has been counted once."""
    return Clock.objects.values_list("complete_at", flat=True).first()


def report(buckets: QuerySet[Bucket], period: Period, by: str) -> UsageReport:
    keys = by.split(",")
    grouped = buckets.filter(_covering(period)).values_list(*(_COLUMNS[each] for each in keys))
    summed = list(grouped.annotate(*SUMS, Sum("gpu_measured"), Sum("gpu_used")))
    shown = _queue_names(row[0] for row in summed) if keys[0] == "queue" else {}
    merged: dict[tuple[str, ...], list[int]] = defaultdict(lambda: [0] * len(_UNITS))
    for first, *rest in summed:
        names = (shown.get(first, first), *rest[: len(keys) - 1])
        merged[names] = list(map(add, merged[names], rest[len(keys) - 1 :]))
    found = list(merged.items())
    found.sort(key=lambda row: ([-each for each in row[1]], row[0]))
    total = [sum(sums[index] for _, sums in found) for index in range(len(_UNITS))]
    shown_hours = (*HOURS, *USE_HOURS) if total[len(HOURS)] else HOURS
    rows = [
        dict(zip(keys, names, strict=True)) | _hours(shown_hours, sums) for names, sums in found if any(sums)
    ]
    return UsageReport([*keys, *shown_hours], rows, _hours(shown_hours, total))


def lost_hours(buckets: QuerySet[Bucket], period: Period) -> float:
    return _gpu_hours(buckets.filter(_covering(period)).aggregate(sum=Sum("gpu_lost"))["sum"])


def idle_hours(period: Period) -> float:
    hours = IdleHour.objects.filter(start__gte=period.start, start__lt=period.end)
    return _gpu_hours(hours.aggregate(sum=Sum("gpu"))["sum"])


def _gpu_hours(amount: int | None) -> float:
    return round(int(amount or 0) / MEASURES["gpu"].per_unit / HOUR, 6)


def over_time(buckets: QuerySet[Bucket], period: Period, step: int, of: Measure) -> dict[str, list[float]]:
    """For each queue and step, the shown units times seconds."""
    grain = max(each for each in GRAINS if not (step % each or period.start % each or period.end % each))
    within = buckets.filter(grain=grain, start__gte=period.start, start__lt=period.end)
    steps = within.annotate(step=(F("start") - period.start) / step).values_list("queue", "step")
    series: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(range(*period, step)))
    summed = [row for row in steps.annotate(Sum(of.column)) if row[-1]]
    shown = _queue_names(row[0] for row in summed)
    for queue, index, amount in summed:
        series[shown[queue]][index] += amount / of.per_unit
    return dict(series)


def as_csv(found: UsageReport) -> str:
    text = io.StringIO()
    rows: Iterable[list[str]] = ([_cell(row[each]) for each in found.columns] for row in found.rows)
    csv.writer(text).writerows([found.columns, *rows])
    return text.getvalue()


def _queue_names(keys: Iterable[str]) -> dict[str, str]:
    """By the keys that buckets have. A deleted queue is marked if a present one of its name is there."""
    periods = current_policy().history.periods
    names = {key: periods[key].name if key in periods else key for key in keys}
    deleted = {key for key, name in names.items() if key in periods and name not in periods[key].holders}
    present = {name for key, name in names.items() if key not in deleted}
    return {
        key: name + DELETED if key in deleted and name in present else name for key, name in names.items()
    }


def _covering(period: Period) -> Q:
    """Whole days, and hours at either end."""
    first, last = -(-period.start // DAY) * DAY, period.end // DAY * DAY
    if first >= last:
        return Q(grain=HOUR, start__gte=period.start, start__lt=period.end)
    return (
        Q(grain=HOUR, start__gte=period.start, start__lt=first)
        | Q(grain=DAY, start__gte=first, start__lt=last)
        | Q(grain=HOUR, start__gte=last, start__lt=period.end)
    )


def _hours(names: Sequence[str], sums: Sequence[int]) -> dict[str, float]:
    return {
        name: round(amount / unit / HOUR, 6) for name, amount, unit in zip(names, sums, _UNITS, strict=False)
    }


def _cell(value: str | float) -> str:
    return text_cell(value) if isinstance(value, str) else f"{value:.6f}".rstrip("0").rstrip(".")
