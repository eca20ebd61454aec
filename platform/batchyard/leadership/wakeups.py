"""Sending Celery messages without waiting for the broker. A lost one costs at most one period."""

import logging
import os
import threading
import time
from functools import cache

from django.db import connection, transaction

from batchyard.core.backoff import backoff
from batchyard.core.celery import app
from batchyard.leadership import lease

logger = logging.getLogger(__name__)

WAKE_TASK = "batchyard.wake"
# Calls within a pause share one message. It grows while they keep coming, so that work is done in batches.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25
_HOLDER_SECONDS = 2.0


def scheduler_queue(holder: str) -> str:
    return f"scheduler-{holder}"


def wake_scheduler_on_commit() -> None:
    send_on_commit(WAKE_TASK)


def send_on_commit(task: str) -> None:
    transaction.on_commit(lambda: send_soon(task))


def send_soon(task: str) -> None:
    _sender(os.getpid()).add(task)


@cache
def _sender(process_id: int) -> "_Sender":
    """One for each process, since threads do not survive a fork."""
    return _Sender()


class _Sender:
    def __init__(self) -> None:
        self._tasks: set[str] = set()
        self._wanted = threading.Event()
        self._holder: str | None = None
        self._holder_known_until = 0.0
        self._is_failing = False
        self._calls = 0  # to wake the scheduler, since the last message
        threading.Thread(target=self._run, name="wakeups", daemon=True).start()

    def add(self, task: str) -> None:
        self._calls += task == WAKE_TASK
        self._tasks.add(task)
        self._wanted.set()

    def _run(self) -> None:
        busy_rounds = 0
        while self._wanted.wait():
            self._wanted.clear()
            self._calls = 0
            while self._tasks:
                self._send(self._tasks.pop())
            time.sleep(1 if self._is_failing else backoff(busy_rounds, _SHORTEST_PAUSE, _LONGEST_PAUSE))
            busy_rounds = busy_rounds + 1 if self._calls else 0

    def _send(self, task: str) -> None:
        try:
            if task != WAKE_TASK:
                app.send_task(task, ignore_result=True)
            elif holder := self._current_holder():
                app.send_task(task, queue=scheduler_queue(holder), ignore_result=True)
            self._is_failing = False
        except Exception as error:  # brokers and databases raise many kinds, and none may end this thread
            if not self._is_failing:
                logger.warning("wake-ups cannot be sent, so work waits for the next periodic run: %s", error)
            self._is_failing = True

    def _current_holder(self) -> str | None:
        if time.monotonic() >= self._holder_known_until:
            try:
                self._holder = lease.live().values_list("holder", flat=True).first()
            except Exception:
                connection.close()
                raise
            self._holder_known_until = time.monotonic() + (_HOLDER_SECONDS if self._holder else 0)
        return self._holder
