"""How long the parts of a cycle take. No decision depends on it."""

from collections import defaultdict
from collections.abc import Callable
from time import perf_counter
from typing import Any

from batchyard_scheduler.framework.plugin import Method, Plugin, Plugins

Observe = Callable[[str, tuple[str, ...], float], None]  # a part, its labels, and seconds


def ignore(part: str, labels: tuple[str, ...], seconds: float) -> None:
    """For a scheduler that nobody watches."""


class TimedPlugins(Plugins):
    """For one cycle in several, since timing every call slows them by a fifth."""

    def __init__(self, plugins: Plugins) -> None:
        super().__init__(plugins.all)
        self.seconds: dict[tuple[str, str], float] = defaultdict(float)  # by plugin and point
        self._timed: dict[Callable[..., Any], list[Any]] = {}

    def at(self, point: Method) -> list[tuple[Plugin, Method]]:
        if point not in self._timed:
            self._timed[point] = [
                (plugin, self._with_timer(method, (plugin.name, point.__name__)))
                for plugin, method in super().at(point)
            ]
        return self._timed[point]

    def _with_timer(self, method: Callable[..., Any], key: tuple[str, str]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            began = perf_counter()
            try:
                return method(*arguments)
            finally:
                self.seconds[key] += perf_counter() - began

        return timed
