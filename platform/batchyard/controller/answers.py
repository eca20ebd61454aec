"""Works out the answers that take long, without keeping the control thread from its cycles."""

import json
import logging
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import orjson
from django.db import connection
from django.utils import timezone

from batchyard.leadership.models import Estimate, Query
from batchyard_scheduler.queries.start_estimate import Line, fill_line
from batchyard_scheduler.scheduler import Scheduler
from batchyard_scheduler.simulation.codec import encode
from batchyard_scheduler.simulation.recording import Recording

logger = logging.getLogger(__name__)

_FIRST_SLICE, _SLICE = 0.03, 0.01  # seconds of the control thread's CPU time, in one tick
_KEPT_FOR = 10  # times the time that an estimate took


def answer(ids: list[int], text: str) -> None:
    Query.objects.filter(id__in=ids).update(answer=text)


class Estimator:
    """One estimate serves all who ask. If it is long, it goes on a little in each tick, and is kept."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._steps: Iterator[None] | None = None
        self._line, self._as_of, self._seconds = Line(), timezone.now(), 0.0

    @property
    def is_working(self) -> bool:
        return self._steps is not None

    def work(self, askers: list[int], now: datetime) -> None:
        if is_first := self._steps is None:
            if not askers:
                return
            self._line, self._as_of, self._seconds = Line(), now, 0.0
        steps, self._steps = self._steps or fill_line(self._line, self._scheduler, now.timestamp()), None
        began = time.thread_time()
        for _ in steps:
            if time.thread_time() > began + (_FIRST_SLICE if is_first else _SLICE):
                self._steps = steps
                break
        self._seconds += time.thread_time() - began
        if self._steps is None:
            text = orjson.dumps(self._line).decode()
            if is_first:
                Estimate.objects.all().delete()
            else:
                renew_at = now + timedelta(seconds=self._seconds * _KEPT_FOR)
                Estimate(1, self._as_of, renew_at, text).save()
            answer(askers, text)


class SnapshotWriter:
    """Encodes recordings on a thread of its own. They hold only values that never change."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "snapshots")
        self._taken: set[int] = set()

    def untaken(self, queries: list[Query]) -> list[Query]:
        """Those that ask for a recording. They wait while one is being written, and then share the next."""
        self._taken &= {each.id for each in queries}
        return [] if self._taken else [each for each in queries if each.kind in (Query.STATE, Query.SNAPSHOT)]

    def write(self, queries: list[Query], recording: Recording) -> None:
        self._taken = {each.id for each in queries}
        self._thread.submit(_write, list(self._taken), recording)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)


def _write(ids: list[int], recording: Recording) -> None:
    try:
        answer(ids, json.dumps(encode(recording)))
    except Exception:
        logger.exception("a snapshot could not be stored")
    finally:
        connection.close()
