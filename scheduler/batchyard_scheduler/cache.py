from collections.abc import Iterable

from batchyard_scheduler.model.job import Job, Pod
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.node_table import NodeTable
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.reason import Change
from batchyard_scheduler.model.resources import Resources
from batchyard_scheduler.queueing import SchedulingQueue
from batchyard_scheduler.snapshot import Snapshot


class Cache:
    """The scheduler's picture of the world, kept current one change at a time, by one thread.

    A cycle never changes it. A decision counts once its caller has stored it and passed the
    job's new pods to `set_job`, so a decision that could not be stored leaves no trace.
    """

    def __init__(self) -> None:
        self.waiting = SchedulingQueue()
        self._state = Snapshot()
        self._nodes: dict[str, Node] = {}
        self._nodes_changed = False
        self._other_pods: dict[str, Pod] = {}

    def snapshot(self) -> Snapshot:
        if self._nodes_changed:
            self._state.set_nodes(NodeTable(self._nodes.values()))
            self._nodes_changed = False
        return self._state.fork()

    def queue_use(self) -> dict[str, Resources]:
        return {name: dict(self._state.queue_used(name)) for name in self._state.queues}

    def set_node(self, node: Node) -> None:
        if self._nodes.get(node.name) != node:
            self._nodes[node.name] = node
            self._note_node_change()

    def remove_node(self, name: str) -> None:
        if self._nodes.pop(name, None):
            self._note_node_change()

    def set_queues(self, queues: Iterable[Queue]) -> None:
        by_name = {queue.name: queue for queue in queues}
        if by_name != self._state.queues:
            self._state.queues = by_name
            self.waiting.notice(Change.QUEUES)

    def set_other_pod(self, pod: Pod) -> None:
        """A pod that belongs to no job of ours."""
        self._replace(self._other_pods.get(pod.key), pod)
        self._other_pods[pod.key] = pod

    def remove_other_pod(self, key: str) -> None:
        self._replace(self._other_pods.pop(key, None), None)

    def set_job(self, job: Job, pods: Iterable[Pod] = ()) -> None:
        """`pods` are all of the job's pods that hold space. A job's queue and user never change."""
        self._state.jobs[job.id] = job
        self._set_pods(job.id, pods)
        self.waiting.update(job, self._state.holding(job.id))

    def remove_job(self, job_id: str) -> None:
        self._set_pods(job_id, ())
        self._state.jobs.pop(job_id, None)
        self.waiting.remove(job_id)

    def _set_pods(self, job_id: str, pods: Iterable[Pod]) -> None:
        before = dict(self._state.holding(job_id).pods)
        for pod in pods:
            self._replace(before.pop(pod.key, None), pod)
        for pod in before.values():
            self._replace(pod, None)

    def _replace(self, old: Pod | None, new: Pod | None) -> None:
        if old == new:
            return
        if old:
            self._state.remove_pod(old)
            self.waiting.notice(Change.FREED)
        if new:
            self._state.add_pod(new)

    def _note_node_change(self) -> None:
        self._nodes_changed = True
        self.waiting.notice(Change.NODES)
