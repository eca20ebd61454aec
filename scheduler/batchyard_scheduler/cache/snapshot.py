"""The cluster at one moment: which pods are where, and what is free."""

from collections.abc import Callable, Collection, Iterable, Iterator
from copy import copy

import numpy as np
from numpy.typing import NDArray

from batchyard_scheduler.cache.catalogue import Catalogue
from batchyard_scheduler.cache.device_table import IN_NOW, DeviceTable
from batchyard_scheduler.cache.free_space import EMPTY, FUTURE, NOW, FreeSpace
from batchyard_scheduler.cache.job_table import JobTable
from batchyard_scheduler.cache.node_classes import LARGEST, NodeClasses
from batchyard_scheduler.cache.pod_index import PodIndex
from batchyard_scheduler.cache.queue_usage import QueueUsage
from batchyard_scheduler.fairness.fleet import Classes
from batchyard_scheduler.model.allocation import JobAllocation
from batchyard_scheduler.model.cluster_objects import ClusterObjects
from batchyard_scheduler.model.devices import GPU, without_devices
from batchyard_scheduler.model.disruption import DisruptionBudget
from batchyard_scheduler.model.gpu_models import (
    DEFAULT_MODEL_LABEL,
    models_of,
    nodes_with,
    on_model,
    split_name,
)
from batchyard_scheduler.model.job import Job, Pod, SchedulingState
from batchyard_scheduler.model.node_table import Amounts, NodeTable, RoughScores
from batchyard_scheduler.model.queue import ROOT, QueueTree
from batchyard_scheduler.model.resources import Resources, add_to, sum_of

_CHECKSUM_BITS = 2**63 - 1


_NOTHING = JobAllocation()
_NO_CLASSES = NodeClasses(NodeTable())
_NO_DEVICES = Catalogue()


class Snapshot:
    """Nodes, queues, jobs and pods, with the totals that follow from them.

    `fork` is cheap: the copies share each job's and each node's pods until one side changes them.
    """

    def __init__(self) -> None:
        self.nodes = NodeTable()
        self.queues = QueueTree()
        self.queue_usage = QueueUsage(self.queues)
        self.model_label = DEFAULT_MODEL_LABEL
        self.model_usage = QueueUsage(self.queues)  # of the `resource@model` that some quota names
        self.classes = _NO_CLASSES
        self._class_usage: dict[int, QueueUsage] = {}  # the largest class has what the others do not
        self.budgets: tuple[DisruptionBudget, ...] = ()
        self.cluster_objects = ClusterObjects()
        self.pod_index = PodIndex()
        self.devices = DeviceTable(self.nodes, _NO_DEVICES)
        self.queues_share_gpus = False
        self.jobs = JobTable()
        self._free = FreeSpace(self.nodes, self.nodes.allocatable)
        # A checksum of each node's pods. A cached result for a node is valid while its checksum is the same.
        self.pod_checksums: NDArray[np.int64] = np.zeros(0, dtype=np.int64)
        self.version = 0  # goes up whenever a job gains or loses a pod
        self._nominations = 0
        self._allocations: dict[str, JobAllocation] = {}
        self._pods_by_node: dict[str, dict[str, Pod]] = {}
        self._own_jobs: set[str] = set()
        self._own_nodes: set[str] = set()

    @property
    def free(self) -> Amounts:
        """The resources that a new pod can have: free now, and not nominated to another pod."""
        free: Amounts = (
            np.minimum(self._free[NOW], self._free[FUTURE]) if self._nominations else self._free[NOW]
        )
        return free

    @property
    def present_free(self) -> Amounts:
        """What no pod takes now, though some may be nominated to it."""
        return self._free[NOW]

    @property
    def has_nominations(self) -> bool:
        return self._nominations > 0

    @property
    def future_free(self) -> Amounts:
        """What will be free once terminating pods have gone and nominated ones have come."""
        return self._free[FUTURE]

    @property
    def capacity(self) -> Amounts:
        """What other schedulers' pods leave of each node."""
        return self._free[EMPTY]

    def free_on(self, column: int, pipelined: bool) -> list[int]:
        if pipelined or not self._nominations:
            return self._free.on(column, FUTURE if pipelined else NOW)
        return list(map(min, self._free.on(column, NOW), self._free.on(column, FUTURE)))

    def rough_free(self, pipelined: bool) -> RoughScores:
        """Returns the free resources in single precision. Score plugins must not write to the array."""
        rough = self._free.rough()
        free: RoughScores = rough[FUTURE if pipelined else NOW]
        return np.minimum(free, rough[FUTURE]) if self._nominations and not pipelined else free

    def changed_columns(self) -> list[int]:
        """Returns a live list, which gets the column of each node whose free space changes from now on."""
        if self._free.changed is None:
            self._free.changed = []
        return self._free.changed

    def total(self) -> Resources:
        """What the queues share: what they hold, and what is free on nodes that take pods."""
        total = dict(self.queue_usage.held(ROOT))
        idle = self.idle()[:, self.nodes.schedulable]
        add_to(total, {name: sum(idle[row].tolist()) for name, row in self.nodes.rows.items()})
        add_to(total, self._idle_elsewhere())
        return total

    def idle(self, view: int = NOW) -> Amounts:
        """What no pod counts as: what is free, the rest of shared GPUs, and MIG devices as their parts."""
        idle, rows = self._free[view].clip(0), self.nodes.rows
        for name, remainders in self.devices.remainders.items():
            idle[rows[name]] += remainders
        for name, part in self.nodes.mig_parts.items():
            idle[rows[GPU]] += idle[rows[name]] * part
        return idle

    def _idle_elsewhere(self) -> Resources:
        """Of the GPUs that are no part of a node's amounts."""
        idle: dict[str, int] = {}
        for device, resource, amount, _ in self.devices.catalogue.other_gpus:
            column, users = self.nodes.columns.get(device.node), self.devices.users_of(device.key, IN_NOW)
            is_ours = not any(each.job is None and each.views != IN_NOW for each in users)
            if is_ours and (column is None or self.nodes.schedulable[column]):
                add_to(idle, {resource: amount - sum(each.use.amount for each in users)})
        return idle

    def sharing_group(self, job: Job) -> int:
        """A claim or a holder pod serves one namespace, so pods of two never share a GPU."""
        return hash((job.namespace, self.queues_share_gpus or job.queue)) or 1

    def taken_by(self, pod: Pod) -> Resources:
        """What the pod takes of its node's free amounts, besides what the device table takes for it."""
        is_plain = not (pod.devices or self.nodes.mig_parts)
        return pod.request if is_plain else without_devices(pod.request, pod.devices)

    def total_by_class(self) -> dict[int, Resources]:
        free, totals = self.idle() * self.nodes.schedulable, dict[int, Resources]()
        for each in range(self.classes.count):
            there = free[:, self.classes.codes == each]
            unused = {name: sum(there[row].tolist()) for name, row in self.nodes.rows.items()}
            held = self.usage_on(frozenset([each]), lambda usage: usage.held(ROOT))
            totals[each] = sum_of([(held, 1), (unused, 1)])
        totals[LARGEST] = sum_of([(totals[LARGEST], 1), (self._idle_elsewhere(), 1)])
        return totals

    def usage_on(self, classes: Classes | None, read: Callable[[QueueUsage], Resources]) -> Resources:
        """Returns one of the figures of `queue_usage`, for these classes of nodes. None means all."""
        if classes is None:
            return read(self.queue_usage)
        others = self._class_usage.items()
        if LARGEST not in classes:
            return sum_of([(read(usage), 1) for each, usage in others if each in classes])
        outside = [(read(usage), -1) for each, usage in others if each not in classes]
        return sum_of([(read(self.queue_usage), 1), *outside]) if outside else read(self.queue_usage)

    def total_of_model(self, name: str) -> int:
        """Like `total`, for one `resource@model`."""
        resource, model = split_name(name)
        held, row = self.model_usage.held(ROOT).get(name, 0), self.nodes.rows.get(resource)
        there = nodes_with(self.nodes, self.model_label, model) & self.nodes.schedulable
        return held if row is None else held + sum(self.idle()[row, there].tolist())

    def fork(self) -> "Snapshot":
        twin = copy(self)
        twin._free = self._free.copy()
        twin.jobs, twin.devices = self.jobs.fork(), self.devices.fork()
        twin.queue_usage, twin.model_usage = self.queue_usage.fork(), self.model_usage.fork()
        twin._class_usage = {each: usage.fork() for each, usage in self._class_usage.items()}
        twin.pod_checksums = self.pod_checksums.copy()
        twin._allocations = self._allocations.copy()
        twin._pods_by_node = self._pods_by_node.copy()
        for side in (self, twin):
            side._own_jobs, side._own_nodes = set(), set()
        return twin

    def emptied(self) -> "Snapshot":
        """Returns a copy with none of our pods. Other schedulers' pods still take their space."""
        empty = Snapshot()
        empty.nodes, empty.jobs = self.nodes, self.jobs
        empty.cluster_objects, empty.pod_index = self.cluster_objects, self.pod_index
        empty.model_label, empty.pod_checksums = self.model_label, np.zeros_like(self.pod_checksums)
        empty.classes, empty.devices = self.classes, self.devices.emptied()
        empty.queues_share_gpus = self.queues_share_gpus
        empty.set_queues(self.queues)
        empty._free = FreeSpace(self.nodes, self._free[EMPTY])
        return empty

    def allocation_of(self, job_id: str) -> JobAllocation:
        """Returns the job's pods. The result is valid only until the snapshot next changes."""
        return self._allocations.get(job_id, _NOTHING)

    def running_jobs(self) -> Iterator[Job]:
        return (self.jobs[key] for key, allocation in self._allocations.items() if allocation.active)

    def jobs_with_pods(self) -> Iterable[str]:
        return self._allocations

    def pods_on(self, node: str) -> Iterable[Pod]:
        return self._pods_by_node.get(node, {}).values()

    def pods_of(self, owners: Iterable[str]) -> Iterator[Pod]:
        """Yields the pods of owners that were found in the `PodIndex`."""
        for owner in owners:
            if other := self.pod_index.others.get(owner):
                yield other
            else:
                yield from self.allocation_of(owner).pods.values()

    def add_pod(self, pod: Pod) -> None:
        self.pod_index.note(pod, None if pod.job is None else self.jobs[pod.job])
        self._node_pods(pod.node)[pod.key] = pod
        if pod.job is not None:
            self._own_allocation(pod.job).pods[pod.key] = pod
        self._count(pod, +1)

    def add_alike(self, by_node: list[list[Pod]]) -> None:
        """Adds pods of one task and state. Counting them together is much faster than `add_pod`."""
        first = by_node[0][0]
        job = self.jobs[first.job or ""]
        self.pod_index.note(first, job)
        allocation = self._own_allocation(job.id)
        for pods in by_node:
            there = {pod.key: pod for pod in pods}
            self._node_pods(pods[0].node).update(there)
            allocation.pods.update(there)
            self._count_on_node(pods[0], there, +1)
            if self.queues.model_quotas:
                self._count_model(job, pods[0], len(pods))
            if self.classes.by_node:
                self._count_class(job, pods[0], len(pods))
        self._count_for_job(job, first, sum(map(len, by_node)))

    def remove_pod(self, pod: Pod) -> None:
        self._count(pod, -1)
        node_pods = self._node_pods(pod.node)
        del node_pods[pod.key]
        if not node_pods:
            del self._pods_by_node[pod.node]
            self._own_nodes.remove(pod.node)
        if pod.job is None:
            self.pod_index.forget(pod.key)
        else:
            job_pods = self._allocations[pod.job].pods
            del job_pods[pod.key]
            if not job_pods:
                del self._allocations[pod.job]
                self._own_jobs.remove(pod.job)

    def set_nodes(self, table: NodeTable, catalogue: Catalogue = _NO_DEVICES) -> None:
        devices, users = self.devices, self.devices.release(self._free)
        old, taken = self.nodes, self.nodes.allocatable - self._free.amounts
        saturated = self._free.saturated_nodes()
        self.nodes, self._free = table, FreeSpace(table, table.allocatable)
        checksums, self.pod_checksums = self.pod_checksums, np.zeros(len(table), dtype=np.int64)
        self.cluster_objects.drop_memos()
        kept = (table.columns.keys() & old.columns.keys()) - saturated if table.rows == old.rows else set()
        self.devices = DeviceTable(table, catalogue)
        self.devices.adopt(devices, users, self._free)
        if kept:
            new_columns, old_columns = np.array([(table.columns[name], old.columns[name]) for name in kept]).T
            self._free.amounts[:, :, new_columns] -= taken[:, :, old_columns]
            self.pod_checksums[new_columns] = checksums[old_columns]
        for name in table.columns.keys() - kept:
            for pod in self.pods_on(name):
                self._count_on_node(pod, (pod.key,), +1)
        if self.queues.model_quotas and models_of(old, self.model_label) != models_of(
            table, self.model_label
        ):
            self._recount_models()

    def set_queues(self, tree: QueueTree) -> None:
        self.queues, self.queue_usage = tree, QueueUsage(tree)
        for key, allocation in self._allocations.items():
            for pod in allocation.pods.values():
                self.queue_usage.count_pod(self.jobs[key], pod, +1)
            if allocation.allocated:
                self.queue_usage.count_job(self.jobs[key], +1)
        self._count_remainders(self.pods_of(self._allocations), [self.queue_usage], +1)
        self._recount_models()
        self._class_usage = {}
        self._count_classes(self.classes.by_node, +1)

    def set_classes(self, classes: NodeClasses) -> None:
        changed = {name for name, _ in self.classes.by_node.items() ^ classes.by_node.items()}
        self._count_classes(changed, -1)
        self.classes = classes
        self._count_classes(changed, +1)
        self._class_usage = {each: usage for each, usage in self._class_usage.items() if each < classes.count}

    def _count_classes(self, nodes: Iterable[str], sign: int) -> None:
        for node in nodes:
            for pod in self.pods_on(node):
                if pod.job is not None:
                    self._count_class(self.jobs[pod.job], pod, sign)
            if self.devices.users:
                self._count_remainders(self.pods_on(node), self._usage_of_class(node), sign)

    def _count_class(self, job: Job, pod: Pod, times: int) -> None:
        for usage in self._usage_of_class(pod.node):
            usage.count_pod(job, pod, times)

    def _usage_of_class(self, node: str) -> list[QueueUsage]:
        """Empty for the largest class."""
        if not (each := self.classes.by_node.get(node)):
            return []
        if each not in self._class_usage:
            self._class_usage[each] = QueueUsage(self.queues)
        return [self._class_usage[each]]

    def _recount_models(self) -> None:
        self.model_usage = QueueUsage(self.queues)
        for key, allocation in self._allocations.items() if self.queues.model_quotas else ():
            for pod in allocation.pods.values():
                self._count_model(self.jobs[key], pod, +1)

    def _count_model(self, job: Job, pod: Pod, sign: int) -> None:
        model = models_of(self.nodes, self.model_label).get(pod.node)
        if request := model and on_model(pod.request, model, self.queues.model_quotas):
            self.model_usage.count_pod(job, pod._replace(request=request), sign)

    def _count(self, pod: Pod, sign: int) -> None:
        self._count_on_node(pod, (pod.key,), sign)
        if pod.devices:
            self._count_devices(pod, sign)
        if pod.job is not None:
            self._count_for_job(self.jobs[pod.job], pod, sign)
            if self.queues.model_quotas:
                self._count_model(self.jobs[pod.job], pod, sign)
            if self.classes.by_node:
                self._count_class(self.jobs[pod.job], pod, sign)
        elif pod.state is SchedulingState.NOMINATED:
            self._nominations += sign

    def _count_devices(self, pod: Pod, sign: int) -> None:
        usages = [self.queue_usage, *self._usage_of_class(pod.node)]
        self._count_remainders([pod], usages, -1)
        if sign > 0:
            # No share joins a stuck one, or the GPU would not come free for a job that is nominated to it.
            is_joinable = pod.state is not SchedulingState.STUCK
            group = self.sharing_group(self.jobs[pod.job]) if pod.job and is_joinable else 0
            self.devices.add(pod, group, self._free)
        else:
            self.devices.remove(pod, self._free)
        self._count_remainders([pod], usages, +1)

    def _count_remainders(self, pods: Iterable[Pod], usages: list[QueueUsage], sign: int) -> None:
        """Of the GPUs that these pods share."""
        for device in {pod.shared_gpu for pod in pods if pod.job and pod.devices} - {""}:
            sharers, remainder = self.devices.remainder_of(device)
            if remainder and len({self.jobs[each].queue for each in sharers}) == 1:
                for usage in usages:
                    usage.count_remainder(self.jobs[sharers[0]].queue, sign * remainder)

    def _count_for_job(self, job: Job, pod: Pod, times: int) -> None:
        allocation = self._own_allocation(job.id)
        self.queue_usage.count_pod(job, pod, times)
        self.version += 1
        if pod.state is SchedulingState.EVICTED:
            allocation.evicted += times
        elif pod.is_allocated:
            is_nominated, was_running = pod.state is SchedulingState.NOMINATED, bool(allocation.allocated)
            self._nominations += times * is_nominated
            add_to(allocation.nominated if is_nominated else allocation.active, {pod.task: 1}, times)
            add_to(allocation.allocated, pod.request, times)
            if bool(allocation.allocated) != was_running:
                self.queue_usage.count_job(job, -1 if was_running else 1)

    def _count_on_node(self, pod: Pod, keys: Collection[str], sign: int) -> None:
        """Counts one pod like `pod` on its node for each of `keys`."""
        column = self.nodes.columns.get(pod.node)
        if column is None:
            return
        views = range(NOW if pod.occupies_now else FUTURE, 3 if pod.job is None else 1 + pod.occupies_later)
        self._free.take(column, views, self.taken_by(pod), sign * len(keys))
        checksums, common = (
            self.pod_checksums.data,
            hash((pod.job, pod.task, pod.state, *pod.request.values())) | 1,
        )
        checksums[column] = (checksums[column] + sign * common * sum(map(hash, keys))) & _CHECKSUM_BITS

    def _own_allocation(self, job_id: str) -> JobAllocation:
        if job_id not in self._own_jobs:
            self._own_jobs.add(job_id)
            self._allocations[job_id] = JobAllocation(self._allocations.get(job_id))
        return self._allocations[job_id]

    def _node_pods(self, node: str) -> dict[str, Pod]:
        if node not in self._own_nodes:
            self._own_nodes.add(node)
            self._pods_by_node[node] = dict(self._pods_by_node.get(node, {}))
        return self._pods_by_node[node]
