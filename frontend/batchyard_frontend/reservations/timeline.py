"""The calendar's drawing. Positions are per cent of its width and height."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from math import inf
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from django.db.models import F

from batchyard.queues.models import Room
from batchyard.reports.measures import MEASURES, Measure, measure
from batchyard.teams.stored_cluster import placed_pods
from batchyard_scheduler.model.reservation import Reservation
from batchyard_scheduler.model.resources import Resources

_COLUMNS = 168
_MOST_LABELS = 7


class Column(NamedTuple):
    x: str
    width: str
    parts: list[tuple[str, str, str]]  # a kind, its top and its height
    title: str


class Timeline:
    def __init__(self, first: date, days: int, zone: ZoneInfo, now: float) -> None:
        self._midnights = [
            datetime.combine(first + timedelta(days=each), time(), zone) for each in range(days + 1)
        ]
        self.start, self.end = self._midnights[0].timestamp(), self._midnights[-1].timestamp()
        self._zone, self._now = zone, now

    @property
    def days(self) -> list[tuple[str, str, date]]:
        """Where each labelled day begins, with its label."""
        step = -(-(len(self._midnights) - 1) // _MOST_LABELS)
        return [
            (self.x(each.timestamp()), f"{each:%a} {each.day}", each.date())
            for each in self._midnights[:-1:step]
        ]

    @property
    def now(self) -> str | None:
        return self.x(self._now) if self.start <= self._now < self.end else None

    def x(self, at: float) -> str:
        return f"{self._part(at):.5f}"  # any rougher, and gaps show between the columns

    def bar(self, start: float, end: float) -> tuple[str, str] | None:
        is_shown = start < self.end and self.start < end
        return (self.x(start), f"{max(0.4, self._part(end) - self._part(start)):.2f}") if is_shown else None

    def load(self, reservations: Iterable[Reservation], shown: Measure, capacity: int) -> dict[str, Any]:
        """What is set aside hangs from the top, and running jobs rise from the bottom. They may overlap."""
        rooms, reservations = dict(Room.objects.values_list("reservation", "nodes")), list(reservations)
        reserved = [(each, _amount(each.resources, shown)) for each in reservations if each.queue]
        windows = [
            (each, {node: _amount(size, shown) for node, size in rooms.get(each.name, {}).items()})
            for each in reservations
            if not each.queue
        ]
        ends, step, columns = _running_until(shown, self._now), (self.end - self.start) / _COLUMNS, []
        for start in (self.start + step * number for number in range(_COLUMNS)):
            if (end := start + step) > self._now:
                closed = {
                    node: size
                    for each, nodes in windows
                    if each.start < end and start < each.end
                    for node, size in nodes.items()
                }
                at = (start, *(each.start for each, _ in reserved if start < each.start < end))
                amounts = {
                    "in maintenance": sum(closed.values()),
                    "reserved": max(
                        sum(size for each, size in reserved if each.start <= one < each.end) for one in at
                    ),
                    "running with no limit": ends[inf],
                    "running until a limit": sum(size for until, size in ends.items() if start < until < inf),
                }
                figures = ", ".join(
                    f"{size / shown.per_unit:g} {kind}" for kind, size in amounts.items() if size
                )
                title = f"{datetime.fromtimestamp(start, self._zone):%a %H:%M}: {figures or 'all free'}"
                columns.append(
                    Column(self.x(start), f"{100 / _COLUMNS:.5f}", list(_stack(amounts, capacity)), title)
                )
        return {"columns": columns, "capacity": f"{capacity / shown.per_unit:,g} {shown.unit}"}

    def _part(self, at: float) -> float:
        return 100 * min(1, max(0, (at - self.start) / (self.end - self.start)))


def _amount(amounts: Resources, shown: Measure) -> int:
    return dict(zip(MEASURES, measure(amounts), strict=True))[shown.column]


def _running_until(shown: Measure, now: float) -> Counter[float]:
    ends = Counter[float]()
    facts = F("job__running_since"), F("job__spec__activeDeadlineSeconds")
    for request, since, limit in placed_pods().values_list("request", *facts):
        ends[(since.timestamp() if since else now) + limit if limit else inf] += _amount(request, shown)
    return ends


def _stack(amounts: Mapping[str, int], capacity: int) -> Iterator[tuple[str, str, str]]:
    closed, reserved, endless, limited = (
        min(100, 100 * each / max(1, capacity)) for each in amounts.values()
    )
    for kind, top, height in (
        ("endless", 100 - endless, endless),
        ("limited", 100 - endless - limited, limited),
        ("maintenance", 0, closed),
        ("reserved", closed, reserved),
    ):
        if height:
            yield kind, f"{top:.2f}", f"{height:.2f}"
