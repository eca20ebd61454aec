"""The controller's writes to the cluster: statuses, events and deletions. They run on the I/O thread."""

import asyncio
import logging
import time
from datetime import datetime
from typing import Any, NamedTuple

from batchyard.cluster.interface import Cluster, ClusterError, Object
from batchyard.cluster.labels import SCHEDULER_NAME
from batchyard.cluster.throttle import Retrier
from batchyard.controller.objects.interface import ObjectKind
from batchyard.controller.objects.status import timestamp

logger = logging.getLogger(__name__)

WRITES_PER_SECOND = 100
_LONGEST_EVENT = 1024


class WarningEvent(NamedTuple):
    name: str  # the same for the same warning, so that a new leader does not record it again
    reason: str
    message: str


class Update(NamedTuple):
    kind: ObjectKind
    object: Object
    status: Object | None
    events: list[WarningEvent]
    deletes: bool
    at: datetime


class Writer:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._retrier = Retrier(cluster.throttle, 4)
        self._next_at = 0.0

    async def write(self, update: Update) -> None:
        """Each write names the uid, so that none reaches a later object of the same name."""
        path, uid = update.kind.path_of(update.object), update.object["metadata"]["uid"]
        if update.status is not None:
            patch = [
                {"op": "test", "path": "/metadata/uid", "value": uid},
                {"op": "add", "path": "/status", "value": update.status},
            ]
            await self._call("PATCH", f"{path}/status", patch, "application/json-patch+json")
        for event in update.events:
            await self._record(update, event)
        if update.deletes:
            await self._call("DELETE", path, {"preconditions": {"uid": uid}})

    async def _record(self, update: Update, event: WarningEvent) -> None:
        metadata = update.object["metadata"]
        body = {
            "metadata": {"name": event.name},
            "involvedObject": {
                "apiVersion": update.kind.resource.rpartition("/")[0],
                "kind": update.kind.name,
                **{key: metadata[key] for key in ("namespace", "name", "uid") if key in metadata},
            },
            "type": "Warning",
            "reason": event.reason,
            "message": event.message[:_LONGEST_EVENT],
            "source": {"component": SCHEDULER_NAME},
            "count": 1,
            **dict.fromkeys(("firstTimestamp", "lastTimestamp"), timestamp(update.at)),
        }
        try:
            await self._call(
                "POST", f"/api/v1/namespaces/{metadata.get('namespace', 'default')}/events", body
            )
        except ClusterError as error:
            if error.status == 409:
                return
            if error.is_transient:
                raise
            logger.warning("an event about %s cannot be recorded: %s", metadata["name"], error)

    async def _call(self, method: str, path: str, body: Any, content_type: str = "application/json") -> None:
        now = time.monotonic()
        at = max(now, self._next_at)
        self._next_at = at + 1 / WRITES_PER_SECOND
        await asyncio.sleep(at - now)
        await self._retrier.retry(lambda: self._cluster.request(method, path, body, content_type), 0)
