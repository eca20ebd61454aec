"""Who has used how much, of the work that a user may view."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from django.db.models import F, Q, QuerySet, Sum

from batchyard.accounts.rights import Rights
from batchyard.reports.measures import MEASURES, Measure
from batchyard.reports.models import DAY, GRAINS, HOUR, SUMS, Bucket, Clock
from batchyard.reports.periods import Period

GROUPINGS = ("queue,user", "queue", "user")
HOURS = ("gpuHours", "cpuHours", "memoryGiBHours")

_COLUMNS = {"queue": "queue", "user": "username"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class Report(NamedTuple):
    columns: list[str]
    rows: list[dict[str, Any]]  # the largest first
    total: dict[str, float]


def buckets_for(rights: Rights, queue: str = "", user: str = "") -> QuerySet[Bucket]:
    """A queue includes those below it."""
    buckets, tree = rights.work(Bucket.objects.all()), rights.policy.tree
    if queue:
        below = (each.name for each in tree.top_down if tree.is_within(each.name, queue))
        buckets = buckets.filter(queue__in=[queue, *below])
    return buckets.filter(username=user) if user else buckets


def counted_until() -> int | None:
    """None until the whole history has been counted once."""
    return Clock.objects.values_list("complete_at", flat=True).first()


def report(buckets: QuerySet[Bucket], period: Period, by: str) -> Report:
    keys = by.split(",")
    grouped = buckets.filter(_covering(period)).values_list(*(_COLUMNS[each] for each in keys))
    found = [(row[: len(keys)], row[len(keys) :]) for row in grouped.annotate(*SUMS)]
    found.sort(key=lambda row: ([-each for each in row[1]], row[0]))
    rows = [dict(zip(keys, names, strict=True)) | _hours(sums) for names, sums in found if any(sums)]
    total = [sum(sums[index] for _, sums in found) for index in range(len(MEASURES))]
    return Report([*keys, *HOURS], rows, _hours(total))


def over_time(buckets: QuerySet[Bucket], period: Period, step: int, of: Measure) -> dict[str, list[float]]:
    """For each queue and step, the shown units times seconds."""
    grain = max(each for each in GRAINS if not (step % each or period.start % each or period.end % each))
    within = buckets.filter(grain=grain, start__gte=period.start, start__lt=period.end)
    steps = within.annotate(step=(F("start") - period.start) / step).values_list("queue", "step")
    series: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(range(*period, step)))
    for queue, index, amount in steps.annotate(Sum(of.column)):
        if amount:
            series[queue][index] = amount / of.per_unit
    return dict(series)


def as_csv(found: Report) -> str:
    text = io.StringIO()
    rows: Iterable[list[str]] = ([_cell(row[each]) for each in found.columns] for row in found.rows)
    csv.writer(text).writerows([found.columns, *rows])
    return text.getvalue()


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


def _hours(sums: Sequence[int]) -> dict[str, float]:
    measured = zip(HOURS, sums, MEASURES.values(), strict=True)
    return {name: round(amount / each.per_unit / HOUR, 6) for name, amount, each in measured}


def _cell(value: str | float) -> str:
    """A spreadsheet would run a name that looks like a formula."""
    if not isinstance(value, str):
        return f"{value:.6f}".rstrip("0").rstrip(".")
    return f"'{value}" if value.startswith(_FORMULA_STARTS) or value != value.lstrip() else value
