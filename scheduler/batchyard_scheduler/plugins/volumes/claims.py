"""From a pod's volumes to the claims behind them."""

from collections.abc import Iterator
from typing import NamedTuple

from batchyard_scheduler.framework.cycle_state import Attempt
from batchyard_scheduler.model.cluster_objects import ClusterObjects
from batchyard_scheduler.model.storage import StorageClass, VolumeClaim, with_default_class
from batchyard_scheduler.model.volumes import PodVolume

_NO_CLASS = StorageClass()


class Use(NamedTuple):
    """A claim that a pod uses. One that is yet to be made is here as it will be."""

    name: str  # with its namespace; an ephemeral volume's has none yet
    volume: PodVolume
    claim: VolumeClaim
    storage_class: StorageClass

    @property
    def label(self) -> str:
        return f"claim {self.volume.claim}" if self.name else f"ephemeral volume {self.volume.ephemeral}"

    @property
    def awaits_node(self) -> bool:
        """Whether its volume is chosen to suit the pod's node."""
        return not self.claim.volume and (self.storage_class.waits_for_pod or not self.name)


def uses(surroundings: ClusterObjects, namespace: str, volumes: tuple[PodVolume, ...]) -> Iterator[Use]:
    """Without the claims that are missing."""
    classes = surroundings.storage_classes
    for volume in volumes:
        name = f"{namespace}/{volume.claim}" if volume.claim else ""
        claim = surroundings.claims.get(name)
        if claim is None and volume.template:
            claim = VolumeClaim(with_default_class(volume.template, classes))
        if claim:
            yield Use(name, volume, claim, class_of(surroundings, claim))


def own_uses(attempt: Attempt) -> list[Use]:
    return list(uses(attempt.session.snapshot.surroundings, attempt.job.namespace, attempt.shape.volumes))


def class_of(surroundings: ClusterObjects, claim: VolumeClaim) -> StorageClass:
    return surroundings.storage_classes.get(claim.request.storage_class or "", _NO_CLASS)


def knows_claims(surroundings: ClusterObjects) -> bool:
    return "claims" in surroundings.listed


def knows_storage(surroundings: ClusterObjects) -> bool:
    return surroundings.listed.keys() >= {"claims", "volumes", "storage_classes"}
