import heapq
import math
from itertools import count
from typing import NamedTuple


class Key(NamedTuple):
    namespace: str
    uid: str


class DelayQueue:
    """Holds each key once, for its earliest time. Namespaces take turns, so that none can hold up another."""

    def __init__(self) -> None:
        self._times: dict[Key, float] = {}
        self._heap: list[tuple[float, int, Key]] = []
        self._order = count()
        self._due: dict[str, dict[Key, None]] = {}

    def add(self, key: Key, at: float) -> None:
        if at < self._times.get(key, math.inf) and key not in self._due.get(key.namespace, ()):
            self._times[key] = at
            heapq.heappush(self._heap, (at, next(self._order), key))

    def next_at(self) -> float:
        return -math.inf if self._due else self._heap[0][0] if self._heap else math.inf

    def pop(self, now: float) -> Key | None:
        while self._heap and self._heap[0][0] <= now:
            at, _, key = heapq.heappop(self._heap)
            if self._times.get(key) == at:
                del self._times[key]
                self._due.setdefault(key.namespace, {})[key] = None
        if not self._due:
            return None
        keys = self._due.pop(next(iter(self._due)))
        del keys[key := next(iter(keys))]
        if keys:
            self._due[key.namespace] = keys
        return key
