"""Who holds what, at one moment."""

from collections.abc import Iterable, Mapping
from copy import copy

import numpy as np

from batchyard_scheduler.model.job import Job, Pod, PodState, Task
from batchyard_scheduler.model.node_table import Amounts, NodeTable
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.resources import Resources, add_to


class Holding:
    """The pods of one job."""

    __slots__ = ("active", "pods", "used")

    def __init__(self, source: "Holding | None" = None) -> None:
        self.pods: dict[str, Pod] = dict(source.pods) if source else {}
        self.active: dict[str, int] = dict(source.active) if source else {}  # pods by task
        self.used: dict[str, int] = dict(source.used) if source else {}

    def filled(self, task: Task) -> int:
        return self.active.get(task.name, 0) + task.finished

    def vacant(self, task: Task) -> int:
        return max(0, task.replicas - self.filled(task))


_NOTHING = Holding()


class Snapshot:
    """Nodes, queues, jobs and pods, with the totals that follow from them.

    `fork` is cheap: the copies share each job's and each node's pods until one side changes them.
    """

    def __init__(self) -> None:
        self.nodes = NodeTable()
        self.free: Amounts = self.nodes.allocatable.copy()  # negative where a node has shrunk
        self.queues: Mapping[str, Queue] = {}
        self.jobs: dict[str, Job] = {}
        self._holdings: dict[str, Holding] = {}
        self._pods_by_node: dict[str, dict[str, Pod]] = {}
        self._queue_used: dict[str, dict[str, int]] = {}
        self._own_jobs: set[str] = set()
        self._own_nodes: set[str] = set()

    def fork(self) -> "Snapshot":
        twin = copy(self)
        twin.free = self.free.copy()
        twin.jobs = self.jobs.copy()
        twin._holdings = self._holdings.copy()
        twin._pods_by_node = self._pods_by_node.copy()
        twin._queue_used = {name: used.copy() for name, used in self._queue_used.items()}
        for side in (self, twin):
            side._own_jobs, side._own_nodes = set(), set()
        return twin

    def holding(self, job_id: str) -> Holding:
        """Valid until the next change: ask again after one."""
        return self._holdings.get(job_id, _NOTHING)

    def pods_on(self, node: str) -> Iterable[Pod]:
        return self._pods_by_node.get(node, {}).values()

    def queue_used(self, queue: str) -> Resources:
        return self._queue_used.get(queue, {})

    def add_pod(self, pod: Pod) -> None:
        self._node_pods(pod.node)[pod.key] = pod
        if pod.job is not None:
            self._job_holding(pod.job).pods[pod.key] = pod
        self._count(pod, +1)

    def remove_pod(self, pod: Pod) -> None:
        self._count(pod, -1)
        node_pods = self._node_pods(pod.node)
        del node_pods[pod.key]
        if not node_pods:
            del self._pods_by_node[pod.node]
            self._own_nodes.remove(pod.node)
        if pod.job is not None:
            job_pods = self._holdings[pod.job].pods
            del job_pods[pod.key]
            if not job_pods:
                del self._holdings[pod.job]
                self._own_jobs.remove(pod.job)

    def set_nodes(self, table: NodeTable) -> None:
        old, taken = self.nodes, self.nodes.allocatable - self.free
        self.nodes, self.free = table, table.allocatable.copy()
        kept = table.columns.keys() & old.columns.keys() if table.rows == old.rows else set()
        if kept:
            new_columns, old_columns = np.array([(table.columns[name], old.columns[name]) for name in kept]).T
            self.free[:, new_columns] -= taken[:, old_columns]
        for name in table.columns.keys() - kept:
            for pod in self.pods_on(name):
                self._count_on_node(pod, +1)

    def _count(self, pod: Pod, sign: int) -> None:
        self._count_on_node(pod, sign)
        if pod.job is None:
            return
        holding = self._job_holding(pod.job)
        add_to(holding.used, pod.request, sign)
        if pod.state is PodState.ACTIVE:
            add_to(holding.active, {pod.task: 1}, sign)
        add_to(self._queue_used.setdefault(self.jobs[pod.job].queue, {}), pod.request, sign)

    def _count_on_node(self, pod: Pod, sign: int) -> None:
        column = self.nodes.columns.get(pod.node)
        if column is None:
            return
        for name, amount in pod.request.items():
            if (row := self.nodes.rows.get(name)) is not None:
                self.free[row, column] -= amount * sign

    def _job_holding(self, job_id: str) -> Holding:
        if job_id not in self._own_jobs:
            self._own_jobs.add(job_id)
            self._holdings[job_id] = Holding(self._holdings.get(job_id))
        return self._holdings[job_id]

    def _node_pods(self, node: str) -> dict[str, Pod]:
        if node not in self._own_nodes:
            self._own_nodes.add(node)
            self._pods_by_node[node] = dict(self._pods_by_node.get(node, {}))
        return self._pods_by_node[node]
