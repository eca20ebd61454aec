"""Places a graph in columns from left to right, with few crossings (Sugiyama's method)."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

WIDTH, HEIGHT = 168, 46

_COLUMN_GAP, _ROW_GAP, _MARGIN = 56, 18, 20
_SWEEPS = 6
_MOST_WAYPOINTS = 4000  # beyond this many, long edges are drawn straight

Link = tuple[Hashable, Hashable]


class Layout(NamedTuple):
    width: int
    height: int
    corners: dict[str, tuple[int, int]]
    paths: dict[tuple[str, str], str]


def lay_out(sources: Mapping[str, Sequence[str]], width: int = WIDTH, height: int = HEIGHT) -> Layout:
    """Each node comes after its sources, in a box of this width and height."""
    column: dict[Hashable, int] = {}
    for name, before in sources.items():
        column[name] = max((column[each] + 1 for each in before), default=0)
    routes = _routes([(source, name) for name, before in sources.items() for source in before], column)
    columns: list[list[Hashable]] = [[] for _ in range(max(column.values()) + 1)]
    for key, index in column.items():
        columns[index].append(key)
    links = list(dict.fromkeys(link for route in routes.values() for link in pairwise(route)))
    middle = _arrange(columns, links, height)
    shift = _MARGIN + height / 2 - min(middle.values())
    at = {key: (_MARGIN + n * (width + _COLUMN_GAP), round(middle[key] + shift)) for key, n in column.items()}
    return Layout(
        max(x for x, _ in at.values()) + width + _MARGIN,
        max(y for _, y in at.values()) + height // 2 + _MARGIN,
        {name: (at[name][0], at[name][1] - height // 2) for name in sources},
        {edge: _path([at[key] for key in route], width) for edge, route in routes.items()},
    )


def _routes(
    edges: list[tuple[str, str]], column: dict[Hashable, int]
) -> dict[tuple[str, str], list[Hashable]]:
    """Gives a long edge a waypoint in each column that it crosses. Edges with a common end share them."""
    long = [edge for edge in edges if column[edge[1]] - column[edge[0]] > 1]
    ends = Counter(end for edge in long for end in enumerate(edge))
    routes: dict[tuple[str, str], list[Hashable]] = {}
    for source, target in edges:
        lane = max((0, source), (1, target), key=ends.__getitem__)
        passed = range(column[source] + 1, column[target]) if len(column) < _MOST_WAYPOINTS else ()
        waypoints: dict[Hashable, int] = {(lane, index): index for index in passed}
        column |= waypoints
        routes[source, target] = [source, *waypoints, target]
    return routes


def _arrange(columns: list[list[Hashable]], links: list[Link], height: int) -> dict[Hashable, float]:
    """Sweeps both ways, moving each node to the mean height of its neighbours. Returns those heights."""
    before, after = defaultdict(list), defaultdict(list)
    for left, right in links:
        before[right].append(left)
        after[left].append(right)
    middle: dict[Hashable, float] = {}
    for keys in columns:
        middle |= _spread(dict.fromkeys(keys, 0.0), height)
    for sweep in range(_SWEEPS + 1):
        neighbours, order = (after, columns[::-1]) if sweep % 2 else (before, columns)
        for keys in order:
            keys.sort(key=middle.__getitem__)
            wanted = {key: fmean([middle[n] for n in neighbours[key] or [key]]) for key in keys}
            middle |= _spread(wanted, height)
    return middle


def _spread(wanted: dict[Hashable, float], height: int) -> dict[Hashable, float]:
    """Returns the nearest heights at which the boxes do not touch (pooling adjacent violators)."""
    keys = sorted(wanted, key=lambda key: round(wanted[key], 3))
    offsets, edge = [], 0.0
    for key in keys:
        size = (height if isinstance(key, str) else 0) + _ROW_GAP
        offsets.append(edge + size / 2)
        edge += size
    pools: list[tuple[float, int]] = []
    for key, offset in zip(keys, offsets, strict=True):
        total, count = wanted[key] - offset, 1
        while pools and pools[-1][0] / pools[-1][1] > total / count:
            more, others = pools.pop()
            total, count = total + more, count + others
        pools.append((total, count))
    starts = (total / count for total, count in pools for _ in range(count))
    return {key: start + offset for key, start, offset in zip(keys, starts, offsets, strict=True)}


def _path(points: list[tuple[int, int]], width: int) -> str:
    """Returns an SVG path through the left middle of each point. The path bends only between columns."""
    parts = [f"M{points[0][0] + width} {points[0][1]}"]
    for (left, y), (right, next_y) in pairwise(points):
        if y != next_y:
            bend = (left + width + right) // 2
            parts.append(f"H{left + width}C{bend} {y} {bend} {next_y} {right - 6} {next_y}")
    return "".join(parts) + f"H{points[-1][0] - 1}"
