"""The volumes of one storage class that no claim has yet, as arrays."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from batchyard_scheduler.model.cluster_objects import ClusterObjects
from batchyard_scheduler.model.node_table import Mask, NodeTable
from batchyard_scheduler.model.selectors import Term
from batchyard_scheduler.model.storage import ClaimRequest
from batchyard_scheduler.plugins.volumes.reach import within

Ranks = NDArray[np.intp]


class FreeVolumes:
    """A volume is known by its rank, smallest first. The rank after the last stands for none."""

    def __init__(self, cluster_objects: ClusterObjects, nodes: NodeTable, storage_class: str) -> None:
        offered = sorted(
            (volume.size, name)
            for name, volume in cluster_objects.volumes.items()
            if volume.is_available and volume.storage_class == storage_class
        )
        self._volumes = [cluster_objects.volumes[name] for _, name in offered]
        self._nodes = len(nodes)
        self._suiting: dict[ClaimRequest, Mask] = {}
        # Volumes with the same affinity form a group. A link joins a group to a node that it reaches.
        groups: dict[tuple[Term, ...] | None, int] = {}
        members = [groups.setdefault(each.affinity, len(groups)) for each in self._volumes]
        reached = [np.flatnonzero(within(nodes, affinity)) for affinity in groups]
        self._group_of = np.array(members, dtype=np.intp)
        self._link_groups = np.repeat(np.arange(len(groups)), [len(each) for each in reached])
        self._link_columns = np.concatenate([np.empty(0, dtype=np.intp), *reached])

    @classmethod
    def of(cls, cluster_objects: ClusterObjects, nodes: NodeTable, storage_class: str) -> "FreeVolumes":
        key = "free volumes", nodes, storage_class
        return cluster_objects.memo("volumes", key, lambda: cls(cluster_objects, nodes, storage_class))

    def __len__(self) -> int:
        return len(self._volumes)

    def suiting(self, request: ClaimRequest) -> Mask:
        if request not in self._suiting:
            offers = [each.is_on_offer_to(request) for each in self._volumes]
            self._suiting[request] = np.array(offers, dtype=np.bool_)
        return self._suiting[request]

    def best_on(self, column: int, allowed: Mask) -> int:
        is_near = np.isin(self._group_of, self._link_groups[self._link_columns == column])
        return int(np.flatnonzero(allowed & is_near).min(initial=len(self)))

    def best(self, allowed: Mask, earlier: Sequence[Ranks]) -> Ranks:
        """For each node, the first allowed volume that the pod's earlier claims have not taken there."""
        best, ranks = np.full(self._nodes, len(self)), np.flatnonzero(allowed)
        for _ in range(len(earlier) + 1):  # this many volumes of each group are enough
            firsts = np.full(len(self), len(self))
            np.minimum.at(firsts, self._group_of[ranks], ranks)
            offers = firsts[self._link_groups]
            for taken in earlier:
                offers[offers == taken[self._link_columns]] = len(self)
            np.minimum.at(best, self._link_columns, offers)
            ranks = ranks[ranks != firsts[self._group_of[ranks]]]
        return best
