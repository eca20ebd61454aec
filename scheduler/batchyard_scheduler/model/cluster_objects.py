from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar, cast

from batchyard_scheduler.model.dra import ClaimSpec, DeviceClass, ResourceClaim, Slice
from batchyard_scheduler.model.numa import NumaLayout
from batchyard_scheduler.model.readings import Readings
from batchyard_scheduler.model.volumes import AttachLimits, StorageClass, Volume, VolumeClaim

T = TypeVar("T")

_MEMO_ENTRIES = 1024


@dataclass
class ClusterObjects:
    """The cluster's other objects that bear on placement: a table for each kind, by name.

    A claim's name is `namespace/name`. A cycle never changes them, so all snapshots share one.
    """

    namespaces: dict[str, Mapping[str, str]] = field(default_factory=dict)  # each namespace's labels
    claims: dict[str, VolumeClaim] = field(default_factory=dict)
    volumes: dict[str, Volume] = field(default_factory=dict)
    storage_classes: dict[str, StorageClass] = field(default_factory=dict)
    attach_limits: dict[str, AttachLimits] = field(default_factory=dict)
    numa: dict[str, NumaLayout] = field(default_factory=dict)
    readings: dict[str, Readings] = field(default_factory=dict)
    listed: dict[str, bool] = field(default_factory=dict)  # the tables that were listed in full
    # By user: the nodes on which their jobs keep failing.
    avoided: dict[str, tuple[str, ...]] = field(default_factory=dict, metadata={"sparse": True})
    idle_jobs: dict[str, bool] = field(default_factory=dict, metadata={"sparse": True})  # by id
    device_classes: dict[str, DeviceClass] = field(default_factory=dict, metadata={"sparse": True})
    slices: dict[str, Slice] = field(default_factory=dict, metadata={"sparse": True})
    resource_claims: dict[str, ResourceClaim] = field(default_factory=dict, metadata={"sparse": True})
    claim_templates: dict[str, ClaimSpec] = field(default_factory=dict, metadata={"sparse": True})

    def __post_init__(self) -> None:
        self._memo: dict[str, dict[Hashable, Any]] = {}

    def copy(self) -> "ClusterObjects":
        return ClusterObjects(**{each.name: dict(getattr(self, each.name)) for each in fields(self)})

    def put(self, table: str, name: str, value: object) -> bool:
        """Sets an entry, or removes it if `value` is None. Returns whether the table changed."""
        entries = getattr(self, table)
        if entries.get(name) == value:
            return False
        if value is None:
            del entries[name]
        else:
            entries[name] = value
        self._memo.pop(table, None)
        return True

    def memo(self, table: str, key: Hashable, compute: Callable[[], T]) -> T:
        """Caches `compute()` until the table changes.

        If it also depends on nodes, put the `NodeTable` in `key`.
        """
        known = self._memo.setdefault(table, {})
        if key not in known:
            if len(known) >= _MEMO_ENTRIES:
                known.clear()
            known[key] = compute()
        return cast(T, known[key])

    def drop_memos(self) -> None:
        self._memo.clear()

    def labels_of(self, namespace: str) -> Mapping[str, str]:
        return self.namespaces.get(namespace) or {"kubernetes.io/metadata.name": namespace}
