"""The thread that serves custom resources while this process leads."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager

from django.db import Error as DatabaseError
from django.db import connection

from batchyard.cluster.back_end import back_end
from batchyard.cluster.interface import Cluster, ClusterError, Object
from batchyard.cluster.throttle import Retrier
from batchyard.controller.objects import records
from batchyard.controller.objects.admission import Admitter, needs_try
from batchyard.controller.objects.cache import Deleted, Edited, Listed, ObjectCache
from batchyard.controller.objects.delay_queue import DelayQueue, Key
from batchyard.controller.objects.interface import ObjectKind
from batchyard.controller.objects.removal import Remover
from batchyard.controller.objects.reporting import Reporter
from batchyard.controller.periodic import sync_period
from batchyard.controller.reconciler.requeue import is_isolated_fault
from batchyard.core.io_loop import IoLoop
from batchyard.custom_resources.changes import reason_changed
from batchyard.custom_resources.models import CustomObject
from batchyard.leadership.lease import Deposed, Term

logger = logging.getLogger(__name__)

# The thread shares the interpreter, and on SQLite the one write lock, with the control thread. So it works
# in short turns, and between them waits for a tick to end, though not for so long that it would starve.
_TURN_SECONDS, _YIELD_SECONDS = 0.02, 0.04
_REQUEUE_SECONDS = 30.0


class ObjectController:
    def __init__(self, term: Term, cluster: Cluster, loop: IoLoop, kinds: Sequence[ObjectKind]) -> None:
        self._term, self._cluster, self._loop = term, cluster, loop
        self._wake, self._stopping, self._control_is_idle = (threading.Event() for _ in range(3))
        self._control_is_idle.set()
        self._retrier = Retrier(cluster.throttle, 1)
        self._cache = ObjectCache(kinds if back_end().has_api_server else (), self._wake)
        self._reporter = Reporter(term, self._cache, cluster, loop, self._wake)
        self._admitter = Admitter(term, self._cache, self._get, self._reporter.add)
        self._remover = Remover(term, self._cache, self._get)
        self._listings: dict[str, Listed] = {}  # that have yet to be compared with the records
        self._poll_at = 0.0
        self._has_started = False
        self._thread = threading.Thread(target=self._run, name="objects", daemon=True)

    def serve(self, cluster_id: str) -> None:
        """Call it once the cluster is known to be this database's."""
        self._admitter.cluster_id = self._remover.cluster_id = cluster_id
        if not self._has_started:
            records.set_unserved_apart_from(self._term, self._cache.kinds)
            self._has_started = True
            if self._cache.kinds:
                self._thread.start()

    def why_paused(self, resource: str) -> str | None:
        """None until the kind has first been asked. Any thread may call it."""
        return self._cache.pauses.get(resource)

    @contextmanager
    def yielding(self) -> Iterator[None]:
        """For the control thread, around its own work."""
        self._control_is_idle.clear()
        try:
            yield
        finally:
            self._control_is_idle.set()

    def close(self) -> None:
        self._stopping.set()
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        watch = self._loop.submit(self._cache.watch(self._cluster))
        reason_changed.connect(self._reporter.note_reason)
        while not self._stopping.is_set():
            self._wake.clear()
            self._control_is_idle.wait(_YIELD_SECONDS)
            try:
                self._take_turn()
            except Deposed:
                break
            except Exception as error:
                if isinstance(error, DatabaseError):
                    logger.warning("custom resources wait for the database: %s", error)
                else:
                    logger.exception("the controller of custom resources failed, and goes on")
                connection.close()
                self._stopping.wait(sync_period())
            self._wake.wait(max(0, self._next_at() - time.monotonic()))
        reason_changed.disconnect(self._reporter.note_reason)
        watch.cancel()
        self._reporter.close()
        connection.close()

    def _next_at(self) -> float:
        reports = self._reporter.queue.next_at() if self._reporter.has_room else math.inf
        return min(self._poll_at, reports, self._admitter.queue.next_at(), self._remover.queue.next_at())

    def _take_turn(self) -> None:
        self._take_events()
        for resource, listing in list(self._listings.items()):
            self._compare(listing)
            del self._listings[resource]
        self._reporter.collect()
        if (now := time.monotonic()) >= self._poll_at:
            self._admitter.retry_if_policy_changed()
            self._poll_at = now if self._reporter.find_changes() else now + sync_period() / 2
        if self._reporter.has_room:
            self._reporter.report_some()
        end = time.monotonic() + _TURN_SECONDS
        while self._work_on(self._remover.queue, self._remover.remove) | self._work_on(
            self._admitter.queue, self._admitter.admit
        ):
            if time.monotonic() >= end:
                break

    def _take_events(self) -> None:
        for event in self._cache.sync():
            match event:
                case Edited(entry) if self._cache.is_synced(entry.kind):
                    self._admitter.queue.add(entry.key, time.monotonic())
                case Deleted(entry):
                    self._reporter.forget(entry)
                    self._remover.add(entry.kind, entry.key)
                case Listed(kind):
                    self._listings[kind.resource] = event

    def _compare(self, listing: Listed) -> None:
        """Finds what happened while the kind was not watched."""
        kind = listing.kind
        records.set_served(self._term, kind, listing.is_available)
        if not self._cache.is_synced(kind):
            return
        rows = CustomObject.objects.filter(resource=kind.resource).defer("applied", "message", "warnings")
        stored, now = {Key(each.namespace, each.uid): each for each in rows}, time.monotonic()
        for key in stored.keys() - self._cache.entries.keys():
            self._remover.add(kind, key)
        for entry in sorted(
            self._cache.of_kind(kind), key=lambda each: each.object["metadata"]["creationTimestamp"]
        ):
            if entry.key not in stored or needs_try(entry, stored[entry.key]):
                self._admitter.queue.add(entry.key, now)
            else:
                self._reporter.add(entry)

    def _work_on(self, queue: DelayQueue, work: Callable[[Key], None]) -> bool:
        """Takes one object, and returns whether any was due. A failure never loses it."""
        if (key := queue.pop(time.monotonic())) is None:
            return False
        try:
            work(key)
        except Exception as error:
            is_its_own = is_isolated_fault(error)
            queue.add(key, time.monotonic() + (_REQUEUE_SECONDS if is_its_own else sync_period()))
            if not is_its_own:
                raise
            logger.exception("the object with the uid %s failed, and is requeued", key.uid)
        return True

    def _get(self, path: str) -> Object:
        call = self._loop.submit(self._retrier.retry(lambda: self._cluster.request("GET", path), 0))
        while not wait([call], 0.1).done:
            if self._stopping.is_set():
                call.cancel()
                raise ClusterError(0, "the scheduler is stopping")
        return call.result()
