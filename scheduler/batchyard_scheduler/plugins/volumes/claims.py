"""From a pod's volumes to the claims behind them."""

from collections.abc import Iterator
from typing import NamedTuple

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.model.cluster_objects import ClusterObjects
from batchyard_scheduler.model.storage import StorageClass, VolumeClaim, with_default_class
from batchyard_scheduler.model.volumes import PodVolume

_NO_CLASS = StorageClass()


class Use(NamedTuple):
    """A claim that a pod uses. A claim that is not created yet is represented by its template."""

    name: str  # `namespace/name`; empty for an ephemeral volume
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


def uses(cluster_objects: ClusterObjects, namespace: str, volumes: tuple[PodVolume, ...]) -> Iterator[Use]:
    """Yields the claims behind these volumes, and skips those that are missing."""
    classes = cluster_objects.storage_classes
    for volume in volumes:
        name = f"{namespace}/{volume.claim}" if volume.claim else ""
        claim = cluster_objects.claims.get(name)
        if claim is None and volume.template:
            claim = VolumeClaim(with_default_class(volume.template, classes))
        if claim:
            yield Use(name, volume, claim, class_of(cluster_objects, claim))


def own_uses(cycle_state: CycleState) -> list[Use]:
    return list(
        uses(
            cycle_state.session.snapshot.cluster_objects, cycle_state.job.namespace, cycle_state.shape.volumes
        )
    )


def class_of(cluster_objects: ClusterObjects, claim: VolumeClaim) -> StorageClass:
    return cluster_objects.storage_classes.get(claim.request.storage_class or "", _NO_CLASS)


def knows_claims(cluster_objects: ClusterObjects) -> bool:
    return "claims" in cluster_objects.listed


def knows_storage(cluster_objects: ClusterObjects) -> bool:
    return cluster_objects.listed.keys() >= {"claims", "volumes", "storage_classes"}
