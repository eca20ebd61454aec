"""What is watched in a cluster."""

from collections.abc import Callable
from typing import Any, NamedTuple

from batchyard_scheduler.model.numa import NumaLayout
from batchyard_scheduler.model.readings import Readings
from batchyard_scheduler.model.volumes import AttachLimits, StorageClass, Volume, VolumeClaim


class Watched(NamedTuple):
    path: str
    is_optional: bool = True  # scheduling goes on without it, if the cluster lacks it or forbids it
    table: str = ""  # of the scheduler's `Surroundings`
    read: Callable[[dict[str, Any]], object] | None = None  # gives the table's entry


_STORAGE = "/apis/storage.k8s.io/v1"

KINDS = {
    "nodes": Watched("/api/v1/nodes", False, "readings", Readings.from_manifest),
    "pods": Watched("/api/v1/pods", False),
    "poddisruptionbudgets": Watched("/apis/policy/v1/poddisruptionbudgets"),
    # A volume that cannot be mounted, for a missing Secret say, shows nowhere in its pod's status.
    "events": Watched("/api/v1/events?fieldSelector=reason%3DFailedMount"),
    "namespaces": Watched(
        "/api/v1/namespaces", True, "namespaces", lambda item: item["metadata"].get("labels")
    ),
    "persistentvolumeclaims": Watched(
        "/api/v1/persistentvolumeclaims", True, "claims", VolumeClaim.from_manifest
    ),
    "persistentvolumes": Watched("/api/v1/persistentvolumes", True, "volumes", Volume.from_manifest),
    "storageclasses": Watched(
        f"{_STORAGE}/storageclasses", True, "storage_classes", StorageClass.from_manifest
    ),
    "csinodes": Watched(f"{_STORAGE}/csinodes", True, "attach_limits", AttachLimits.from_manifest),
    "noderesourcetopologies": Watched(
        "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies", True, "numa", NumaLayout.from_manifest
    ),
}
