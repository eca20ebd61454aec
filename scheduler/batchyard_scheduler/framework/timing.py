"""How long the parts of a cycle take. No decision depends on it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from batchyard_scheduler.framework.plugin import Method, Plugin, Plugins


class Stopwatch(NamedTuple):
    read: Callable[[], float]
    observe: Callable[[str, tuple[str, ...], float], None]  # a part, its labels, and seconds

    def note(self, part: str, began: float, *labels: str) -> None:
        self.observe(part, labels, self.read() - began)


UNWATCHED = Stopwatch(float, lambda part, labels, seconds: None)


class TimedPlugins(Plugins):
    """Times each plugin call. Only some cycles use it, because it slows the plugins by a fifth."""

    def __init__(self, plugins: Plugins, clock: Callable[[], float]) -> None:
        super().__init__(plugins.all)
        self._clock = clock
        self.seconds: dict[tuple[str, str], float] = defaultdict(float)  # by plugin and point
        self._timed: dict[Callable[..., Any], list[Any]] = {}

    def only(self, some: Sequence[Plugin]) -> Plugins:
        part = TimedPlugins(Plugins(some), self._clock)
        part.seconds = self.seconds
        return part

    def at(self, point: Method) -> list[tuple[Plugin, Method]]:
        if point not in self._timed:
            self._timed[point] = [
                (plugin, self._with_timer(method, (plugin.name, point.__name__)))
                for plugin, method in super().at(point)
            ]
        return self._timed[point]

    def _with_timer(self, method: Callable[..., Any], key: tuple[str, str]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            began = self._clock()
            try:
                return method(*arguments)
            finally:
                self.seconds[key] += self._clock() - began

        return timed
