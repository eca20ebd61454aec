from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import replace
from typing import cast

from batchyard_scheduler.cache.calendar import Calendar
from batchyard_scheduler.cache.catalogue import Catalogue
from batchyard_scheduler.cache.classifier import Classifier
from batchyard_scheduler.cache.device_sizes import with_least_devices
from batchyard_scheduler.cache.running import RunningJobs
from batchyard_scheduler.cache.snapshot import Snapshot
from batchyard_scheduler.cache.uncounted import without_resources
from batchyard_scheduler.fairness.fleet import Fleet
from batchyard_scheduler.model.devices import GPU
from batchyard_scheduler.model.disruption import DisruptionBudget
from batchyard_scheduler.model.dra import ResourceClaim
from batchyard_scheduler.model.job import Job, Pod, SchedulingState
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.node_table import NodeTable
from batchyard_scheduler.model.queue import Queue, QueueTree
from batchyard_scheduler.model.reason import Change
from batchyard_scheduler.model.reservation import Reservation
from batchyard_scheduler.queueing.queue import SchedulingQueue


class Cache:
    """The scheduler's picture of the world, kept current one change at a time, by one thread.

    A cycle never changes it. A decision counts once its caller has stored it and passed the
    job's new pods to `set_job`, so a decision that could not be stored leaves no trace.
    """

    def __init__(self, waiting: SchedulingQueue, uncounted: frozenset[str] = frozenset()) -> None:
        self.waiting = waiting
        self.installation = ""  # tells the claims that this scheduler has allocated
        self._uncounted = uncounted
        self.broken_gangs: dict[str, Job] = {}  # some pods run, but too few, and nothing is on its way
        self.running = RunningJobs()
        self.calendar = Calendar()
        self.version = 0  # goes up with every change
        self.capacity_version = 0  # goes up when what an empty cluster could hold may have changed
        self._state = Snapshot()
        self.other_pods = self._state.pod_index.others
        self._classifier = Classifier()
        self.nodes: dict[str, Node] = {}  # as the cluster has them, without the devices that DRA offers
        self.share_sizes = Counter[int]()  # how many pods of the present jobs ask for each part of a GPU
        self._varying: set[str] = set()  # the jobs whose size depends on the cluster's objects
        self._are_sizes_outdated = False
        self._nodes_changed = False

    @property
    def state(self) -> Snapshot:
        """The current state, for reading only. A cycle works on a fork of it."""
        if self._nodes_changed:
            catalogue = Catalogue(self._state.cluster_objects, self.nodes)
            self._state.set_nodes(NodeTable(map(catalogue.with_devices, self.nodes.values())), catalogue)
            self._nodes_changed, self._are_sizes_outdated = False, True
        if self._are_sizes_outdated:
            self._are_sizes_outdated = False
            for job in [self._state.jobs[each] for each in sorted(self._varying)]:
                if with_least_devices(self._state, job) is not job:
                    self.set_job(job, list(self._state.allocation_of(job.id).pods.values()))
        return self._state

    def fleet(self) -> Fleet | None:
        return self._classifier.fleet(self.state, self.waiting.demand)

    def set_node(self, node: Node) -> None:
        if self.nodes.get(node.name) != node:
            self.nodes[node.name] = node
            self._nodes_changed = True
            self._note_capacity(Change.NODES)

    def remove_node(self, name: str) -> None:
        if self.nodes.pop(name, None):
            self._nodes_changed = True
            self._note_capacity(Change.NODES)

    def set_queues(self, queues: Iterable[Queue]) -> None:
        """Replaces all queues. Pass the oldest first, because age breaks ties."""
        if (given := tuple(queues)) != self._state.queues.given:
            self._state.set_queues(QueueTree(given))
            self._note_capacity(Change.QUEUES)

    def set_reservations(self, reservations: Iterable[Reservation]) -> None:
        """Replaces them all. Pass the oldest first, because those keep their room if not all can."""
        self.calendar.reservations = tuple(reservations)

    def update_rooms(self, now: float, afresh: Container[str] = ()) -> None:
        """`afresh` names the rooms that should move, if other nodes have become cheaper to clear."""
        state, calendar = self.state, self.calendar
        if (
            calendar.plan(state, now, afresh)
            if afresh
            else calendar.catch_up(state, self.capacity_version, now)
        ):
            self._note_capacity(Change.NODES)

    def set_budgets(self, budgets: Iterable[DisruptionBudget]) -> None:
        if (given := tuple(budgets)) != self._state.budgets:
            changed = _selections(given) ^ _selections(self._state.budgets)
            self._state.budgets = given
            self.waiting.notice(Change.FREED)
            if changed:
                self._recheck_budgets({budget.namespace for budget in changed})

    def with_budget(self, job: Job) -> Job:
        covering = (
            budget.name
            for budget in self._state.budgets
            if budget.namespace == job.namespace
            and any(budget.covers(job.namespace, task.labels) for task in job.tasks)
        )
        name = min(covering, default="")
        return job if name == job.budget else replace(job, budget=name)

    def set_cluster_object(self, table: str, name: str, value: object) -> None:
        """Sets an entry in one of the tables of `ClusterObjects`. None removes it."""
        before = getattr(self._state.cluster_objects, table).get(name)
        if not self._state.cluster_objects.put(table, name, value):
            return
        self.waiting.notice(Change.SURROUNDINGS)
        if table in ("slices", "device_classes"):
            self._nodes_changed = True
            self._note_capacity(Change.NODES)
        elif table == "claim_templates":
            self._are_sizes_outdated = True
        elif table == "resource_claims":
            claim = cast(ResourceClaim | None, value)
            self._are_sizes_outdated |= not (before and claim) and not (claim or before).is_private
            self._count_claim(name, claim)

    def _count_claim(self, name: str, claim: ResourceClaim | None) -> None:
        """Our own allocation is counted with its pods, and only lasts a moment longer than they do."""
        key = f"claim {name}"
        if not (claim and claim.devices):
            self.remove_other_pod(key)
        elif claim.allocated_by and claim.allocated_by == self.installation:
            uses = tuple(each._replace(capacity=(), shared_claim=name) for each in claim.devices)
            self.set_other_pod(Pod(key, "", {}, state=SchedulingState.TERMINATING, devices=uses))
        else:
            uses = tuple(each._replace(shared_claim=name) for each in claim.devices)
            self.set_other_pod(Pod(key, "", {}, devices=uses))

    def set_other_pod(self, pod: Pod) -> None:
        """Adds or updates a pod that belongs to no job of ours. A nominated one keeps its room free."""
        if (before := self.other_pods.get(pod.key)) != pod:
            self._replace(before, pod)
            if pod.occupies_later or (before and before.occupies_later):
                self._note_capacity(Change.NODES if before else Change(0))

    def remove_other_pod(self, key: str) -> None:
        if before := self.other_pods.get(key):
            self._replace(before, None)
            self.version += 1
            if before.occupies_later:
                self._note_capacity(Change.NODES)

    def set_job(self, job: Job, pods: Iterable[Pod] = ()) -> None:
        """Adds or updates a job, with all its running, terminating and nominated pods.

        A job's user must never change.
        """
        if self._uncounted:
            job = without_resources(job, self._uncounted)
        if self._state.budgets or job.budget:
            job = self.with_budget(job)
        if varies := any(task.shape.varies for task in job.tasks):
            job = with_least_devices(self._state, job)
        before = self._state.jobs.get(job.id)
        if before and before.queue != job.queue:
            self.remove_job(job.id)
            before = None
        elif before and before.is_unevictable != job.is_unevictable:
            self._set_pods(job.id, ())  # `QueueUsage` must subtract the pods as it added them
        self._state.jobs[job.id] = job
        (self._varying.add if varies else self._varying.discard)(job.id)
        if before is None:
            self._count_job(job, +1)
        elif before.tasks != job.tasks or before.gpu_models != job.gpu_models:
            self._count_job(job, +1)
            self._count_job(before, -1)
            self._state.pod_index.forget(job.id)
            for pod in self._state.allocation_of(job.id).pods.values():
                self._state.pod_index.note(pod, job)
        self._set_pods(job.id, pods)
        allocation = self._state.allocation_of(job.id)
        self.waiting.update(job, allocation)
        self.running.update(job, allocation)
        if (
            allocation.active
            and not (allocation.nominated or allocation.evicted)
            and allocation.spare(job) < 0
        ):
            self.broken_gangs[job.id] = job
        else:
            self.broken_gangs.pop(job.id, None)

    def remove_job(self, job_id: str) -> None:
        if job_id in self._state.jobs:
            self._set_pods(job_id, ())
            self._count_job(self._state.jobs[job_id], -1)
            self._varying.discard(job_id)
            self.running.update(self._state.jobs.pop(job_id), self._state.allocation_of(job_id))
            self._state.pod_index.forget(job_id)
            self.broken_gangs.pop(job_id, None)
            self.waiting.remove(job_id)

    def split_classes(self) -> None:
        """Splits the equivalence classes whose jobs some pod's anti-affinity could tell apart."""
        state = self._state
        if self.waiting.split_by_labels(state.pod_index.repelled_keys):
            for job in [
                job
                for equiv_class in self.waiting.equiv_classes.values()
                for job in equiv_class.jobs.values()
            ]:
                self.waiting.update(job, state.allocation_of(job.id))
            self.waiting.start_afresh()

    def _count_job(self, job: Job, sign: int) -> None:
        self._classifier.count_job(job, sign)
        for task in job.tasks:
            if task.shape.is_share:
                size = task.shape.device_request[GPU]
                self.share_sizes[size] += sign * max(1, task.replicas)
                if not self.share_sizes[size]:
                    del self.share_sizes[size]

    def _recheck_budgets(self, namespaces: set[str]) -> None:
        for job in [each for each in self._state.jobs.values() if each.namespace in namespaces]:
            if self.with_budget(job) is not job:
                self.set_job(job, list(self._state.allocation_of(job.id).pods.values()))

    def _set_pods(self, job_id: str, pods: Iterable[Pod]) -> None:
        self.version += 1
        self._classifier.note_pods(job_id)
        before = dict(self._state.allocation_of(job_id).pods)
        for pod in pods:
            self._replace(before.pop(pod.key, None), pod)
        for pod in before.values():
            self._replace(pod, None)

    def _replace(self, old: Pod | None, new: Pod | None) -> None:
        if old == new:
            return
        self.waiting.notice(Change.NEIGHBOURS)
        if old:
            self._state.remove_pod(old)
            self.waiting.notice(Change.FREED)
        if new:
            self._state.add_pod(new)

    def _note_capacity(self, change: Change) -> None:
        self.version += 1
        self.capacity_version += 1
        self.waiting.notice(change)


def _selections(budgets: Iterable[DisruptionBudget]) -> set[DisruptionBudget]:
    """Returns the budgets without their counts, which change far more often than their selectors."""
    return {replace(budget, allowed=0) for budget in budgets}
