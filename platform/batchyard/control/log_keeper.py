"""Copies a pod's logs to storage before the pod goes.

A kubelet drops a deleted pod's logs as soon as its containers have stopped. So the logs of a running
pod are followed from just before its deletion to their end, and the deletion waits only for that
following to begin.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress
from typing import NamedTuple

from batchyard.cluster.interface import Cluster, ClusterError, PodRef
from batchyard.logs.archive import Spool, is_kept

logger = logging.getLogger(__name__)

ATTACH_SECONDS = 2.0  # the most that keeping logs delays the freeing of a pod's resources
_ENDED_SECONDS = 60.0


class _Copy(NamedTuple):
    attached: asyncio.Event
    task: asyncio.Task[None]


class LogKeeper:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._slots = asyncio.Semaphore(16)
        self._copies: dict[PodRef, dict[str, _Copy]] = {}

    async def keep(self, source: PodRef, pod: PodRef, containers: Sequence[str], has_ended: bool) -> None:
        """Returns when the pod may be let go of. One that has ended holds nothing, so it can wait longer.

        The logs of `source` are kept under the name `pod`.
        """
        copies = self._copies.setdefault(pod, {})
        for name in containers:
            if name not in copies:
                attached = asyncio.Event()
                copies[name] = _Copy(
                    attached, asyncio.create_task(self._copy(source, pod, name, attached, has_ended))
                )
        if not copies:
            del self._copies[pod]
        with suppress(TimeoutError):
            async with asyncio.timeout(_ENDED_SECONDS if has_ended else ATTACH_SECONDS):
                for each in list(copies.values()):
                    await (asyncio.shield(each.task) if has_ended else each.attached.wait())

    def abandon(self, pod: PodRef) -> None:
        for each in self._copies.get(pod, {}).values():
            each.task.cancel()

    def close(self) -> None:
        for pod in self._copies:
            self.abandon(pod)

    async def _copy(
        self, source: PodRef, pod: PodRef, container: str, attached: asyncio.Event, has_ended: bool
    ) -> None:
        try:
            async with self._slots if has_ended else nullcontext():
                if not await asyncio.to_thread(is_kept, pod, container):
                    await self._read_and_store(source, pod, container, attached)
        except ClusterError as error:
            logger.debug("the log of %s/%s cannot be kept: %s", pod.name, container, error)
        except Exception:
            logger.exception("the log of %s/%s cannot be kept", pod.name, container)
        finally:
            attached.set()
            del self._copies[pod][container]
            if not self._copies[pod]:
                del self._copies[pod]

    async def _read_and_store(
        self, source: PodRef, pod: PodRef, container: str, attached: asyncio.Event
    ) -> None:
        with closing(Spool()) as spool:
            try:
                async for chunk in self._cluster.follow_log(source, container):
                    attached.set()
                    spool.write(chunk)
            except ClusterError:
                if not attached.is_set():
                    raise
            await asyncio.to_thread(spool.keep, pod, container)
