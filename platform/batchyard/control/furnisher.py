"""Makes and removes jobs' companion objects, on the I/O thread."""

import asyncio
import logging
import math
import time
from functools import partial
from uuid import UUID

from django.conf import settings

from batchyard.cluster.interface import Cluster, ClusterError, Object
from batchyard.control import companions
from batchyard.control.inbox import Cleared, Inbox
from batchyard.control.pacing import Pacer, keep_trying
from batchyard.jobs.state import Companions

logger = logging.getLogger(__name__)

_CLAIMS_TRUSTED_SECONDS = 1.0


class Furnisher:
    def __init__(self, cluster: Cluster, pacer: Pacer, inbox: Inbox) -> None:
        self._cluster = cluster
        self._pacer = pacer
        self._inbox = inbox
        self._latest: dict[UUID, tuple[str, asyncio.Task[ClusterError | None], float]] = {}

    async def furnish(self, job: UUID, digest: str, objects: list[Object]) -> ClusterError | None:
        """All the pods of a gang wait for one piece of work."""
        known, task, good_until = self._latest.get(job, ("", None, 0.0))
        is_old = time.monotonic() > good_until
        if task is None or known != digest or (task.done() and (task.result() or is_old)):
            task = asyncio.create_task(self._ensure(objects, after=task))
            # No pod starts without its claims, so one that somebody has deleted must be made again.
            has_claims = any(each["kind"] == "PersistentVolumeClaim" for each in objects)
            seconds = _CLAIMS_TRUSTED_SECONDS if has_claims else math.inf
            self._latest[job] = digest, task, time.monotonic() + seconds
        return await asyncio.shield(task)

    async def clear(self, job: UUID, objects: list[Object], left: Companions) -> None:
        if latest := self._latest.pop(job, None):
            await latest[1]
        for each in objects:
            await self._pacer.persist(partial(companions.remove, self._cluster, each), math.inf, keep_trying)
        self._inbox.post(Cleared(job, left), urgent=False)

    def close(self) -> None:
        for _, task, _ in self._latest.values():
            task.cancel()

    async def _ensure(
        self, objects: list[Object], after: asyncio.Task[ClusterError | None] | None
    ) -> ClusterError | None:
        if after:
            await after
        try:
            for each in objects:
                await self._pacer.persist(
                    partial(companions.ensure, self._cluster, each), settings.BIND_TIMEOUT_SECONDS
                )
        except ClusterError as error:
            return error
        except Exception as error:  # the task is kept, and would raise it again at every later try
            logger.exception("a job's companion objects cannot be made")
            return ClusterError(0, f"its companion objects cannot be made: {error!r}")
        return None
