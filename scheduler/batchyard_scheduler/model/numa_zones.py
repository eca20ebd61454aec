"""Predicts whether a kubelet's topology manager would align a pod on one node.

A NodeResourceTopology report says what is free in each zone, but not which pod is where, and it lags. Pods
that it does not show yet are counted in the zones that the kubelet would choose. The space of leaving pods
counts only if the new pod fits in every possible layout of the pods that stay.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cache, cached_property
from itertools import accumulate, combinations, islice
from operator import add, le, sub
from typing import NamedTuple

from batchyard_scheduler.model.numa import NumaLayout
from batchyard_scheduler.model.resources import Resources, is_device

Vector = tuple[int, ...]  # by resource
ByZone = tuple[Vector, ...]

_CORE = 1000
_MOST_LAYOUTS = 64  # beyond this, a pod that stays is counted in every zone
_MOST_GROUPS = 2000


class Fit(IntEnum):
    ALIGNED = 0
    TOO_LARGE = 1
    UNEVEN = 2
    NO_ROOM = 3


class NumaPod(NamedTuple):
    request: Resources
    is_pinned: bool = False  # devices always belong to a zone, but CPUs and memory only in some pods


class Zones:
    """One node's zones, limited to the resources that the new pod requests and the report covers."""

    def __init__(self, layout: NumaLayout, request: Resources) -> None:
        self._layout = layout
        self._names = [
            name
            for name, amount in request.items()
            # A kubelet pins only whole CPUs.
            if any(name in zone.size for zone in layout.zones) and (name != "cpu" or not amount % _CORE)
        ]
        self._asked = self._vector(request)
        # A pod that does not request both is not Guaranteed, and the kubelet aligns neither.
        self._may_be_guaranteed = "cpu" in request and "memory" in request

    def fit(
        self, there: Sequence[NumaPod], staying: Sequence[NumaPod] | None, coming: Sequence[NumaPod]
    ) -> Fit:
        """Tests the new pod. `there` lists the node's pods, newest first, and `coming` those just placed.

        `staying` lists the pods that remain after evictions. If it is None, no pod is taken to leave.
        """
        if not self._names:
            return Fit.ALIGNED
        widths = dict(zip(self._names, self._widths(self._asked), strict=True))
        width = max(widths.values())
        if width > (1 if self._layout.policy == "single-numa-node" else len(self._layout.zones)):
            return Fit.TOO_LARGE
        # The kubelet wants the same zones for every resource, and for each as few as could hold it.
        if len({each for name, each in widths.items() if self._may_be_guaranteed or is_device(name)}) > 1:
            return Fit.UNEVEN
        present = self._with_unreported(there)
        for free in [present] if staying is None else self._left_with(staying, present):
            for pod in coming:
                free = self._take(free, self._surely_held(pod))
            if _first_fit(free, self._asked, width) is None:
                return Fit.NO_ROOM
        return Fit.ALIGNED

    def _with_unreported(self, there: Sequence[NumaPod]) -> ByZone:
        free = tuple(self._vector(zone.available) for zone in self._layout.zones)
        if not there:
            return free
        held = [self._surely_held(pod) for pod in there]
        reported = map(sub, _sum(self._allocatable), _sum(free))
        missing = tuple(max(0, each) for each in map(sub, _sum(held), reported))
        unreported = []
        for amounts in held if any(missing) else ():
            unreported.append(tuple(map(min, amounts, missing)))
            missing = tuple(map(sub, missing, unreported[-1]))
        for amounts in reversed(unreported):
            free = self._take(free, amounts)
        return free

    def _left_with(self, staying: Sequence[NumaPod], free: ByZone) -> Iterable[ByZone]:
        """What would be free with only these pods left, for each way in which they may be laid out."""
        used = tuple(tuple(map(sub, *pair)) for pair in zip(self._allocatable, free, strict=True))
        anywhere = nothing = (0,) * len(self._names)
        layouts: set[ByZone] = {(nothing,) * len(used)}
        for amounts in sorted((self._perhaps_held(pod) for pod in staying), reverse=True):
            grown = self._in_one_zone(layouts, amounts, used)
            if 0 < len(grown) <= _MOST_LAYOUTS:
                layouts = grown
            else:
                anywhere = tuple(map(add, anywhere, amounts))
        for layout in layouts:
            yield tuple(
                tuple(map(sub, whole, map(min, most, map(add, own, anywhere))))
                for whole, most, own in zip(self._allocatable, used, layout, strict=True)
            )

    def _in_one_zone(self, layouts: set[ByZone], amounts: Vector, used: ByZone) -> set[ByZone]:
        """Returns the layouts with one more pod. Empty if the pod may span zones, or takes only memory."""
        has_weight = any(each for name, each in zip(self._names, amounts, strict=True) if name != "memory")
        if self._layout.policy == "best-effort" or not has_weight or max(self._widths(amounts)) > 1:
            return set()
        devices = [index for index, name in enumerate(self._names) if is_device(name)]
        return {
            (*layout[:zone], tuple(map(add, layout[zone], amounts)), *layout[zone + 1 :])
            for layout in layouts
            for zone, shown in enumerate(used)
            if all(layout[zone][each] + amounts[each] <= shown[each] for each in devices)
        }

    def _take(self, free: ByZone, amounts: Vector) -> ByZone:
        if not any(amounts):
            return free
        zones = _first_fit(free, amounts, max(self._widths(amounts))) or range(len(free))
        left = list(free)
        for zone in zones:
            taken = tuple(map(min, left[zone], amounts))
            left[zone], amounts = tuple(map(sub, left[zone], taken)), tuple(map(sub, amounts, taken))
        return tuple(left)

    def _widths(self, amounts: Vector) -> list[int]:
        """The fewest zones that could hold each amount, or one more than there are."""
        return [
            1 + sum(total < amount for total in totals)
            for totals, amount in zip(self._largest_first, amounts, strict=True)
        ]

    def _surely_held(self, pod: NumaPod) -> Vector:
        request = pod.request
        is_whole = not request.get("cpu", 0) % _CORE
        return tuple(
            request.get(name, 0) if is_device(name) or (pod.is_pinned and (is_whole or name != "cpu")) else 0
            for name in self._names
        )

    def _perhaps_held(self, pod: NumaPod) -> Vector:
        return self._vector({**pod.request, "cpu": pod.request.get("cpu", 0) // _CORE * _CORE})

    def _vector(self, amounts: Resources) -> Vector:
        return tuple([amounts.get(name, 0) for name in self._names])

    @cached_property
    def _allocatable(self) -> ByZone:
        return tuple(self._vector(zone.allocatable) for zone in self._layout.zones)

    @cached_property
    def _largest_first(self) -> list[list[int]]:
        sizes = zip(*(self._vector(zone.size) for zone in self._layout.zones), strict=True)
        return [list(accumulate(sorted(each, reverse=True))) for each in sizes]


def _first_fit(free: ByZone, amounts: Vector, width: int) -> tuple[int, ...] | None:
    for zones in _groups(len(free), width):
        if all(map(le, amounts, free[zones[0]] if width == 1 else _sum(free[zone] for zone in zones))):
            return zones
    return None


@cache
def _groups(zones: int, width: int) -> list[tuple[int, ...]]:
    """In the kubelet's order: the lowest bit mask first."""
    return sorted(islice(combinations(range(zones), width), _MOST_GROUPS), key=lambda each: each[::-1])


def _sum(vectors: Iterable[Vector]) -> Vector:
    return tuple(map(sum, zip(*vectors, strict=True)))
