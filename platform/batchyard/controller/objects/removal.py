"""Acts on deleted objects. Removing a CRD deletes its objects too, but that must stop and remove nothing."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from batchyard.cluster.interface import ClusterError, Object
from batchyard.cluster.kinds import CRDS
from batchyard.controller.objects import records
from batchyard.controller.objects.cache import ObjectCache
from batchyard.controller.objects.delay_queue import DelayQueue, Key
from batchyard.controller.objects.interface import ObjectKind
from batchyard.controller.periodic import sync_period
from batchyard.core.backoff import backoff
from batchyard.custom_resources.models import CustomObject
from batchyard.leadership.lease import Term

logger = logging.getLogger(__name__)

_LONGEST_DELAY = 30.0


@dataclass(slots=True)
class _Deletion:
    kind: ObjectKind
    noticed_at: float
    tries: int = 0


class _Definition(NamedTuple):
    asked_at: float
    created_at: datetime | None  # None if the CRD has gone or is going


class Remover:
    def __init__(self, term: Term, cache: ObjectCache, get: Callable[[str], Object]) -> None:
        self.queue = DelayQueue()
        self.cluster_id = ""
        self._term, self._cache, self._get = term, cache, get
        self._deletions: dict[Key, _Deletion] = {}
        self._definitions: dict[str, _Definition] = {}

    def add(self, kind: ObjectKind, key: Key) -> None:
        self._deletions[key] = _Deletion(kind, now := time.monotonic())
        self.queue.add(key, now)

    def remove(self, key: Key) -> None:
        if (deletion := self._deletions.get(key)) is None:
            return
        # The next listing finds whatever is dropped here.
        is_due = self._cache.is_synced(deletion.kind) and key not in self._cache.entries
        record = CustomObject.objects.filter(uid=key.uid).first() if is_due else None
        try:
            is_done = record is None or self._remove(deletion, record)
        except ClusterError as error:
            logger.warning("the deletion of %s waits, since its CRD cannot be read: %s", record, error)
            is_done = False
        if is_done:
            del self._deletions[key]
        else:
            self.queue.add(key, time.monotonic() + backoff(deletion.tries, sync_period(), _LONGEST_DELAY))
            deletion.tries += 1

    def _remove(self, deletion: _Deletion, record: CustomObject) -> bool:
        kind = deletion.kind
        if not record.target:
            return records.remove(self._term, kind, record.uid, with_target=False)
        if not kind.handler.runs_once and self._has_successor(kind, record):
            return False
        defined_at = self._definition(deletion, record).created_at
        is_meant = (
            record.cluster == self.cluster_id and defined_at is not None and defined_at <= record.created_at
        )
        return records.remove(self._term, kind, record.uid, with_target=is_meant)

    def _has_successor(self, kind: ObjectKind, record: CustomObject) -> bool:
        """A new object of the same name takes the target over, once it is accepted."""
        return any(
            (each.key.namespace, each.object["metadata"]["name"]) == (record.namespace, record.name)
            for each in self._cache.of_kind(kind)
        )

    def _definition(self, deletion: _Deletion, record: CustomObject) -> _Definition:
        """A CRD is marked as deleted before its objects are, so any answer since the deletion will do."""
        known = self._definitions.get(record.resource)
        if known is None or known.asked_at < deletion.noticed_at:
            known = _Definition(time.monotonic(), None)
            try:
                metadata = self._get(f"{CRDS}/{record.qualified_plural}")["metadata"]
                if "deletionTimestamp" not in metadata:
                    known = known._replace(created_at=datetime.fromisoformat(metadata["creationTimestamp"]))
            except ClusterError as error:
                if error.status != 404:
                    raise
            self._definitions[record.resource] = known
        return known
