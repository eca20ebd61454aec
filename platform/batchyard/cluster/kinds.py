"""The kinds that are watched. A row with a `table` and a `read` is all that the informer needs."""

from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote

from batchyard.cluster import start_events
from batchyard_scheduler.model import dra
from batchyard_scheduler.model.numa import NumaLayout
from batchyard_scheduler.model.readings import Readings
from batchyard_scheduler.model.volumes import AttachLimits, StorageClass, Volume, VolumeClaim


class Watched(NamedTuple):
    path: str
    is_optional: bool = True  # scheduling goes on without it, if the cluster lacks it or forbids it
    table: str = ""  # of the scheduler's `ClusterObjects`
    read: Callable[[dict[str, Any]], object] | None = None  # gives the table's entry
    is_on_demand: bool = False  # watched once a pod refers to one, and never waited for


CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
DRA = "/apis/resource.k8s.io/v1"
_STORAGE = "/apis/storage.k8s.io/v1"

VOLCANO_GROUPS = "scheduling.volcano.sh/v1beta1/podgroups"
# These are served in place of Volcano's controller, which holds the lease while it runs.
VOLCANO_KINDS = {
    "Job": "batch.volcano.sh/v1alpha1/jobs",
    "CronJob": "batch.volcano.sh/v1alpha1/cronjobs",
    "JobFlow": "flow.volcano.sh/v1alpha1/jobflows",
    "JobTemplate": "flow.volcano.sh/v1alpha1/jobtemplates",
    "Queue": "scheduling.volcano.sh/v1beta1/queues",
    "Command": "bus.volcano.sh/v1alpha1/commands",
}
VOLCANO_LEASE = "vc-controller-manager"
KAI_GROUPS = "scheduling.run.ai/v2alpha2/podgroups"
COSCHEDULING_GROUPS = "scheduling.x-k8s.io/v1alpha1/podgroups"
KUBEFLOW_JOBS = (
    *(f"kubeflow.org/v1/{each}jobs" for each in ("pytorch", "tf", "xgboost", "paddle", "jax", "mx", "mpi")),
    "kubeflow.org/v2beta1/mpijobs",
)
JOBS = "batch/v1/jobs"
JOB_SETS = "jobset.x-k8s.io/v1alpha2/jobsets"
RAY_CLUSTERS = "ray.io/v1/rayclusters"
_WORKLOADS = (VOLCANO_GROUPS, KAI_GROUPS, COSCHEDULING_GROUPS, JOBS, JOB_SETS, RAY_CLUSTERS, *KUBEFLOW_JOBS)

KINDS = {
    "nodes": Watched("/api/v1/nodes", False, "readings", Readings.from_manifest),
    "pods": Watched("/api/v1/pods", False),
    "poddisruptionbudgets": Watched("/apis/policy/v1/poddisruptionbudgets"),
    "events": Watched(f"/api/v1/events?fieldSelector={quote(start_events.SELECTOR)}"),
    "namespaces": Watched(
        "/api/v1/namespaces", True, "namespaces", lambda item: item["metadata"].get("labels")
    ),
    "priorityclasses": Watched("/apis/scheduling.k8s.io/v1/priorityclasses"),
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
    **{
        plural: Watched(f"{DRA}/{plural}", True, *table)
        for kind, table in dra.TABLES.items()
        for plural in [kind.lower() + ("es" if kind.endswith("s") else "s")]
    },
    **{kind: Watched(f"/apis/{kind}", is_on_demand=True) for kind in _WORKLOADS},
}
ALWAYS_WATCHED = tuple(kind for kind, each in KINDS.items() if not each.is_on_demand)


def watched(kind: str) -> Watched:
    """A custom resource that the informer does not keep is named GROUP/VERSION/PLURAL, and needs no row."""
    return KINDS.get(kind) or Watched(f"/apis/{kind}")
