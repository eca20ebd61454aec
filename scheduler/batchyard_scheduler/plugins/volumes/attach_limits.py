"""A CSI driver can attach only so many volumes to a node."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.model.cluster_objects import ClusterObjects
from batchyard_scheduler.model.disks import Attachment, driver_of
from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.node_table import Amounts, Mask, NodeTable
from batchyard_scheduler.model.pod_info import PodInfo
from batchyard_scheduler.model.reason import Change
from batchyard_scheduler.model.storage import VolumeClaim
from batchyard_scheduler.model.volumes import HAS_TEMPLATE, claim_tag, driver_tag
from batchyard_scheduler.plugins.volumes.claims import class_of, knows_storage, uses
from batchyard_scheduler.plugins.volumes.objections import Objection, count_first, passing

_UNLIMITED = 2**62


class VolumeLimits(BuiltIn):
    name = "volume-limits"
    needs_state = True

    def pre_filter(self, cycle_state: CycleState) -> None:
        cluster_objects = cycle_state.session.snapshot.cluster_objects
        if not (cycle_state.shape.volumes and knows_storage(cluster_objects)):
            return
        limits, own = (
            _limits(cluster_objects, cycle_state.nodes),
            _attachments(cluster_objects, cycle_state.pod_info),
        )
        if drivers := sorted(limits.keys() & {each.driver for each in own}):
            cycle_state.state[self.name] = [_Tally(cycle_state, driver, limits[driver]) for driver in drivers]
            cycle_state.helped_by |= Change.NEIGHBOURS

    def filter(self, cycle_state: CycleState) -> Mask | None:
        return passing(self._objections(cycle_state)) if self.name in cycle_state.state else None

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        return count_first(self._objections(cycle_state), refused)

    def _objections(self, cycle_state: CycleState) -> Iterator[Objection]:
        return (tally.objection() for tally in cycle_state.state[self.name])


class _Tally:
    """One driver's volumes on each node. A volume that several pods there use counts once."""

    def __init__(self, cycle_state: CycleState, driver: str, limits: Amounts) -> None:
        self._snapshot = snapshot = cycle_state.session.snapshot
        self._driver = driver
        self._room = limits.copy()
        self._users: Counter[tuple[int, str]] = Counter()  # by column and handle
        own = self._handles(cycle_state.pod_info)
        self._ephemeral = own.count("")
        self._lacking = {handle: cycle_state.nodes.everywhere() for handle in own if handle}
        cycle_state.one_pod_per_pass |= self._ephemeral > 0
        claims = _claims_by_driver(snapshot.cluster_objects).get(driver, ())
        cycle_state.follow(snapshot.pod_index.tagged(HAS_TEMPLATE, driver_tag(driver), *claims), self._count)

    def objection(self) -> Objection:
        new = sum(self._lacking.values(), np.full(len(self._room), self._ephemeral))
        return new <= self._room.clip(0), f"have no room to attach more volumes of {self._driver}"

    def _count(self, pod: Pod, sign: int) -> None:
        if (column := self._snapshot.nodes.columns.get(pod.node)) is None:
            return
        for handle in self._handles(self._snapshot.pod_index.pod_info_of(pod)):
            before = self._users[column, handle]
            self._users[column, handle] = after = before + sign
            if not (handle and before and after):
                self._room[column] -= sign
            if handle in self._lacking:
                self._lacking[handle][column] = not after

    def _handles(self, pod_info: PodInfo) -> list[str]:
        attachments = _attachments(self._snapshot.cluster_objects, pod_info)
        return [handle for driver, handle in attachments if driver == self._driver]


def _attachments(cluster_objects: ClusterObjects, pod_info: PodInfo) -> list[Attachment]:
    """Returns the pod's attachments. An ephemeral volume has no handle, since each pod gets its own."""
    claimed = uses(cluster_objects, pod_info.namespace, pod_info.volumes)
    found = [_attachment(cluster_objects, use.name, use.claim) for use in claimed]
    return [each for each in (*found, *(volume.attachment for volume in pod_info.volumes)) if each]


def _attachment(cluster_objects: ClusterObjects, name: str, claim: VolumeClaim) -> Attachment | None:
    if volume := cluster_objects.volumes.get(claim.volume):
        return volume.attachment
    provisioner = class_of(cluster_objects, claim).provisioner
    return Attachment(driver_of(provisioner), name and f"claim {name}") if provisioner else None


def _limits(cluster_objects: ClusterObjects, nodes: NodeTable) -> dict[str, Amounts]:
    def compute() -> dict[str, Amounts]:
        limits: dict[str, Amounts] = {}
        for name in cluster_objects.attach_limits.keys() & nodes.columns.keys():
            for driver, count in cluster_objects.attach_limits[name].counts.items():
                if driver not in limits:
                    limits[driver] = np.full(len(nodes), _UNLIMITED)
                limits[driver][nodes.columns[name]] = count
        return limits

    return cluster_objects.memo("attach_limits", ("limits", nodes), compute)


def _claims_by_driver(cluster_objects: ClusterObjects) -> dict[str, list[Hashable]]:
    """Returns the `PodIndex` tags of each driver's claims."""

    def compute() -> dict[str, list[Hashable]]:
        tags: dict[str, list[Hashable]] = {}
        for name, claim in cluster_objects.claims.items():
            if attachment := _attachment(cluster_objects, name, claim):
                tags.setdefault(attachment.driver, []).append(claim_tag(name))
        return tags

    # Each of these objects is replaced when its table changes.
    editions = [cluster_objects.memo(table, "edition", object) for table in ("volumes", "storage_classes")]
    return cluster_objects.memo("claims", ("by driver", *editions), compute)
