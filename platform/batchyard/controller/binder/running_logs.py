"""Copies the logs of running containers, since a kubelet serves only a log's newest file, and may be lost.

A fixed number of logs are followed, which loses nothing when a file is replaced. Half of those places are
kept for long logs. The others are asked for what is new, more and more rarely while there is nothing.
Requests have a fixed rate, so further quiet pods make the intervals longer and cost no more.
"""

import asyncio
import heapq
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from batchyard.cluster.interface import Cluster, ClusterError, PodRef
from batchyard.cluster.log_cursors import Continuation
from batchyard.cluster.log_gaps import kubelet_error
from batchyard.core.threads import wait_for_event
from batchyard.log_archive import RunningCopy

logger = logging.getLogger(__name__)

FIRST_SECONDS = 1.0  # early, because a kubelet may replace a file within 10 s
SHORTEST_SECONDS, LONGEST_SECONDS = 5.0, 300.0
REQUESTS_PER_SECOND, QUIET_REQUESTS_PER_SECOND = 20, 5
FOLLOWED_FROM_BYTES = 2**20
MOST_FOLLOWED = 200
_MOST_AT_ONCE = 50  # of each kind of request, as when kubelets do not answer
_SILENCE_SECONDS = 60  # after which a followed log gives up its place, if places are short
_BYTES_PER_SECOND = 16 * 2**20  # of all logs together, so that none takes the leader's CPU
_PIECE = 2**20


@dataclass(slots=True, eq=False)
class _Log:
    source: PodRef
    kept_as: PodRef
    container: str
    pause: float = SHORTEST_SECONDS / 2
    is_wanted: bool = True
    copy: RunningCopy | None = None
    task: asyncio.Task[None] | None = None
    writing: asyncio.Future[None] | None = None


@dataclass(slots=True)
class _Line:
    """Logs that wait for their next request, by when it is due."""

    per_second: float
    waiting: list[tuple[float, int, _Log]] = field(default_factory=list)
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_MOST_AT_ONCE))
    task: asyncio.Task[None] | None = None


class RunningLogs:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._logs: dict[PodRef, list[_Log]] = {}
        self._active, self._quiet = _Line(REQUESTS_PER_SECOND), _Line(QUIET_REQUESTS_PER_SECOND)
        self._followed: set[_Log] = set()
        self._numbers = count()
        self._busy_until = 0.0

    @property
    def _has_spare_places(self) -> bool:
        return len(self._followed) < MOST_FOLLOWED // 2

    def watch(self, source: PodRef, kept_as: PodRef, containers: Sequence[str]) -> None:
        if source not in self._logs:
            self._logs[source] = [_Log(source, kept_as, name) for name in containers]
            for log in self._logs[source]:
                self._queue(self._active, log, FIRST_SECONDS)

    def stop(self, source: PodRef) -> list[asyncio.Future[None]]:
        """Returns the writes that are still under way."""
        logs = self._logs.pop(source, ())
        for log in logs:
            log.is_wanted = False
            if log.task:
                log.task.cancel()
        return [log.writing for log in logs if log.writing and not log.writing.done()]

    def close(self) -> None:
        for source in list(self._logs):
            self.stop(source)
        for line in (self._active, self._quiet):
            if line.task:
                line.task.cancel()

    def _queue(self, line: _Line, log: _Log, seconds: float) -> None:
        heapq.heappush(line.waiting, (time.monotonic() + seconds, next(self._numbers), log))
        line.changed.set()
        line.task = line.task or asyncio.create_task(self._serve(line))

    async def _serve(self, line: _Line) -> None:
        while True:
            line.changed.clear()
            if (seconds := line.waiting[0][0] - time.monotonic() if line.waiting else LONGEST_SECONDS) > 0:
                await wait_for_event(line.changed, seconds)
            elif (log := heapq.heappop(line.waiting)[2]).is_wanted:
                await self._cluster.throttle.wait()
                if self._has_spare_places:
                    self._follow(log)
                else:
                    await line.slots.acquire()
                    log.task = asyncio.create_task(self._visit(log, follows=False))
                    log.task.add_done_callback(lambda _: line.slots.release())
                await asyncio.sleep(1 / line.per_second)

    def _follow(self, log: _Log) -> None:
        self._followed.add(log)
        log.task = asyncio.create_task(self._visit(log, follows=True))
        log.task.add_done_callback(lambda _: self._followed.discard(log))

    async def _visit(self, log: _Log, follows: bool) -> None:
        has_grown = False
        try:
            has_grown = log.is_wanted and await self._read(log, follows)
        except ClusterError as error:
            logger.debug("the log of %s/%s cannot be read: %s", log.source.name, log.container, error)
        except Exception as error:  # each storage class has errors of its own
            logger.warning("the log of %s/%s cannot be stored: %s", log.source.name, log.container, error)
            log.copy = None
        is_long = log.copy is not None and log.copy.size >= FOLLOWED_FROM_BYTES
        if has_grown and is_long and not follows and len(self._followed) < MOST_FOLLOWED:
            self._follow(log)
        elif log.is_wanted:
            log.pause = SHORTEST_SECONDS if has_grown else min(2 * log.pause, LONGEST_SECONDS)
            self._queue(self._active if has_grown else self._quiet, log, log.pause)

    async def _read(self, log: _Log, follows: bool) -> bool:
        """Returns whether there was more text."""
        copy = log.copy = log.copy or await asyncio.to_thread(RunningCopy, log.kept_as, log.container)
        size, rest, text = copy.size, Continuation(copy.cursor), bytearray()
        chunks = self._cluster.follow_log(
            log.source, log.container, rest.options | {"follow": str(follows).lower()}
        )
        reading = asyncio.ensure_future(anext(chunks, None))
        heard_at = stored_at = time.monotonic()
        try:
            while time.monotonic() < heard_at + _SILENCE_SECONDS or (follows and self._has_spare_places):
                if (await asyncio.wait([reading], timeout=SHORTEST_SECONDS))[0]:
                    if (chunk := reading.result()) is None:
                        break
                    text += rest.take(chunk)
                    await self._pace(len(chunk))
                    heard_at, reading = time.monotonic(), asyncio.ensure_future(anext(chunks, None))
                if len(text) >= _PIECE or time.monotonic() > stored_at + SHORTEST_SECONDS:
                    await _store(log, copy, text, rest)
                    stored_at = time.monotonic()
            await _store(log, copy, text, rest)
        finally:
            reading.cancel()
        return copy.size > size

    async def _pace(self, size: int) -> None:
        self._busy_until = max(self._busy_until, time.monotonic()) + size / _BYTES_PER_SECOND
        await asyncio.sleep(self._busy_until - time.monotonic())


async def _store(log: _Log, copy: RunningCopy, text: bytearray, rest: Continuation) -> None:
    if error := kubelet_error(whole := bytes(text)):
        raise error
    if whole and rest.cursor:
        log.writing = asyncio.ensure_future(asyncio.to_thread(copy.append, whole, rest.cursor))
        await asyncio.shield(log.writing)
    text.clear()
