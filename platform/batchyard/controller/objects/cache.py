"""The objects of the served kinds, as the watches report them."""

import asyncio
import logging
import math
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from batchyard.cluster.interface import Cluster, ClusterError, Kind, Object
from batchyard.controller.informer.faults import cause_of
from batchyard.controller.objects.delay_queue import Key
from batchyard.controller.objects.interface import ObjectKind
from batchyard.controller.objects.records import version_of

logger = logging.getLogger(__name__)

PAUSE_POLL_SECONDS = 5.0


@dataclass(slots=True, eq=False)
class Entry:
    """One object, with what the controller remembers of it. All of that can be lost."""

    key: Key
    kind: ObjectKind
    object: Object
    version: str
    status: Object  # as last written, or as first seen
    is_left_alone: bool = False
    tries: int = 0  # of this version
    first_tried_at: float = math.inf
    target: str = ""
    diagnosis: str = ""
    written_at: float = -math.inf
    is_writing: bool = False
    is_status_unsure: bool = False  # a write that failed may still have taken effect
    write_failures: int = 0
    events: set[str] = field(default_factory=set)  # the names of those that have been recorded


class Edited(NamedTuple):
    """The object is new, or has changed in a way that counts."""

    entry: Entry


class Deleted(NamedTuple):
    """The object has left the cache. That is a deletion only if its kind is synced."""

    entry: Entry


class Listed(NamedTuple):
    """`entries` has all the kind's objects now or, if it is not available, none."""

    kind: ObjectKind
    is_available: bool


class _Lost(NamedTuple):
    resource: str


class _Seen(NamedTuple):
    resource: str
    object: Object
    is_deleted: bool


class ObjectCache:
    def __init__(self, kinds: Sequence[ObjectKind], wake: threading.Event) -> None:
        self.kinds = {kind.resource: kind for kind in kinds}
        self.entries: dict[Key, Entry] = {}
        self.pauses: dict[str, str] = {}  # each resource's latest answer from `why_paused`
        self._wake = wake
        self._events: deque[_Lost | _Seen | Listed] = deque()
        self._unconfirmed: dict[str, set[Key]] = {resource: set() for resource in self.kinds}
        self._synced: set[str] = set()

    def is_synced(self, kind: ObjectKind) -> bool:
        """Until it is, nothing is done for the kind, and an object's absence means nothing."""
        return kind.resource in self._synced

    def is_current(self, entry: Entry) -> bool:
        return self.entries.get(entry.key) is entry and self.is_synced(entry.kind)

    def of_kind(self, kind: ObjectKind) -> list[Entry]:
        return [each for each in self.entries.values() if each.kind is kind]

    def sync(self) -> Iterator[Edited | Deleted | Listed]:
        for _ in range(len(self._events)):
            match event := self._events.popleft():
                case _Seen(resource, item, is_deleted):
                    yield from self._put(self.kinds[resource], item, is_deleted)
                case _Lost(resource):
                    self._synced.discard(resource)
                    self._unconfirmed[resource] = {each.key for each in self.of_kind(self.kinds[resource])}
                case Listed(kind, is_available):
                    while self._unconfirmed[kind.resource]:
                        yield Deleted(self.entries.pop(self._unconfirmed[kind.resource].pop()))
                    if is_available:
                        self._synced.add(kind.resource)
                    yield event

    def _put(self, kind: ObjectKind, item: Object, is_deleted: bool) -> Iterator[Edited | Deleted]:
        metadata = item["metadata"]
        key = Key(metadata.get("namespace", ""), metadata["uid"])
        self._unconfirmed[kind.resource].discard(key)
        entry, version = self.entries.get(key), version_of(kind, item)
        if is_deleted or "deletionTimestamp" in metadata:
            if entry:
                yield Deleted(self.entries.pop(key))
        elif entry is None:
            entry = self.entries[key] = Entry(key, kind, item, version, item.get("status") or {})
            yield Edited(entry)
        else:
            entry.object = item
            if entry.is_left_alone:
                entry.status = item.get("status") or {}
            if entry.version != version or entry.is_left_alone:
                entry.version, entry.tries, entry.first_tried_at = version, 0, math.inf
                yield Edited(entry)

    # The rest runs on the I/O thread.

    async def watch(self, cluster: Cluster) -> None:
        switches = dict.fromkeys(kind.why_paused for kind in self.kinds.values())
        groups = ([each for each in self.kinds.values() if each.why_paused == switch] for switch in switches)
        await asyncio.gather(*(self._watch_unless_paused(cluster, each) for each in groups))

    async def _watch_unless_paused(self, cluster: Cluster, kinds: list[ObjectKind]) -> None:
        def start() -> "asyncio.Future[list[None]]":
            return asyncio.gather(*(cluster.watch_kind(kind.resource, self) for kind in kinds))

        if (why_paused := kinds[0].why_paused) is None:
            await start()
            return
        watches, before = None, None
        try:
            while True:
                try:
                    cause = await why_paused(cluster)
                except ClusterError as error:
                    cause = before if error.is_transient and before is not None else str(error)
                except Exception as error:  # it would end the watches for good
                    cause = cause_of(error)
                if cause and cause != before:
                    logger.warning("objects such as %s are not served: %s", kinds[0].resource, cause)
                    await _stop(watches)
                    for kind in kinds:
                        self.watch_lost(kind.resource, cause)
                        self.synced(kind.resource, is_available=False)
                elif not cause and cause != before:
                    watches = start()
                self.pauses |= {kind.resource: cause for kind in kinds}
                before = cause
                await asyncio.sleep(PAUSE_POLL_SECONDS)
        finally:
            await _stop(watches)

    def watch_lost(self, kind: Kind, cause: str) -> None:
        self._post(_Lost(kind))

    def identify(self, cluster: str) -> None:
        """Only the watch of pods calls this."""

    def see(self, kind: Kind, item: Object, deleted: bool = False) -> None:
        item["metadata"].pop("managedFields", None)
        self._post(_Seen(kind, item, deleted))

    def synced(self, kind: Kind, is_available: bool = True) -> None:
        self._post(Listed(self.kinds[kind], is_available))

    def _post(self, event: _Lost | _Seen | Listed) -> None:
        self._events.append(event)
        self._wake.set()


async def _stop(watches: "asyncio.Future[list[None]] | None") -> None:
    if watches:
        watches.cancel()
        await asyncio.gather(watches, return_exceptions=True)
