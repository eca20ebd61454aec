"""One container's log as it is written, through broken connections and restarts in place."""

import time
from collections.abc import Callable, Iterator

from batchyard.cluster.back_end import back_end
from batchyard.cluster.interface import ClusterError, Object
from batchyard.cluster.log_gaps import END_BYTES, gap
from batchyard.cluster.pod_spec import all_containers
from batchyard.core.backoff import backoff
from batchyard.jobs.models import Pod
from batchyard.logs.reading import Log, missing_rest, missing_runs, read_log

_POLL_SECONDS = 0.3
_RETRY_SECONDS = 1.0
_FIRST_PAUSE, _LONGEST_PAUSE = 5.0, 60.0  # after a stream has ended, in case it was cut


class LogStream:
    def __init__(
        self, log: Log, spec: Object, tail: int | None, row: Callable[[], Pod], goes_on: Callable[[], bool]
    ) -> None:
        self._log, self._tail, self._row, self._goes_on = log, tail, row, goes_on
        # Restarts are counted by pod, so only a lone container is sure to be the one that restarted.
        self._is_lone = len(all_containers(spec)) == 1
        self._may_restart = spec.get("restartPolicy") != "Never" or any(
            each.get("restartPolicy") for each in all_containers(spec)
        )
        self._restarts = log.pod.restarts  # those that the text so far accounts for
        self._offset = 0  # in the present run's log; with a tail it is too low until the first catching up
        self._end = b""  # of what has been given of that run
        self._error: ClusterError | None = None

    def chunks(self) -> Iterator[bytes]:
        yield missing_runs(self._restarts) if self._tail != 0 else b""
        idle_reads, is_first = 0, True
        while True:
            is_last, offset, earlier = not self._goes_on(), self._offset, self._error
            try:
                yield from self._from_start() if is_first or not self._end else self._resume()
                self._error = None
            except ClusterError as error:
                # A pod may go at once after a stream that ended with it, and then nothing is missing.
                self._error = error if earlier or not is_last or not self._end else None
            is_first = False
            is_exact = back_end().has_exact_logs and not self._error
            if is_last or (is_exact and not self._goes_on()):
                break
            idle_reads = 0 if self._offset != offset else idle_reads + 1
            pause = backoff(idle_reads, _FIRST_PAUSE, _LONGEST_PAUSE)
            self._wait(_POLL_SECONDS if not self._end else _RETRY_SECONDS if self._error else pause)
            yield self._note_restarts()
        if self._error:
            yield missing_rest(self._row(), self._error, self._end)
        elif not self._is_lone:
            yield missing_runs(self._row().restarts - self._restarts, self._end)

    def _from_start(self) -> Iterator[bytes]:
        return self._given(self._read(self._tail, follow=True))

    def _resume(self) -> Iterator[bytes]:
        """The API has no offsets, so the log is read again and what has been given is left out."""
        whole = b"".join(self._read(None, follow=False))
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
        yield from self._given(iter([whole[known:]]))
        if self._goes_on() and (self._error or known < len(whole)):
            yield from self._given(_without_first(len(whole), self._read(None, follow=True)))

    def _read(self, tail: int | None, follow: bool) -> Iterator[bytes]:
        return read_log(self._log._replace(pod=self._row()), tail, self._goes_on if follow else None)

    def _given(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._offset, self._end = self._offset + len(chunk), (self._end + chunk)[-END_BYTES:]
            yield chunk

    def _wait(self, seconds: float) -> None:
        until, restarts = time.monotonic() + seconds, self._row().restarts
        if self._is_lone and restarts > self._restarts:
            return
        while self._goes_on() and time.monotonic() < until and self._row().restarts == restarts:
            time.sleep(_POLL_SECONDS)

    def _note_restarts(self) -> bytes:
        """A new run may print just what the last one did, so it is given from its start."""
        count = self._row().restarts - self._restarts
        if not self._is_lone or count <= 0 or back_end().has_exact_logs:
            return b""
        note = missing_runs(count - (bool(self._end) and not self._error), self._end)
        self._restarts, self._offset, self._end, self._tail = self._restarts + count, 0, b"", None
        return note


def _without_first(count: int, chunks: Iterator[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        yield chunk[count:]
        count = max(0, count - len(chunk))
