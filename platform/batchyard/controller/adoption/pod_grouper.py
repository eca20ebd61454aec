"""The cluster's workloads, and which of them a pod belongs to."""

from collections.abc import Callable
from typing import NamedTuple, cast

from batchyard.cluster import kinds
from batchyard.cluster.interface import Kind, Object
from batchyard.cluster.observed import ObservedPod
from batchyard.controller.adoption import owners, pod_groups
from batchyard.controller.adoption.external_pods import ExternalPod, Owner, controller_of, storable
from batchyard.controller.adoption.labels import read_labels
from batchyard.controller.adoption.workloads import Workload
from batchyard.core.errors import Invalid
from batchyard.jobs.spec import WorkloadReference
from batchyard.manifests.field import Field
from batchyard_scheduler.model.reason import Reason

_READERS: dict[Kind, Callable[[Field], Workload]] = {
    kinds.VOLCANO_GROUPS: pod_groups.read_volcano_group,
    kinds.KAI_GROUPS: pod_groups.read_kai_group,
    kinds.COSCHEDULING_GROUPS: pod_groups.read_coscheduling_group,
    kinds.JOBS: owners.read_job,
    kinds.JOB_SETS: owners.read_job_set,
    kinds.RAY_CLUSTERS: owners.read_ray_cluster,
    **dict.fromkeys(kinds.KUBEFLOW_JOBS, owners.read_kubeflow_job),
}
_LONGEST_CHAIN = 4  # owners can be made to own each other

Address = tuple[Kind, str, str]  # with a namespace and a name


class Source(NamedTuple):
    """What one job's pods have in common."""

    kind: str  # as people know it
    namespace: str
    name: str
    uid: str
    watched_as: Kind = ""  # if there is a workload to read

    def as_reference(self) -> WorkloadReference:
        return cast(WorkloadReference, self._asdict())

    @property
    def address(self) -> Address:
        return self.watched_as, self.namespace, self.name


def source_for(owner: Owner | None, namespace: str) -> Source | None:
    """None for a kind of owner that is not read."""
    if owner is None or (kind := f"{owner.api_version}/{owner.kind.lower()}s") not in _READERS:
        return None
    return Source(owner.kind, namespace, owner.name, owner.uid, kind)


def read_workload(kind: Kind, item: Object) -> Workload:
    item = storable(item)
    try:
        workload = _READERS[kind](Field(item))
        workload = workload._replace(labels=workload.labels.before(read_labels(Field(item)["metadata"])))
    except Invalid as error:
        workload = Workload(problem=str(error))
    if kind == kinds.VOLCANO_GROUPS:
        workload = workload._replace(status=pod_groups.read_volcano_status(item.get("status") or {}))
    return workload._replace(uid=item["metadata"]["uid"], owner=controller_of(item))


class PodGrouper:
    """A kind is watched from when it is first asked about, so a cluster without such pods pays nothing."""

    def __init__(self, watch: Callable[[Kind], None]) -> None:
        self.not_enqueued: dict[Address, str] = {}  # with their uids
        self._watch = watch
        self._is_available: dict[Kind, bool | None] = {}  # None until the first listing
        self._workloads: dict[Address, Workload] = {}

    def see(self, address: Address, workload: Workload | None) -> bool:
        """Returns whether the workload has changed."""
        before = self._workloads.pop(address, None)
        self.not_enqueued.pop(address, None)
        if workload:
            self._workloads[address] = workload
            if workload.status and workload.status.phase == "Pending":
                self.not_enqueued[address] = workload.uid
        # Its status follows its pods, and says nothing of how they are to be placed.
        return (before and before._replace(status=None)) != (workload and workload._replace(status=None))

    def synced(self, kind: Kind, is_available: bool) -> None:
        self._is_available[kind] = is_available

    def is_available(self, kind: Kind) -> bool | None:
        if kind not in self._is_available:
            self._is_available[kind] = None
            self._watch(kind)
        return self._is_available[kind]

    def workload_of(self, source: Source) -> Workload | None:
        found = self._workloads.get(source.address)
        return found if found and found.uid == source.uid else None

    def group_owned_by(self, namespace: str, name: str, uid: str) -> Source | None:
        """The PodGroup of a Volcano Job. Early releases named it without the uid."""
        for each in (f"{name}-{uid}", name):
            found = self._workloads.get((kinds.VOLCANO_GROUPS, namespace, each))
            if found and found.owner and found.owner.uid == uid:
                return Source("PodGroup", namespace, each, found.uid, kinds.VOLCANO_GROUPS)
        return None

    def source_of(self, pod: ObservedPod, external: ExternalPod, read: list[Address]) -> Source | Reason:
        """Returns the pod's group, or why it has none. Adds the workloads consulted to `read`."""
        namespace = pod.ref.namespace
        for kind, name in external.groups:
            read.append(address := (kind, namespace, name))
            if self.is_available(kind) is None:
                return _unread(kind)
            if found := self._workloads.get(address):
                return Source("PodGroup", namespace, name, found.uid, kind)
            if self.is_available(kind):
                return Reason("PodGroupMissing", f"there is no PodGroup {name} ({kind.partition('/')[0]})")
        if application := external.spark_application:
            return Source("Spark", namespace, application, application)
        alone = Source("Pod", namespace, pod.ref.name, pod.uid)
        return self._top_owner(alone, external.owner, read)

    def _top_owner(self, source: Source, owner: Owner | None, read: list[Address]) -> Source | Reason:
        for _ in range(_LONGEST_CHAIN):
            if (above := source_for(owner, source.namespace)) is None:
                break
            source, kind = above, above.watched_as
            read.append(source.address)
            if self.is_available(kind) is None:
                return _unread(kind)
            workload = self.workload_of(source)
            if workload is None and self.is_available(kind):
                return Reason(
                    "OwnerMissing", f"its owner, {source.kind} {source.name}, is not in the cluster"
                )
            owner = workload.owner if workload else None
        return source


def _unread(kind: Kind) -> Reason:
    return Reason("GroupUnknown", f"the cluster's {kind} have not been listed yet")
