"""Volumes that pods cannot share: a ReadWriteOncePod claim anywhere, and an inline disk on one node."""

from collections.abc import Iterable, Iterator

import numpy as np

from batchyard_scheduler.framework.cycle_state import Attempt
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

    def pre_filter(self, attempt: Attempt) -> None:
        if not (attempt.shape.volumes and knows_claims(attempt.session.snapshot.surroundings)):
            return
        claims = [use.name for use in own_uses(attempt) if use.name and use.claim.request.is_for_one_pod]
        disks = [each.disk for each in attempt.shape.volumes if each.disk]
        if claims or disks:
            attempt.state[self.name] = _Rivals(attempt, claims, disks)
            attempt.helped_by |= Change.NEIGHBOURS
            attempt.one_pod_per_pass = True

    def filter(self, attempt: Attempt) -> Mask | None:
        return passing(attempt.state[self.name].objections()) if self.name in attempt.state else None

    def explain(self, attempt: Attempt, refused: Mask) -> Iterable[tuple[int, str]]:
        return count_first(attempt.state[self.name].objections(), refused)


class _Rivals:
    def __init__(self, attempt: Attempt, claims: list[str], disks: list[Disk]) -> None:
        self._nodes = attempt.nodes
        self._census = attempt.session.snapshot.census
        self._users = dict.fromkeys(claims, 0)
        self._clashes = {disk: np.zeros(len(self._nodes), dtype=np.int64) for disk in disks}
        attempt.follow(self._census.tagged(*map(claim_tag, claims), *map(disk_tag, disks)), self._count)

    def objections(self) -> Iterator[Objection]:
        for name, users in self._users.items():
            if users:
                phrase = f"are of no use while another pod has the ReadWriteOncePod claim {name}"
                yield ~self._nodes.everywhere(), phrase
        for disk, clashes in self._clashes.items():
            yield clashes == 0, f"have another pod that uses the disk {disk.name}"

    def _count(self, pod: Pod, sign: int) -> None:
        traits, column = self._census.traits_of(pod), self._nodes.columns.get(pod.node)
        for volume in traits.volumes:
            if (name := f"{traits.namespace}/{volume.claim}") in self._users:
                self._users[name] += sign
            if volume.disk and column is not None:
                for disk, clashes in self._clashes.items():
                    clashes[column] += sign * disk.clashes_with(volume.disk)
