"""A pod waits until its claims can be used, and goes where their volumes are."""

from collections.abc import Iterable, Iterator

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.cluster_objects import ClusterObjects
from batchyard_scheduler.model.job import Job, Task
from batchyard_scheduler.model.node_table import Mask
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.storage import VolumeClaim
from batchyard_scheduler.plugins.volumes.claims import class_of, knows_claims, knows_storage, own_uses
from batchyard_scheduler.plugins.volumes.objections import Objection, count_first, passing
from batchyard_scheduler.plugins.volumes.reach import in_zone, within


class BoundVolumes(BuiltIn):
    name = "bound-volumes"
    needs_state = True

    def pre_enqueue(self, session: Session, job: Job) -> Reason | None:
        """Keeps the job waiting for its claims, unless the gang can start without the tasks that use them."""
        if (
            not any(task.shape.volumes for task in job.tasks)
            or (pod_set := session.next_pod_set(job)) is None
        ):
            return None
        allocation, first, possible = session.snapshot.allocation_of(job.id), None, 0
        for task in filter(allocation.vacant, job.tasks):
            if (reason := _why_wait(session.snapshot.cluster_objects, job, task)) is None:
                possible += allocation.vacant(task)
            elif pod_set.by_task.get(task.name):
                return reason
            first = first or reason
        return first if possible < pod_set.total else None

    def pre_filter(self, cycle_state: CycleState) -> Reason | None:
        cluster_objects = cycle_state.session.snapshot.cluster_objects
        if not (cycle_state.shape.volumes and knows_claims(cluster_objects)):
            return None
        cycle_state.helped_by |= Change.SURROUNDINGS
        cycle_state.state[self.name] = list(_objections(cycle_state))
        return _why_wait(cluster_objects, cycle_state.job, cycle_state.task)

    def filter(self, cycle_state: CycleState) -> Mask | None:
        return passing(cycle_state.state[self.name]) if self.name in cycle_state.state else None

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        return count_first(cycle_state.state[self.name], refused)


def _objections(cycle_state: CycleState) -> Iterator[Objection]:
    for use in own_uses(cycle_state):
        if volume := cycle_state.session.snapshot.cluster_objects.volumes.get(use.claim.volume):
            if volume.affinity is not None:
                yield (
                    within(cycle_state.nodes, volume.affinity),
                    f"are out of reach of the volume of {use.label}",
                )
            if volume.zones:
                yield in_zone(cycle_state.nodes, volume), f"are outside the zone of {use.label}"


def _why_wait(cluster_objects: ClusterObjects, job: Job, task: Task) -> Reason | None:
    for volume in task.shape.volumes if knows_claims(cluster_objects) else ():
        claim = cluster_objects.claims.get(f"{job.namespace}/{volume.claim}")
        if claim is None and volume.claim and volume.template is None:
            message = f"there is no PersistentVolumeClaim {volume.claim} in namespace {job.namespace}"
            return Reason("ClaimMissing", message, Change.SURROUNDINGS)
        if claim and (trouble := claim.trouble or _why_no_volume(cluster_objects, claim)):
            message = f"PersistentVolumeClaim {volume.claim} {trouble}"
            return Reason("ClaimNotReady", message, Change.SURROUNDINGS)
    return None


def _why_no_volume(cluster_objects: ClusterObjects, claim: VolumeClaim) -> str:
    if not knows_storage(cluster_objects):
        return ""
    if claim.is_bound:
        is_there = claim.volume in cluster_objects.volumes
        return "" if is_there else f"is bound to the volume {claim.volume}, which does not exist"
    if class_of(cluster_objects, claim).waits_for_pod and not claim.volume:
        return ""
    name = claim.request.storage_class
    is_unknown = name and name not in cluster_objects.storage_classes
    return "is not bound to a volume yet" + (f", and there is no StorageClass {name}" if is_unknown else "")
