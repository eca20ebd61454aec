"""The stores for what a new pod refers to: its namespace, which owns it, and its priority class."""

from collections.abc import Iterable

from batchyard.cluster.interface import Object
from batchyard.cluster.kinds import Watched
from batchyard.controller.informer.events import Key, name_of
from batchyard.controller.informer.stores import Store, TableStore
from batchyard_scheduler.cache.live import Cache


class NamespaceStore(Store[tuple[str, object]]):
    """A value is the uid, which is empty once the deletion has begun, and the labels for the scheduler."""

    def __init__(self, cache: Cache, watched: Watched) -> None:
        self.uids: dict[str, str] = {}
        self._labels = TableStore(cache, watched)
        self._is_listed = False

    def has_gone(self, name: str) -> bool:
        """Whether the cluster has removed all that was in the namespace, or is about to."""
        return self._is_listed and not self.uids.get(name)

    def read(self, item: Object, deleted: bool) -> tuple[str, object] | None:
        uid = "" if "deletionTimestamp" in item["metadata"] else item["metadata"]["uid"]
        return None if deleted else (uid, self._labels.read(item, deleted))

    def known(self) -> Iterable[Key]:
        return (("", name) for name in self.uids)

    def put(self, key: Key, value: tuple[str, object] | None) -> None:
        self._labels.put(key, value[1] if value else None)
        if value:
            self.uids[name_of(key)] = value[0]
        else:
            self.uids.pop(name_of(key), None)

    def synced(self, is_available: bool) -> None:
        self._is_listed = is_available
        self._labels.synced(is_available)


class PriorityClassStore(Store[int]):
    """The values of Kubernetes' own priority classes."""

    def __init__(self) -> None:
        self.values: dict[str, int] = {}

    def read(self, item: Object, deleted: bool) -> int | None:
        return None if deleted else int(item["value"])

    def is_urgent(self, value: int | None) -> bool:
        return False

    def known(self) -> Iterable[Key]:
        return (("", name) for name in self.values)

    def put(self, key: Key, value: int | None) -> None:
        if value is None:
            self.values.pop(name_of(key), None)
        else:
            self.values[name_of(key)] = value
