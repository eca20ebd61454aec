"""Work that the control thread repeats. Celery's periodic tasks are sent from here too."""

import logging
import math
from collections.abc import Callable

from django.conf import settings

from batchyard.controller.clock import Clock
from batchyard.controller.reconciler.requeue import is_isolated_fault

logger = logging.getLogger(__name__)


def sync_period() -> float:
    """The seconds between writes of status: one cycle, but at most a second."""
    return float(min(settings.CYCLE_SECONDS, 1))


class Interval:
    def __init__(self, clock: Clock, seconds: float) -> None:
        self._clock = clock
        self._seconds = seconds
        self._due_at = -math.inf

    def has_elapsed(self) -> bool:
        """True at the first call, and then once in each period."""
        if (now := self._clock.monotonic()) < self._due_at:
            return False
        self._due_at = now + self._seconds
        return True


class PeriodicTasks:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._tasks: list[tuple[Interval, Callable[[], None]]] = []

    def every(self, seconds: float, task: Callable[[], None]) -> None:
        self._tasks.append((Interval(self._clock, seconds), task))

    def run_due(self) -> None:
        for interval, task in self._tasks:
            if interval.has_elapsed():
                try:
                    task()
                except Exception as error:
                    if not is_isolated_fault(error):
                        raise
                    logger.exception("a periodic task failed, and scheduling goes on without it")
