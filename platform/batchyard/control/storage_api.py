"""The cluster's storage objects, read at first hand. The pods of a gang share their questions."""

import asyncio
import math
import time
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from batchyard.cluster.interface import Cluster, ClusterError, Kind, Object
from batchyard.cluster.kinds import KINDS
from batchyard.control.pacing import Pacer

_TRY_SECONDS = 10.0
_ACCESS_SECONDS = 30.0


@dataclass
class _Question:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    asked_at: float = -math.inf
    answer: Object | None = None


class StorageApi:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._pacer = Pacer(16)
        self._questions: WeakValueDictionary[str, _Question] = WeakValueDictionary()
        self._access: dict[Kind, tuple[float, bool]] = {}

    async def can_list(self, kind: Kind) -> bool:
        """If not, the scheduler does not see such objects either."""
        until, allowed = self._access.get(kind, (-math.inf, False))
        if until < time.monotonic():
            try:
                allowed = await self.get(f"{KINDS[kind].path}?limit=1") is not None
            except ClusterError as error:
                if error.status != 403:
                    raise
                allowed = False
            self._access[kind] = time.monotonic() + _ACCESS_SECONDS, allowed
        return allowed

    async def get(self, path: str) -> Object | None:
        """None if it is not there. An answer is shared, and is never older than this call."""
        since, question = time.monotonic(), self._questions.setdefault(path, _Question())
        async with question.lock:
            if question.asked_at < since:
                asked_at = time.monotonic()
                try:
                    ask = partial(self._cluster.request, "GET", path)
                    question.answer = await self._pacer.persist(ask, _TRY_SECONDS)
                except ClusterError as error:
                    if error.status != 404:
                        raise
                    question.answer = None
                question.asked_at = asked_at
            return question.answer

    async def all_of(self, kind: Kind) -> dict[str, Object]:
        listing = await self.get(KINDS[kind].path) or {}
        return {each["metadata"]["name"]: each for each in listing.get("items") or ()}

    async def change(self, path: str, seen: Object, annotations: dict[str, str], **spec: Object) -> bool:
        """False if the object is no longer as it was seen."""
        metadata = {"resourceVersion": seen["metadata"]["resourceVersion"], "annotations": annotations}
        patch = {"metadata": metadata, "spec": spec}
        write = partial(self._cluster.request, "PATCH", path, patch, "application/merge-patch+json")
        try:
            await self._pacer.persist(
                write, _TRY_SECONDS, lambda each: each.is_transient and each.status != 409
            )
        except ClusterError as error:
            if error.status not in (404, 409):
                raise
            return False
        return True
