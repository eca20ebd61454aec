"""What the cluster holds now, and what the binder has reported, until the reconciler has stored it."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping
from typing import Any
from uuid import UUID

from batchyard.cluster.interface import ClusterError, Kind, PodRef
from batchyard.cluster.kinds import KINDS
from batchyard.cluster.observed import ObservedPod
from batchyard.controller.informer.events import (
    AuxiliaryDeleted,
    Event,
    Faulty,
    Identified,
    Key,
    ObjectSeen,
    OperationResult,
    Synced,
    WatchLost,
    name_of,
)
from batchyard.controller.informer.faults import ObjectFaults, cause_of
from batchyard.controller.informer.pod_context import NamespaceStore, PriorityClassStore
from batchyard.controller.informer.pods import PodStore, StartEventStore
from batchyard.controller.informer.relist import Relist
from batchyard.controller.informer.stores import (
    BudgetStore,
    NodeStore,
    Store,
    TableStore,
    WorkloadSeen,
    WorkloadStore,
)
from batchyard.controller.work_queue import WorkQueue
from batchyard.jobs.state import Auxiliary
from batchyard_scheduler.cache.live import Cache

OperationResults = Mapping[PodRef, ClusterError | None]


class InformerCache:
    def __init__(self, installation: str, cache: Cache, work: WorkQueue) -> None:
        self.cluster_id = ""
        self.auxiliary_left: dict[UUID, Auxiliary] = {}  # after the binder's deletions
        self.for_adopter: deque[ObservedPod | WorkloadSeen | Synced] = deque()
        self.faults = ObjectFaults()
        self.pods = PodStore(installation, cache, work, self.for_adopter.append)
        self.namespaces = NamespaceStore(cache, KINDS["namespaces"])
        self.priority_classes = PriorityClassStore()
        self._work = work
        self._relist = Relist[Key]()
        self._results: dict[UUID, dict[PodRef, ClusterError | None]] = {}
        # A kind is named here only if it needs more than a table or the adopter.
        special: dict[Kind, Store[Any]] = {
            "nodes": NodeStore(cache, KINDS["nodes"]),
            "pods": self.pods,
            "namespaces": self.namespaces,
            "priorityclasses": self.priority_classes,
            "poddisruptionbudgets": BudgetStore(cache),
            "events": StartEventStore(self.pods, self._relist),
        }
        self.stores = {kind: special.get(kind) or self._default_store(kind, cache) for kind in KINDS}
        self._unsynced = {
            kind: "the cluster has not been listed yet"
            for kind, store in self.stores.items()
            if store.blocks_scheduling
        }

    @property
    def problem(self) -> str:
        """Why the cache is incomplete. Until it is complete, an object's absence means nothing."""
        return next(iter(self._unsynced.values()), "")

    def results_for(self, job: UUID) -> OperationResults:
        return self._results.get(job, {})

    def apply(self, events: Iterable[Event]) -> None:
        for event in events:
            self._apply(event)
        for store in self.stores.values():
            store.flush()

    def stored(self, job: UUID, strays: Collection[PodRef]) -> None:
        """Drops what was kept for the job's next reconciliation, now that it is in the database."""
        self._results.pop(job, None)
        self.auxiliary_left.pop(job, None)
        self.pods.stored(job, strays)

    def _default_store(self, kind: Kind, cache: Cache) -> Store[Any]:
        if KINDS[kind].is_on_demand:
            return WorkloadStore(kind, self.for_adopter.append)
        return TableStore(cache, KINDS[kind])

    def _apply(self, event: Event) -> None:
        match event:
            case ObjectSeen():
                if self.faults.causes:
                    self.faults.clear(event.kind, name_of(event.key))
                self._put(event)
            case Faulty(kind, key, cause, error, instead):
                self.faults.note(kind, name_of(key), cause, error)
                if instead:
                    self._put(instead)
            case WatchLost(kind, cause):
                self._begin_relist(kind, cause)
            case Synced(kind, is_available):
                self._finish_relist(kind, is_available)
            case Identified(cluster):
                self.cluster_id = cluster
            case AuxiliaryDeleted(job, left):
                self.auxiliary_left[job] = left
                self._work.add(job)
            case OperationResult(job, pod, error):
                self._results.setdefault(job, {})[pod] = error
                self._work.add(job)

    def _put(self, seen: ObjectSeen) -> None:
        kind, key, value = seen
        self._relist.confirm(kind, key)
        try:
            self.stores[kind].put(key, value)
        except Exception as error:
            self.faults.note(kind, name_of(key), cause_of(error), error)

    def _begin_relist(self, kind: Kind, cause: str) -> None:
        if self.stores[kind].blocks_scheduling:
            self._unsynced[kind] = cause
        self.faults.watch_lost(kind)
        self._relist.begin(kind, self.stores[kind].known())

    def _finish_relist(self, kind: Kind, is_available: bool) -> None:
        self._unsynced.pop(kind, None)
        self.faults.synced(kind)
        for key in self._relist.finish(kind):
            self.stores[kind].put(key, None)
        self.stores[kind].synced(is_available)
