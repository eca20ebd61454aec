"""A maximum flow, in integers of any size, on a network that may gain edges between augmentations."""

from collections import defaultdict, deque
from collections.abc import Hashable
from itertools import pairwise

SINK = "sink"


class Network:
    def __init__(self) -> None:
        self._residual: dict[Hashable, dict[Hashable, int]] = defaultdict(dict)
        self._cut_off: set[Hashable] = set()  # the vertices that are known to have no path to the sink

    def add(self, start: Hashable, end: Hashable, capacity: int) -> None:
        """Paths are tried in the order in which their edges were added."""
        edges = self._residual[start]
        edges[end] = edges.get(end, 0) + capacity
        self._cut_off.clear()

    def flow(self, start: Hashable, end: Hashable) -> int:
        return self._residual[end].get(start, 0)

    def push(self, start: Hashable, most: int) -> int:
        """Sends as much as it can to the sink, along shortest paths, and says how much."""
        sent = 0
        while sent < most and (path := self._path_from(start)):
            amount = min(most - sent, *[self._residual[each][after] for each, after in pairwise(path)])
            for each, after in pairwise(path):
                self._residual[each][after] -= amount
                self._residual[after][each] = self._residual[after].get(each, 0) + amount
            sent += amount
        return sent

    def is_cut_off(self, vertex: Hashable) -> bool:
        """Whether a `push` that fell short could reach the vertex, since the last edge was added."""
        return vertex in self._cut_off

    def _path_from(self, start: Hashable) -> list[Hashable]:
        before: dict[Hashable, Hashable] = {start: start}
        frontier = deque([start])
        while frontier:
            vertex = frontier.popleft()
            for end, capacity in self._residual[vertex].items():
                if capacity and end not in before and end not in self._cut_off:
                    before[end] = vertex
                    frontier.append(end)
            if SINK in before:
                path: list[Hashable] = [SINK]
                while path[-1] != start:
                    path.append(before[path[-1]])
                return path[::-1]
        self._cut_off.update(before)
        return []
