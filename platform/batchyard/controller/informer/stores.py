"""A store holds all that is particular to one watched kind: how it is read, and where it is kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

from batchyard.cluster.interface import Kind, Object
from batchyard.cluster.kinds import Watched
from batchyard.controller.adoption.pod_grouper import Address, read_workload
from batchyard.controller.adoption.workloads import Workload
from batchyard.controller.informer.events import Key, Synced, name_of
from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.model.disruption import DisruptionBudget
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.resources import Resources

V = TypeVar("V")


class Store(ABC, Generic[V]):
    """A value of None means that the object is absent."""

    blocks_scheduling = True  # while its watch is down

    # These run on the I/O thread, so they must not touch what the store holds.

    @abstractmethod
    def read(self, item: Object, deleted: bool) -> V | None: ...

    def fallback(self, item: Object, deleted: bool, cause: str) -> V | None:
        """What an object counts as if `read` fails on it."""
        return None

    def size_of(self, value: V) -> Resources:
        """The amounts in the value, so that any that were capped can be reported."""
        return {}

    def is_urgent(self, value: V | None) -> bool:
        """Whether the change should start a cycle at once."""
        return True

    # These run on the control thread.

    @abstractmethod
    def known(self) -> Iterable[Key]:
        """The objects that a new listing must confirm."""

    @abstractmethod
    def put(self, key: Key, value: V | None) -> None: ...

    def synced(self, is_available: bool) -> None:
        """Called when a listing is complete, and what it lacked has been removed."""

    def flush(self) -> None:
        """Called after each batch of events."""


class TableStore(Store[object]):
    """For a kind that fills one table of the scheduler's `ClusterObjects`."""

    def __init__(self, cache: Cache, watched: Watched) -> None:
        assert watched.read
        self._cache, self._table, self._read = cache, watched.table, watched.read

    def read(self, item: Object, deleted: bool) -> object:
        return None if deleted else self._read(item)

    def known(self) -> Iterable[Key]:
        return (name.rpartition("/")[::2] for name in getattr(self._cache.state.cluster_objects, self._table))

    def put(self, key: Key, value: object) -> None:
        self._cache.set_cluster_object(self._table, name_of(key), value)

    def synced(self, is_available: bool) -> None:
        self._cache.set_cluster_object("listed", self._table, is_available or None)


class NodeStore(Store[tuple[Node, object]]):
    """A value is the node and its utilisation readings, which have a table of their own."""

    def __init__(self, cache: Cache, watched: Watched) -> None:
        self._cache = cache
        self._readings = TableStore(cache, watched)
        self._keys: set[Key] = set()

    def read(self, item: Object, deleted: bool) -> tuple[Node, object] | None:
        return None if deleted else (Node.from_manifest(item), self._readings.read(item, deleted))

    def size_of(self, value: tuple[Node, object]) -> Resources:
        return value[0].allocatable

    def known(self) -> Iterable[Key]:
        return self._keys

    def put(self, key: Key, value: tuple[Node, object] | None) -> None:
        self._readings.put(key, value[1] if value else None)
        if value:
            self._keys.add(key)
            self._cache.set_node(value[0])
        else:
            self._keys.discard(key)
            self._cache.remove_node(name_of(key))

    def synced(self, is_available: bool) -> None:
        self._readings.synced(is_available)


class BudgetStore(Store[DisruptionBudget]):
    """A budget that cannot be read counts as absent. The API server still holds evictions to it."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._budgets: dict[Key, DisruptionBudget] = {}

    def read(self, item: Object, deleted: bool) -> DisruptionBudget | None:
        return None if deleted else DisruptionBudget.from_manifest(item)

    def known(self) -> Iterable[Key]:
        return self._budgets

    def put(self, key: Key, value: DisruptionBudget | None) -> None:
        if value is None:
            self._budgets.pop(key, None)
        else:
            self._budgets[key] = value

    def flush(self) -> None:
        self._cache.set_budgets(self._budgets.values())


class WorkloadSeen(NamedTuple):
    address: Address
    workload: Workload | None  # None if it is gone


class WorkloadStore(Store[Workload]):
    """Passes PodGroups and pods' owners on to the adopter."""

    blocks_scheduling = False

    def __init__(self, kind: Kind, forward: Callable[[WorkloadSeen | Synced], None]) -> None:
        self._kind = kind
        self._forward = forward
        self._keys: set[Key] = set()

    def read(self, item: Object, deleted: bool) -> Workload | None:
        return None if deleted else read_workload(self._kind, item)

    def fallback(self, item: Object, deleted: bool, cause: str) -> Workload | None:
        """A workload that cannot be read keeps its pods waiting."""
        return None if deleted else Workload(item["metadata"]["uid"], problem=cause)

    def is_urgent(self, value: Workload | None) -> bool:
        return False

    def known(self) -> Iterable[Key]:
        return self._keys

    def put(self, key: Key, value: Workload | None) -> None:
        (self._keys.discard if value is None else self._keys.add)(key)
        self._forward(WorkloadSeen((self._kind, *key), value))

    def synced(self, is_available: bool) -> None:
        self._forward(Synced(self._kind, is_available))
