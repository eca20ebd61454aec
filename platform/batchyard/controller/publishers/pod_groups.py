"""Marks Volcano's PodGroups Inqueue, as its scheduler would. Until then their operators make no pods."""

import logging
import math
from concurrent.futures import Future
from contextlib import suppress

from django.conf import settings

from batchyard.cluster.interface import Cluster, ClusterError
from batchyard.cluster.kinds import VOLCANO_GROUPS
from batchyard.cluster.throttle import Retrier
from batchyard.controller.adoption.pod_grouper import Address, PodGrouper
from batchyard.core.io_loop import IoLoop

logger = logging.getLogger(__name__)


class Enqueuer:
    def __init__(self, cluster: Cluster, loop: IoLoop, grouper: PodGrouper) -> None:
        self._cluster = cluster
        self._loop = loop
        self._directory = grouper
        self._retrier = Retrier(self._cluster.throttle, 4)
        self._asked: dict[tuple[Address, str], Future[None]] = {}

    def enqueue(self) -> None:
        """While Volcano's name is not ours, its groups are its own scheduler's to admit."""
        if "volcano" not in settings.SCHEDULER_NAMES or not self._directory.is_available(VOLCANO_GROUPS):
            return
        wanted = set(self._directory.not_enqueued.items())
        for key in self._asked.keys() - wanted:
            self._asked.pop(key).cancel()
        for key in [key for key, each in self._asked.items() if each.done() and each.exception()]:
            error = self._asked.pop(key).exception()
            logger.error("PodGroup %s/%s cannot be marked Inqueue", *key[0][1:], exc_info=error)
        for key in wanted - self._asked.keys():
            self._asked[key] = self._loop.submit(self._mark(key[0]))

    def close(self) -> None:
        for each in self._asked.values():
            each.cancel()

    async def _mark(self, address: Address) -> None:
        _, namespace, name = address
        path = f"/apis/{VOLCANO_GROUPS.rpartition('/')[0]}/namespaces/{namespace}/podgroups/{name}"
        patch, kind = {"status": {"phase": "Inqueue"}}, "application/merge-patch+json"

        async def write() -> None:
            try:
                await self._cluster.request("PATCH", f"{path}/status", patch, kind)
            except ClusterError as error:
                if error.status != 404:
                    raise
                await self._cluster.request("PATCH", path, patch, kind)  # the CRD has no /status

        def worth_retrying(error: ClusterError) -> bool:
            if error.status != 404:
                logger.warning("PodGroup %s/%s cannot be marked Inqueue: %s", namespace, name, error)
            return error.status != 404

        with suppress(ClusterError):
            await self._retrier.retry(write, math.inf, worth_retrying)
