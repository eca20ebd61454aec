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

from django.conf import settings

from batchyard.cluster.interface import Cluster, PodRef
from batchyard.controller.binder.running_logs import RunningLogs
from batchyard.log_archive import has_copy, is_kept, provisional_size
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
    is_stored: bool = False  # all that can be had of the log
    task: asyncio.Task[None] = field(init=False)
    attached: asyncio.Event = field(default_factory=asyncio.Event)
    settled: asyncio.Event = field(default_factory=asyncio.Event)  # the pod need not wait any longer
    hurried: asyncio.Event = field(default_factory=asyncio.Event)


class LogKeeper:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # A log is read twice, and its pod's release waits for that. So this keeps up with the creations.
        self._slots = asyncio.Semaphore(2 * settings.BIND_CONCURRENCY)
        self.running = RunningLogs(cluster)
        self._copies: dict[PodRef, dict[str, _Progress]] = {}
        self._retries_spent_until = -float(_BURST_SECONDS)

    async def keep(self, source: PodRef, pod: PodRef, containers: Sequence[str], has_ended: bool) -> bool:
        """Returns when the pod may be let go of. One that has ended holds nothing, so it can wait longer.

        The logs of `source` are kept under the name `pod`. The result says whether all are stored by now.
        """
        if writes := self.running.stop(source):
            await asyncio.wait(writes, timeout=ATTACH_SECONDS)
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
        awaited = list(copies.values())
        with suppress(TimeoutError):
            async with asyncio.timeout(_ENDED_SECONDS if has_ended else ATTACH_SECONDS):
                for each in awaited:
                    await (each.settled if has_ended else each.attached).wait()
        return all(each.is_stored for each in awaited)

    def abandon(self, pod: PodRef) -> None:
        for each in self._copies.get(pod, {}).values():
            each.task.cancel()

    def close(self) -> None:
        self.running.close()
        for pod in self._copies:
            self.abandon(pod)

    async def _copy(self, source: PodRef, pod: PodRef, container: str, progress: _Progress) -> None:
        try:
            progress.is_stored, was_empty = await asyncio.to_thread(_earlier_copy, pod, container)
            if not progress.is_stored:
                with closing(LogCopy(self._cluster, source, pod, container)) as copy:
                    progress.is_stored = await self._keep_trying(copy, progress, was_empty)
        except Exception:
            logger.exception("the log of %s/%s cannot be kept", pod.name, container)
        finally:
            progress.attached.set()
            progress.settled.set()
            del self._copies[pod][container]
            if not self._copies[pod]:
                del self._copies[pod]

    async def _keep_trying(self, copy: LogCopy, progress: _Progress, was_empty: bool) -> bool:
        """A broken stream looks like an empty log, so a log counts as empty only after several readings."""
        is_done = await self._try(copy, progress)
        for number, pause in enumerate(_AWAITED_PAUSES + _LATER_PAUSES):
            is_later = number >= len(_AWAITED_PAUSES)
            if is_done or (copy.seems_empty and (is_later or (was_empty and progress.has_ended))):
                return True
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
        return is_done

    async def _try(self, copy: LogCopy, progress: _Progress) -> bool:
        async with self._slots if progress.has_ended else nullcontext():
            return await copy.try_once(progress.has_ended, progress.attached.set)

    def _may_retry(self) -> bool:
        now = time.monotonic()
        until = max(self._retries_spent_until, now - _BURST_SECONDS) + 1 / _RETRIES_PER_SECOND
        if until <= now:
            self._retries_spent_until = until
        return until <= now


def _earlier_copy(pod: PodRef, container: str) -> tuple[bool, bool]:
    """Whether the storage has the whole log, and whether it has an empty provisional copy."""
    if is_kept(pod, container):
        return True, False
    return False, has_copy(pod, container) and not provisional_size(pod, container)
