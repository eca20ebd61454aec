"""Runs the watches, and reads each object on the I/O thread."""

import threading
from concurrent.futures import Future
from contextlib import suppress

from batchyard.cluster.interface import Cluster, Kind, Object
from batchyard.controller.informer.cache import InformerCache
from batchyard.controller.informer.events import EventQueue, Faulty, Identified, ObjectSeen, Synced, WatchLost
from batchyard.controller.informer.faults import cause_of
from batchyard.controller.work_queue import WorkQueue
from batchyard.core.io_loop import IoLoop
from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.model.resources import LARGEST_AMOUNT, Resources, format_resources


class Informer:
    """Keeps a scheduler's cache in step with the cluster, and queues the jobs whose pods change."""

    def __init__(
        self, cluster: Cluster, loop: IoLoop, installation: str, cache: Cache, wake: threading.Event
    ) -> None:
        self.cluster, self.loop, self.installation = cluster, loop, installation
        self.work, cache.installation = WorkQueue(), installation
        self.events = EventQueue(wake)
        self.cache = InformerCache(installation, cache, self.work)
        self._watches: list[Future[None]] = [loop.submit(cluster.watch(self))]

    def watch_kind(self, kind: Kind) -> None:
        """Starts the watch of a kind that is watched only on demand."""
        self._watches.append(self.loop.submit(self.cluster.watch_kind(kind, self)))

    def sync(self) -> None:
        """Applies the queued events to the cache."""
        self.cache.apply(self.events.drain())

    def close(self) -> None:
        for watch in self._watches:
            watch.cancel()

    # The cluster's `Observer`, called on the I/O thread.

    def watch_lost(self, kind: Kind, cause: str) -> None:
        self.events.post(WatchLost(kind, cause))

    def identify(self, cluster: str) -> None:
        self.events.post(Identified(cluster))

    def synced(self, kind: Kind, is_available: bool = True) -> None:
        self.events.post(Synced(kind, is_available))

    def see(self, kind: Kind, item: Object, deleted: bool = False) -> None:
        """Catches every failure to read: it would end the watch, and the next listing would repeat it."""
        store, metadata = self.cache.stores[kind], item["metadata"]
        key, error = (metadata.get("namespace", ""), metadata.get("name", "")), None
        try:
            value = store.read(item, deleted)
            seen, cause = ObjectSeen(kind, key, value), "" if value is None else _capped(store.size_of(value))
        except Exception as failure:
            seen, cause, error = None, cause_of(failure), failure
            with suppress(Exception):
                seen = ObjectSeen(kind, key, store.fallback(item, deleted, cause))
        if cause and not deleted:
            self.events.post(Faulty(kind, key, cause, error, seen))
        elif seen:
            self.events.post(seen, store.is_urgent(seen.value))


def _capped(size: Resources) -> str:
    if LARGEST_AMOUNT not in size.values():
        return ""
    cut = format_resources({name: amount for name, amount in size.items() if amount == LARGEST_AMOUNT})
    return "; ".join(
        f"its {name} counts as {amount}, the most that is counted" for name, amount in cut.items()
    )
