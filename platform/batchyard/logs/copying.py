"""One container's log on its way to storage, over as many readings as it takes.

The API server ends its answer normally when its own connection to the kubelet breaks. So a reading is
whole only if a second one agrees with it, or finds that the container has gone.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from batchyard.cluster.back_end import back_end
from batchyard.cluster.interface import Cluster, ClusterError, PodRef
from batchyard.cluster.log_gaps import LOST, gap, kubelet_error
from batchyard.log_archive import Spool, provisional_size, read_running_copy

logger = logging.getLogger(__name__)

_NO_LOG = (400, 404)  # the container never started or has been removed, or the pod has gone
_PROMPT_SECONDS = 1.0  # a stopped container's stream ends with its last line, and a running one's stays open


class _Reading(NamedTuple):
    text: Spool
    error: ClusterError | None
    ended_promptly: bool


class LogCopy:
    def __init__(self, cluster: Cluster, source: PodRef, pod: PodRef, container: str) -> None:
        self.name = f"{source.name}/{container}"
        self.doubt = ""  # why the end may be missing
        self._cluster, self._source, self._pod, self._container = cluster, source, pod, container
        self._is_exact = back_end().has_exact_logs
        self._best: Spool | None = None
        self._sizes: set[int] = set()  # of the readings that ended without an error
        self._stored: tuple[int, str] | None = None
        self._has_tried = False

    @property
    def has_text(self) -> bool:
        return bool(self._best and self._best.size)

    @property
    def seems_empty(self) -> bool:
        return not self.has_text and not self.doubt

    async def try_once(self, has_ended: bool, on_attach: Callable[[], None]) -> bool:
        """Stores the best that is known so far, and says whether no further try could do better."""
        is_whole = self._take(reading := await self._read(on_attach), has_ended)
        if not is_whole and not reading.error and reading.text.size:
            is_whole = self._take(reading := await self._read(on_attach), has_ended)
            if not is_whole:
                self.doubt = self.doubt or "its stream ended early"
        try:
            # A pod that has not been seen to end may yet write, and then its own log must not be hidden.
            await asyncio.to_thread(self._store, is_whole and (has_ended or self._is_exact))
        except Exception as error:  # each storage class has errors of its own
            if self._stored != (-1, ""):
                logger.warning("the log of %s cannot be stored: %s", self.name, error)
            self._stored = (-1, "")
            return False
        return is_whole or bool(reading.error and reading.error.status in _NO_LOG)

    def close(self) -> None:
        if self._best:
            self._best.close()

    async def _read(self, on_attach: Callable[[], None]) -> _Reading:
        """A reading begins with what was copied while the container ran."""
        copied = (
            None if self._is_exact else await asyncio.to_thread(read_running_copy, self._pod, self._container)
        )
        text, rest = copied or (Spool(is_capped=not self._is_exact), None)
        known, last_at = text.size, time.monotonic()
        try:
            await self._check_identity()
            async for chunk in self._cluster.follow_log(
                self._source, self._container, rest.options if rest else {}
            ):
                on_attach()
                text.write(rest.take(chunk) if rest else chunk)
                last_at = time.monotonic()
            text.write(rest.finish() if rest else b"")
            if error := None if self._is_exact else kubelet_error(text.end):
                text.drop_last(len(str(error)))
        except ClusterError as failure:
            error = failure
        except BaseException:
            text.close()
            raise
        if error and self._best and text.size == known:  # this reading has brought nothing of its own
            text.close()
            text = Spool()
        return _Reading(text, error, time.monotonic() - last_at < _PROMPT_SECONDS)

    async def _check_identity(self) -> None:
        """Another operator's pod is kept under its uid, and by a later reading its name may be another's."""
        is_repeat, self._has_tried = self._has_tried, True
        if is_repeat and self._source != self._pod:
            found = await self._cluster.get_pod(self._source)
            if found["metadata"]["uid"] != self._pod.name:
                raise ClusterError(404, f"pod {self._source.name} has gone")

    def _take(self, reading: _Reading, has_ended: bool) -> bool:
        """Keeps the longest text, and says whether that is now known to be whole."""
        text, error, ended_promptly = reading
        best = self._best
        if error and error.status in (*_NO_LOG, LOST) and not text.size and best and not self.doubt:
            text.close()
            return self.has_text
        is_repeated = bool(text.size) and text.size in self._sizes and (has_ended or ended_promptly)
        is_whole = not error and (self._is_exact or is_repeated)
        self._sizes |= set() if error else {text.size}
        if text.size >= (best.size if best else 0) and (text.size or not error):
            self.close()
            self._best, self.doubt = text, str(error or "")
            return is_whole
        with closing(text):
            if best and is_whole:  # the container has restarted, or the kubelet has begun a new file
                best.write(gap("some of this log may be missing here", best.end))
                best.extend(text)
            self.doubt = "" if is_whole else self.doubt or str(error or "its stream ended early")
        return is_whole

    def _store(self, is_final: bool) -> None:
        if not (best := self._best):
            return
        if not is_final and self._stored == (best.size, self.doubt):
            return
        if not is_final and not self._stored and provisional_size(self._pod, self._container) > best.size:
            return  # an earlier try got further
        note = gap(f"the rest of this log may be missing: {self.doubt}", best.end) if self.doubt else b""
        best.keep(self._pod, self._container, is_final, note)
        self._stored = best.size, self.doubt
