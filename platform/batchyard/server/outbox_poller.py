"""Keeps flows and schedules going when no message comes.

The broker may be down, and a Celery worker can fail to consume again after it has come back.
"""

import logging
import threading
import time
from typing import Any

from celery import signals
from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection

from batchyard.core.celery import app

logger = logging.getLogger(__name__)

_PATIENCE_SECONDS = 3.0
_DRAIN_SECONDS = 10


class OutboxPoller:
    def __init__(self) -> None:
        self._told_at = time.monotonic()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="outbox-poller", daemon=True)
        signals.task_prerun.connect(self._note)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(_DRAIN_SECONDS)

    def _note(self, task: Any, **details: Any) -> None:
        if task.name == settings.OUTBOX_TASK:
            self._told_at = time.monotonic()

    def _run(self) -> None:
        while not self._stopping.wait(settings.PERIODIC_TASKS[settings.OUTBOX_TASK]):
            if time.monotonic() < self._told_at + _PATIENCE_SECONDS:
                continue
            try:
                app.tasks[settings.OUTBOX_TASK]()
            except DatabaseError as error:
                logger.debug("flows and schedules wait for the database: %s", error)
                connection.close()
            except Exception:  # nothing may end this thread
                logger.exception("flows and schedules could not be advanced")
        connection.close()
