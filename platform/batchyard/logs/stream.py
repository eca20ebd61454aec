"""One container's log as it is written, through broken connections and restarts in place."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from batchyard.cluster.back_end import back_end
from batchyard.cluster.interface import ClusterError, Object
from batchyard.cluster.log_gaps import END_BYTES, gap
from batchyard.cluster.pod_spec import all_containers
from batchyard.core.backoff import backoff
from batchyard.core.threads import wait_for_event
from batchyard.jobs.models import Pod
from batchyard.jobs.state import PodPhase
from batchyard.logs.reading import Log, follow_log, missing_rest, missing_runs, read_log

Chunks = AsyncGenerator[bytes, None]

_POLL_SECONDS = 0.3
_RETRY_SECONDS = 1.0
_FIRST_PAUSE, _LONGEST_PAUSE = 5.0, 60.0  # after a stream has ended, in case it was cut


class LogStream:
    def __init__(self, log: Log, spec: Object, tail: int | None) -> None:
        self._log, self._tail = log, tail
        # Restarts are counted by pod, so only a lone container is sure to be the one that restarted.
        self._is_lone = len(all_containers(spec)) == 1
        self._may_restart = spec.get("restartPolicy") != "Never" or any(
            each.get("restartPolicy") for each in all_containers(spec)
        )
        self._restarts = log.pod.restarts  # those that the text so far accounts for
        self._offset = 0  # in the present run's log; with a tail it is too low until the first catching up
        self._end = b""  # of what has been given of that run
        self._has_given = False
        self._error: ClusterError | None = None
        self._ended, self._changed = asyncio.Event(), asyncio.Event()

    def see(self, pod: Pod) -> None:
        """Takes the pod's latest row."""
        if pod.gone or pod.phase in (PodPhase.SUCCEEDED, PodPhase.FAILED):
            self._ended.set()
        self._log = self._log._replace(pod=pod)
        self._changed.set()

    async def chunks(self) -> Chunks:
        yield missing_runs(self._restarts) if self._tail != 0 else b""
        idle_reads, is_first = 0, True
        while True:
            is_last, offset, earlier = self._ended.is_set(), self._offset, self._error
            try:
                async with aclosing(
                    self._from_start() if is_first or not self._end else self._resume()
                ) as new:
                    async for chunk in new:
                        yield chunk
                self._error = None
            except ClusterError as error:
                # A pod may go at once after a stream that ended with it, and then nothing is missing.
                self._error = error if earlier or not is_last or not self._end else None
            is_first = False
            is_exact = back_end().has_exact_logs and not self._error
            if is_last or (is_exact and self._ended.is_set()):
                break
            idle_reads = 0 if self._offset != offset else idle_reads + 1
            pause = backoff(idle_reads, _FIRST_PAUSE, _LONGEST_PAUSE)
            await self._wait(_POLL_SECONDS if not self._end else _RETRY_SECONDS if self._error else pause)
            yield self._note_restarts()
        if self._error:
            yield missing_rest(self._log.pod, self._error, self._end)
        elif not self._is_lone:
            yield missing_runs(self._log.pod.restarts - self._restarts, self._end)

    def _from_start(self) -> Chunks:
        return self._following(self._tail, skipped=0)

    async def _resume(self) -> Chunks:
        """The API has no offsets, so the log is read again and what has been given is left out."""
        whole = await asyncio.to_thread(b"".join, read_log(self._log, None, from_start=False))
        if not whole:
            return
        if whole[: self._offset].endswith(self._end):
            known = self._offset
        elif self._end.endswith(whole):  # the kubelet has begun a new file
            known = len(whole)
        elif (found := whole.rfind(self._end)) >= 0:
            known = found + len(self._end)
        else:
            if self._may_restart and not self._error:
                self._restarts += 1
            else:
                yield gap("some of this log may be missing here", self._end)
            known, self._end = 0, b""
        self._offset = known
        yield self._given(whole[known:])
        if not self._ended.is_set() and (self._error or known < len(whole)):
            async with aclosing(self._following(None, skipped=len(whole))) as new:
                async for chunk in new:
                    yield chunk

    async def _following(self, tail: int | None, skipped: int) -> Chunks:
        async with aclosing(follow_log(self._log, tail, self._ended, not self._has_given)) as chunks:
            async for chunk in chunks:
                yield self._given(chunk[skipped:])
                skipped = max(0, skipped - len(chunk))

    def _given(self, chunk: bytes) -> bytes:
        self._offset, self._end = self._offset + len(chunk), (self._end + chunk)[-END_BYTES:]
        self._has_given |= bool(chunk)
        return chunk

    async def _wait(self, seconds: float) -> None:
        until, restarts = time.monotonic() + seconds, self._log.pod.restarts
        if self._is_lone and restarts > self._restarts:
            return
        while not self._ended.is_set() and time.monotonic() < until and self._log.pod.restarts == restarts:
            self._changed.clear()
            await wait_for_event(self._changed, until - time.monotonic())

    def _note_restarts(self) -> bytes:
        """A new run may print just what the last one did, so it is given from its start."""
        count = self._log.pod.restarts - self._restarts
        if not self._is_lone or count <= 0 or back_end().has_exact_logs:
            return b""
        note = missing_runs(count - (bool(self._end) and not self._error), self._end)
        self._restarts, self._offset, self._end, self._tail = self._restarts + count, 0, b"", None
        return note
