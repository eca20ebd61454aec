"""A scheduler whose decisions all come true at once."""

from collections import Counter
from itertools import count

from batchyard_scheduler.model.job import Job, Pod, Task
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.resources import parse_resources
from batchyard_scheduler.model.shape import PodShape
from batchyard_scheduler.scheduler import Scheduler
from tests.support import manifests

_serial = count()


def size(**amounts):
    return parse_resources(manifests.amounts(**amounts))


def node(name="n1", **fields):
    return Node.from_manifest(manifests.node(name, **fields))


def task(name="worker", replicas=1, minimum=None, finished=0, **fields):
    shape = PodShape.from_spec(manifests.task(**fields)["template"]["spec"])
    return Task(name, shape, replicas, replicas if minimum is None else minimum, finished)


def job(name, tasks=None, min_available=None, queue="default", priority=0, **task_fields):
    tasks = tuple(tasks or [task(**task_fields)])
    minimum = min_available or sum(each.min_available for each in tasks)
    return Job(name, name, queue, tasks, minimum, priority=priority, submitted_at=next(_serial))


class World:
    def __init__(self, nodes, jobs=(), queues=(), **options):
        self.scheduler = Scheduler(**options)
        self.cache = self.scheduler.cache
        self.cache.set_queues({each.name: each for each in (Queue("default"), *queues)}.values())
        self.jobs, self.pods, self.reasons, self._lanes = {}, {}, {}, {}
        for each in nodes:
            self.cache.set_node(each)
        self.submit(*jobs)

    def submit(self, *jobs):
        for each in jobs:
            self.jobs[each.id] = each
            self.cache.set_job(each, self.pods.setdefault(each.id, []))

    def end(self, name):
        del self.jobs[name], self.pods[name]
        self.cache.remove_job(name)

    def cycle(self, now=0):
        batches = []
        for batch in self.scheduler.cycle(now):
            batches.append(batch)
            for decision in batch.decisions:
                self.pods[decision.job] += [
                    Pod(f"pod-{next(_serial)}", each.node, each.request, decision.job, each.task)
                    for each in decision.placements
                ]
                self.submit(self.jobs[decision.job])
            for verdict in batch.verdicts:
                self.reasons[verdict.lane] = verdict.reason
                self._lanes |= dict.fromkeys(verdict.jobs, verdict.lane)
        return batches

    def settle(self):
        """Pods by job. A settled cluster must stay so, even when every job is asked again."""
        self.cycle()
        assert not any(batch.decisions for batch in self.cycle(now=1e6 * next(_serial)))
        return {name: len(pods) for name, pods in self.pods.items() if pods}

    def reason(self, name):
        return self.reasons[self._lanes[name]].message

    def nodes_of(self, name):
        return sorted(pod.node for pod in self.pods[name])

    def tasks_of(self, name):
        return Counter(pod.task for pod in self.pods[name])
