"""A CSI driver can attach only so many volumes to a node."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from batchyard_scheduler.framework.cycle_state import Attempt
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

    def pre_filter(self, attempt: Attempt) -> None:
        surroundings = attempt.session.snapshot.surroundings
        if not (attempt.shape.volumes and knows_storage(surroundings)):
            return
        limits, own = _limits(surroundings, attempt.nodes), _attachments(surroundings, attempt.traits)
        if drivers := sorted(limits.keys() & {each.driver for each in own}):
            attempt.state[self.name] = [_Tally(attempt, driver, limits[driver]) for driver in drivers]
            attempt.helped_by |= Change.NEIGHBOURS

    def filter(self, attempt: Attempt) -> Mask | None:
        return passing(self._objections(attempt)) if self.name in attempt.state else None

    def explain(self, attempt: Attempt, refused: Mask) -> Iterable[tuple[int, str]]:
        return count_first(self._objections(attempt), refused)

    def _objections(self, attempt: Attempt) -> Iterator[Objection]:
        return (tally.objection() for tally in attempt.state[self.name])


class _Tally:
    """One driver's volumes on each node. A volume that several pods there use counts once."""

    def __init__(self, attempt: Attempt, driver: str, limits: Amounts) -> None:
        self._snapshot = snapshot = attempt.session.snapshot
        self._driver = driver
        self._room = limits.copy()
        self._users: Counter[tuple[int, str]] = Counter()  # by column and handle
        own = self._handles(attempt.traits)
        self._ephemeral = own.count("")
        self._lacking = {handle: attempt.nodes.everywhere() for handle in own if handle}
        attempt.one_pod_per_pass |= self._ephemeral > 0
        claims = _claims_by_driver(snapshot.surroundings).get(driver, ())
        attempt.follow(snapshot.census.tagged(HAS_TEMPLATE, driver_tag(driver), *claims), self._count)

    def objection(self) -> Objection:
        new = sum(self._lacking.values(), np.full(len(self._room), self._ephemeral))
        return new <= self._room.clip(0), f"have no room to attach more volumes of {self._driver}"

    def _count(self, pod: Pod, sign: int) -> None:
        if (column := self._snapshot.nodes.columns.get(pod.node)) is None:
            return
        for handle in self._handles(self._snapshot.census.traits_of(pod)):
            before = self._users[column, handle]
            self._users[column, handle] = after = before + sign
            if not (handle and before and after):
                self._room[column] -= sign
            if handle in self._lacking:
                self._lacking[handle][column] = not after

    def _handles(self, traits: PodInfo) -> list[str]:
        attachments = _attachments(self._snapshot.surroundings, traits)
        return [handle for driver, handle in attachments if driver == self._driver]


def _attachments(surroundings: ClusterObjects, traits: PodInfo) -> list[Attachment]:
    """A task's ephemeral volume has no handle, as it is another for each pod."""
    claimed = uses(surroundings, traits.namespace, traits.volumes)
    found = [_attachment(surroundings, use.name, use.claim) for use in claimed]
    return [each for each in (*found, *(volume.attachment for volume in traits.volumes)) if each]


def _attachment(surroundings: ClusterObjects, name: str, claim: VolumeClaim) -> Attachment | None:
    if volume := surroundings.volumes.get(claim.volume):
        return volume.attachment
    provisioner = class_of(surroundings, claim).provisioner
    return Attachment(driver_of(provisioner), name and f"claim {name}") if provisioner else None


def _limits(surroundings: ClusterObjects, nodes: NodeTable) -> dict[str, Amounts]:
    def compute() -> dict[str, Amounts]:
        limits: dict[str, Amounts] = {}
        for name in surroundings.attach_limits.keys() & nodes.columns.keys():
            for driver, count in surroundings.attach_limits[name].counts.items():
                if driver not in limits:
                    limits[driver] = np.full(len(nodes), _UNLIMITED)
                limits[driver][nodes.columns[name]] = count
        return limits

    return surroundings.memo("attach_limits", ("limits", nodes), compute)


def _claims_by_driver(surroundings: ClusterObjects) -> dict[str, list[Hashable]]:
    """As tags."""

    def compute() -> dict[str, list[Hashable]]:
        tags: dict[str, list[Hashable]] = {}
        for name, claim in surroundings.claims.items():
            if attachment := _attachment(surroundings, name, claim):
                tags.setdefault(attachment.driver, []).append(claim_tag(name))
        return tags

    # Each of these objects is replaced when its table changes.
    editions = [surroundings.memo(table, "edition", object) for table in ("volumes", "storage_classes")]
    return surroundings.memo("claims", ("by driver", *editions), compute)
