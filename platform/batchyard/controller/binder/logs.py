"""Copies a pod's logs to storage before the pod goes.

A kubelet drops a deleted pod's logs as soon as its containers have stopped. So the logs of a running
pod are followed from just before its deletion to their end, and the deletion waits only for that
following to begin. A log that could not be read whole is tried again, for a moment while the pod waits, and
then for as long as the pod is still there.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field

from batchyard.cluster.interface import Cluster, PodRef
from batchyard.log_archive import is_kept
from batchyard.logs.copying import LogCopy

logger = logging.getLogger(__name__)

ATTACH_SECONDS = 2.0  # the most that keeping logs delays the freeing of a pod's resources
_ENDED_SECONDS = 60.0
_AWAITED_PAUSES = (0.1, 0.4, 1.0)
_LATER_PAUSES = (3.0, 10.0, 30.0, 120.0)
# Limits retries of logs that are still empty, so that a cluster whose kubelets are down is not flooded.
_RETRIES_PER_SECOND, _BURST_SECONDS = 20, 30


@dataclass(slots=True)
class _Progress:
    has_ended: bool
    task: asyncio.Task[None] = field(init=False)
    attached: asyncio.Event = field(default_factory=asyncio.Event)
    settled: asyncio.Event = field(default_factory=asyncio.Event)  # the pod need not wait any longer
    hurried: asyncio.Event = field(default_factory=asyncio.Event)


class LogKeeper:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._slots = asyncio.Semaphore(16)
        self._copies: dict[PodRef, dict[str, _Progress]] = {}
        self._retries_spent_until = -float(_BURST_SECONDS)

    async def keep(self, source: PodRef, pod: PodRef, containers: Sequence[str], has_ended: bool) -> None:
        """Returns when the pod may be let go of. One that has ended holds nothing, so it can wait longer.

        The logs of `source` are kept under the name `pod`.
        """
        copies = self._copies.setdefault(pod, {})
        for name in containers:
            if (progress := copies.get(name)) is None:
                copies[name] = progress = _Progress(has_ended)
                progress.task = asyncio.create_task(self._copy(source, pod, name, progress))
            elif progress.settled.is_set():  # this may be the last chance, so its pause is cut short
                progress.attached.clear()
                progress.settled.clear()
                progress.hurried.set()
            progress.has_ended = has_ended
        if not copies:
            del self._copies[pod]
        with suppress(TimeoutError):
            async with asyncio.timeout(_ENDED_SECONDS if has_ended else ATTACH_SECONDS):
                for each in list(copies.values()):
                    await (each.settled if has_ended else each.attached).wait()

    def abandon(self, pod: PodRef) -> None:
        for each in self._copies.get(pod, {}).values():
            each.task.cancel()

    def close(self) -> None:
        for pod in self._copies:
            self.abandon(pod)

    async def _copy(self, source: PodRef, pod: PodRef, container: str, progress: _Progress) -> None:
        try:
            if not await asyncio.to_thread(is_kept, pod, container):
                copy = LogCopy(self._cluster, source, pod, container)
                with closing(copy):
                    await self._keep_trying(copy, progress)
        except Exception:
            logger.exception("the log of %s/%s cannot be kept", pod.name, container)
        finally:
            progress.attached.set()
            progress.settled.set()
            del self._copies[pod][container]
            if not self._copies[pod]:
                del self._copies[pod]

    async def _keep_trying(self, copy: LogCopy, progress: _Progress) -> None:
        is_done = await self._try(copy, progress)
        for number, pause in enumerate(_AWAITED_PAUSES + _LATER_PAUSES):
            is_later = number >= len(_AWAITED_PAUSES)
            if is_done or (is_later and copy.seems_empty):
                return
            if number:
                progress.attached.set()
            if is_later:
                progress.settled.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(progress.hurried.wait(), pause)
            if copy.has_text or progress.hurried.is_set() or self._may_retry():
                progress.hurried.clear()
                is_done = await self._try(copy, progress)
        if not is_done:
            logger.warning("the log of %s is not kept whole: %s", copy.name, copy.doubt)

    async def _try(self, copy: LogCopy, progress: _Progress) -> bool:
        async with self._slots if progress.has_ended else nullcontext():
            return await copy.try_once(progress.has_ended, progress.attached.set)

    def _may_retry(self) -> bool:
        now = time.monotonic()
        until = max(self._retries_spent_until, now - _BURST_SECONDS) + 1 / _RETRIES_PER_SECOND
        if until <= now:
            self._retries_spent_until = until
        return until <= now
