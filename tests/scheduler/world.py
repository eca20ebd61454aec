"""The simulator, with builders whose defaults let a case state only what matters to it."""

import math
from collections import Counter
from dataclasses import replace
from itertools import count

from batchyard_scheduler.config import Config
from batchyard_scheduler.model import dra
from batchyard_scheduler.model.job import Job, SchedulingState, Task
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.resources import parse_resources
from batchyard_scheduler.model.shape import PodShape
from batchyard_scheduler.plugins import load_plugins
from batchyard_scheduler.scheduler import Scheduler
from batchyard_scheduler.simulation.engine import Run, Simulation
from tests.support import manifests

_serial = count()
_TASK_FIELDS = ("replicas", "minimum", "finished", "cpu", "memory", "gpu", "pod")


def size(**amounts):
    return parse_resources(manifests.amounts(**amounts))


def node(name="n1", **fields):
    return Node.from_manifest(manifests.node(name, **fields))


def nodes(count, **fields):
    return [node(f"n{number}", **fields) for number in range(1, count + 1)]


def task(name="worker", replicas=1, minimum=None, finished=0, **fields):
    shape = PodShape.from_spec(manifests.task(**fields)["template"]["spec"])
    return Task(name, shape, replicas, replicas if minimum is None else minimum, finished)


def with_share(task, thousandths):
    rest = {name: amount for name, amount in task.shape.request.items() if name != manifests.GPU}
    return replace(
        task, shape=replace(task.shape.resized(rest, {manifests.GPU: thousandths}), share=thousandths)
    )


def job(name, tasks=None, min_available=None, queue="default", **fields):
    """Jobs are as old as the order in which they were built."""
    tasks = tuple(tasks or [task(**{key: fields.pop(key) for key in _TASK_FIELDS if key in fields})])
    minimum = min_available or sum(each.min_available for each in tasks)
    return Job(name, name, queue, tasks, minimum, submitted_at=next(_serial), **fields)


def jobs(prefix, count, **fields):
    return [job(f"{prefix}{number}", **fields) for number in range(count)]


class World(Simulation):
    def __init__(self, nodes, jobs=(), queues=(), plugins=(), **config):
        config = {"tie_seed": 0} | config  # by name, so that a case can say which node it expects
        super().__init__(Scheduler(Config(**config), [*plugins, *load_plugins(Config(**config))]))
        self.set_queues(*queues)
        for each in nodes:
            self.cache.set_node(each)
        self.submit(*jobs)

    def set_queues(self, *queues):
        self.cache.set_queues({each.name: each for each in (Queue("default"), *queues)}.values())

    def add_objects(self, *manifests):
        for each in manifests:
            table, read = dra.TABLES[each["kind"]]
            name = "/".join(filter(None, map(each["metadata"].get, ("namespace", "name"))))
            self.cache.set_cluster_object(table, name, read(each))
        return self

    def devices_of(self, name):
        return sorted(
            use.device for pod in self.runs[name].pods_in(SchedulingState.ACTIVE) for use in pod.devices
        )

    def submit(self, *jobs, at=None, duration=math.inf, **behaviour):
        for each in jobs:
            when = self.now if at is None else at
            run = Run(
                replace(each, submitted_at=when - 1 + each.submitted_at / 1e7, waiting_since=when),
                duration,
                **behaviour,
            )
            self.runs[each.id] = run
            self.at(when, lambda run=run: self._submit(run)) if when > self.now else self._submit(run)

    def end(self, name):
        self.finish(self.runs[name])

    def lose_pod(self, name, node):
        run = self.runs[name]
        self.remove_pod(run, next(key for key, pod in run.pods.items() if pod.node == node))

    def settle(self, until=None):
        """Running pods by job. A settled cluster must stay so, even when every job is asked again."""
        self.run(self.now if until is None else until)
        self.cache.waiting.start_afresh()
        assert not any(batch.decisions for batch in self.cycle())
        return {name: len(pods) for name in self.runs if (pods := self.nodes_of(name))}

    def reason(self, name):
        if isinstance(name, Run):
            return super().reason(name)
        return self.cache.waiting.class_of(name).reason.message

    def nodes_of(self, name):
        return sorted(pod.node for pod in self.runs[name].pods_in(SchedulingState.ACTIVE))

    def tasks_of(self, name):
        return Counter(pod.task for pod in self.runs[name].pods_in(SchedulingState.ACTIVE))

    def pods_by_queue(self):
        return dict(Counter(run.job.queue for name, run in self.runs.items() for _ in self.nodes_of(name)))

    def evicted(self):
        """Pods by job."""
        counts = {name: sum(len(each.pods) for _, each in run.evictions) for name, run in self.runs.items()}
        return {name: pods for name, pods in counts.items() if pods}

    def started(self, name):
        return self.runs[name].started_at
