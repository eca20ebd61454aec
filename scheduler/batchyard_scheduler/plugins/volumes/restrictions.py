"""Volumes that pods cannot share: a ReadWriteOncePod claim anywhere, and an inline disk on one node."""

from collections.abc import Iterable, Iterator

import numpy as np

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.model.disks import Disk
from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.node_table import Mask
from batchyard_scheduler.model.reason import Change
from batchyard_scheduler.model.volumes import claim_tag, disk_tag
from batchyard_scheduler.plugins.volumes.claims import knows_claims, own_uses
from batchyard_scheduler.plugins.volumes.objections import Objection, count_first, passing


class VolumeRestrictions(BuiltIn):
    name = "volume-restrictions"
    needs_state = True

    def pre_filter(self, cycle_state: CycleState) -> None:
        if not (cycle_state.shape.volumes and knows_claims(cycle_state.session.snapshot.cluster_objects)):
            return
        claims = [use.name for use in own_uses(cycle_state) if use.name and use.claim.request.is_for_one_pod]
        disks = [each.disk for each in cycle_state.shape.volumes if each.disk]
        if claims or disks:
            cycle_state.state[self.name] = _Conflicts(cycle_state, claims, disks)
            cycle_state.helped_by |= Change.NEIGHBOURS
            cycle_state.one_pod_per_pass = True

    def filter(self, cycle_state: CycleState) -> Mask | None:
        return passing(cycle_state.state[self.name].objections()) if self.name in cycle_state.state else None

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        return count_first(cycle_state.state[self.name].objections(), refused)


class _Conflicts:
    def __init__(self, cycle_state: CycleState, claims: list[str], disks: list[Disk]) -> None:
        self._nodes = cycle_state.nodes
        self._pod_index = cycle_state.session.snapshot.pod_index
        self._users = dict.fromkeys(claims, 0)
        self._clashes = {disk: np.zeros(len(self._nodes), dtype=np.int64) for disk in disks}
        cycle_state.follow(
            self._pod_index.tagged(*map(claim_tag, claims), *map(disk_tag, disks)), self._count
        )

    def objections(self) -> Iterator[Objection]:
        for name, users in self._users.items():
            if users:
                phrase = f"are of no use while another pod has the ReadWriteOncePod claim {name}"
                yield ~self._nodes.everywhere(), phrase
        for disk, clashes in self._clashes.items():
            yield clashes == 0, f"have another pod that uses the disk {disk.name}"

    def _count(self, pod: Pod, sign: int) -> None:
        pod_info, column = self._pod_index.pod_info_of(pod), self._nodes.columns.get(pod.node)
        for volume in pod_info.volumes:
            if (name := f"{pod_info.namespace}/{volume.claim}") in self._users:
                self._users[name] += sign
            if volume.disk and column is not None:
                for disk, clashes in self._clashes.items():
                    clashes[column] += sign * disk.clashes_with(volume.disk)
