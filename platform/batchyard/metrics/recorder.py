import threading
from bisect import bisect_left

from batchyard.leadership.lease import Term
from batchyard.leadership.models import Totals
from batchyard.metrics.catalogue import METRICS

SEPARATOR = "\n"  # between a metric's key and its labels' values, which never hold one
_TIMINGS = ("cycle", "action", "plugin", "algorithm")


class Recorder:
    """Gathers observations from any thread. A series is its count in each bucket, and then its sum."""

    def __init__(self, term: Term) -> None:
        self._term = term
        self._lock = threading.Lock()
        self._totals: dict[str, list[float]] = Totals.objects.values_list("series", flat=True).first() or {}
        self._is_dirty = False

    def observe(self, key: str, labels: tuple[str, ...] = (), value: float = 1) -> None:
        bounds, name = METRICS[key].bounds, SEPARATOR.join((key, *labels))
        with self._lock:
            if len(self._totals.get(name, ())) != len(bounds) + 2:
                self._totals[name] = [0] * (len(bounds) + 2)
            series = self._totals[name]
            series[bisect_left(bounds, value)] += 1
            series[-1] += value
            self._is_dirty |= key not in _TIMINGS

    def set_level(self, key: str, value: float) -> None:
        with self._lock:
            self._is_dirty |= self._totals.get(key, [0, 0]) != [0, value]
            self._totals[key] = [0, value]

    def mark_dirty(self) -> None:
        """Timings alone are kept back, so that a scheduler with nothing new writes nothing."""
        self._is_dirty = True

    def store(self) -> None:
        if not self._is_dirty:
            return
        with self._lock:
            totals, self._is_dirty = {name: list(series) for name, series in self._totals.items()}, False
        with self._term.fenced():
            Totals(pk=1, series=totals).save()
