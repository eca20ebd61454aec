"""The checks of an ordinary worker."""

import time
from typing import Any

from celery import signals

from batchyard.core.celery import app

_LONGEST_TASK_SECONDS = 600  # every task takes a bounded batch


class TaskWatch:
    def __init__(self) -> None:
        self._running: tuple[str, float] | None = None
        signals.task_prerun.connect(self._begin)
        signals.task_postrun.connect(self._end)

    def fault(self) -> str:
        running = self._running
        if running and (seconds := time.monotonic() - running[1]) > _LONGEST_TASK_SECONDS:
            return f"the task {running[0]} has run for {seconds:.0f} s"
        return ""

    def _begin(self, task: Any, **details: Any) -> None:
        self._running = (task.name, time.monotonic())

    def _end(self, **details: Any) -> None:
        self._running = None


def broker_problem() -> str:
    try:
        with app.connection_for_read() as broker:
            broker.ensure_connection(max_retries=0)
    except Exception:  # each transport has its own kinds
        return "the broker cannot be reached"
    return ""
