"""Keeps the node classes in step with the nodes, the queues and the jobs, and sums up the work by class."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from batchyard_scheduler.cache.node_classes import MOST_CLASSES, NodeClasses
from batchyard_scheduler.cache.snapshot import Snapshot
from batchyard_scheduler.fairness.fleet import Classes, Fleet, Work
from batchyard_scheduler.model.gpu_models import nodes_with, split_name
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.node import Toleration
from batchyard_scheduler.model.node_table import Mask, NodeTable
from batchyard_scheduler.model.reach import in_reach
from batchyard_scheduler.model.resources import Resources, add_to
from batchyard_scheduler.model.shape import Reach

_MOST_REACHES = 256  # the most common ones; work with any other counts as able to use its queue's whole pool
_UNTAINTED, _ANYWHERE = Reach(), Reach(tolerations=(Toleration(operator="Exists"),))
_Sums = dict[tuple[str, Reach, int], dict[str, int]]  # by queue, reach and class


class Classifier:
    def __init__(self) -> None:
        self._reaches = Counter[tuple[str, Reach]]()  # tasks, by queue and reach
        self._followed: set[tuple[str, Reach]] = set()
        self._has_new_reaches = False
        self._made_for: tuple[object, ...] = ()
        self._masks: list[bytes] = []
        self._running: _Sums = {}
        self._by_job: dict[str, _Sums] = {}
        self._changed: set[str] = set()  # the jobs whose sums are outdated, while there are several classes

    def count_job(self, job: Job, sign: int) -> None:
        for task in job.tasks:
            key = job.queue, job.reach_of(task)
            before = self._reaches.get(key, 0)
            self._reaches[key] = before + sign
            if not before + sign:
                del self._reaches[key]
            self._has_new_reaches |= not (before and before + sign)

    def note_pods(self, job_id: str) -> None:
        if self._masks:
            self._changed.add(job_id)

    def fleet(self, state: Snapshot, waiting: Mapping[tuple[str, Reach], Resources]) -> Fleet | None:
        """Brings `state.classes` up to date. Returns None if all work can use all nodes."""
        self._classify(state)
        if not self._masks:
            return None
        self._sum_up(state)
        tree, classes = state.queues, state.classes

        def usable(queue: str, reach: Reach) -> Classes:
            return classes.usable(
                tree.pool_of(queue), reach if (queue, reach) in self._followed else _ANYWHERE
            )

        work: dict[str, list[Work]] = {}
        for (queue, reach, at), request in self._running.items():
            work.setdefault(queue, []).append(Work(dict(request), usable(queue, reach), at))
        for (queue, reach), amounts in waiting.items():
            work.setdefault(queue, []).append(Work(dict(amounts), usable(queue, reach)))
        pools = {queue.name: tree.pool_of(queue.name) for queue in tree.top_down}
        return Fleet(
            state.total_by_class(),
            work,
            {
                name: (classes.usable(pool, _UNTAINTED), classes.usable(pool, _ANYWHERE))
                for name, pool in pools.items()
            },
            {name: classes.touched_by(mask) for name, mask in _models(state)},
        )

    def _classify(self, state: Snapshot) -> None:
        if not self._has_new_reaches and self._made_for == (state.nodes, state.queues):
            return
        nodes, tree, label = state.nodes, state.queues, state.model_label
        self._has_new_reaches, self._made_for = False, (nodes, tree)
        self._followed = {key for key, _ in self._reaches.most_common(_MOST_REACHES)}
        pools = dict.fromkeys(tree.pool_of(queue.name) for queue in tree.top_down)
        of_queues = [
            in_reach(nodes, label, pool, reach) for pool in pools for reach in (_ANYWHERE, _UNTAINTED)
        ]
        of_jobs = {
            in_reach(nodes, label, pool, reach).tobytes()
            for pool, reach in {
                (tree.pool_of(queue), reach._replace(devices=())) for queue, reach in self._followed
            }
        }
        # What admins set splits first, so that nobody can blur it with many selectors of their own.
        distinct = dict.fromkeys(
            [
                *(mask.tobytes() for _, mask in _models(state)),
                *(mask.tobytes() for mask in of_queues),
                *(mask.tobytes() for mask in self._large_enough(nodes)),
                *sorted(of_jobs, key=lambda each: (each.count(0), each))[: 2 * MOST_CLASSES],
            ]
        )
        # Even a model that every node has needs classes, since only they carry quotas on models.
        masks = [each for each in distinct if (0 in each and 1 in each) or tree.model_quotas]
        if masks != self._masks or state.classes.nodes is not nodes:
            before, self._masks = state.classes, masks
            state.set_classes(NodeClasses(nodes, label, (np.frombuffer(each, np.bool_) for each in masks)))
            if not (masks and self._by_job) or before.by_node != state.classes.by_node:
                self._running, self._by_job = {}, {}
                self._changed = set(state.jobs_with_pods()) if masks else set()

    def _large_enough(self, nodes: NodeTable) -> Iterator[Mask]:
        """Where two queues have only pods that some nodes are too small for, they contest the other nodes.

        For one such queue alone, a class would only halve its part of the nodes that it needs whole.
        """
        smallest: dict[str, dict[str, int]] = {}  # by device and queue
        for queue, reach in self._followed:
            for name, amount in reach.devices:
                by_queue = smallest.setdefault(name, {})
                by_queue[queue] = min(amount, by_queue.get(queue, amount))
        for name, by_queue in sorted(smallest.items()):
            if name in nodes.rows and len(by_queue) > 1:
                has = nodes.allocatable[nodes.rows[name]]
                yield (has == 0) | (has >= sorted(by_queue.values())[-2])

    def _sum_up(self, state: Snapshot) -> None:
        while self._changed:
            job_id = self._changed.pop()
            self._add(self._by_job.pop(job_id, {}), -1)
            sums: _Sums = {}
            for pod in state.allocation_of(job_id).pods.values():
                if pod.is_allocated:
                    job = state.jobs[job_id]
                    key = job.queue, job.reach_of(job.task(pod.task)), state.classes.of(pod.node)
                    add_to(sums.setdefault(key, {}), pod.request)
            if sums:
                self._by_job[job_id] = sums
                self._add(sums, +1)

    def _add(self, sums: _Sums, sign: int) -> None:
        for key, amounts in sums.items():
            add_to(self._running.setdefault(key, {}), amounts, sign)
            if not self._running[key]:
                del self._running[key]


def _models(state: Snapshot) -> Iterator[tuple[str, Mask]]:
    for name in sorted(state.queues.model_quotas):
        yield name, nodes_with(state.nodes, state.model_label, split_name(name)[1])
