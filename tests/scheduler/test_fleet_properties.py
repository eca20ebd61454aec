"""What must hold on a cluster with random pools, taints and GPU models. Each seed is one history."""

import math
import random
from dataclasses import replace
from itertools import product

import pytest

from batchyard_scheduler.model.gpu_models import DEFAULT_MODEL_LABEL
from batchyard_scheduler.model.job import SchedulingState
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.selectors import equal_to
from tests.scheduler.test_properties import SEEDS, no_swallowed_faults  # noqa: F401
from tests.scheduler.world import World, job, node, size, with_share
from tests.support.manifests import GPU

DAY = 86_400
HARD_SEEDS = (136, 433, 550, 596, 875, 883, 1045, 1262)  # these come close to a loop or a missed retry


class Fleet(World):
    """Judges from the labels and the pods alone, and not by the scheduler's classes or shares."""

    def __init__(self, seed, gangs, durations):
        chance = random.Random(seed)
        self.cluster = {
            f"n{number}": (
                chance.choice("ab"),
                chance.choice(["A100", "H100"]),
                chance.random() < 0.25,
                chance.choice([2, 4, 8]),
            )
            for number in range(chance.randint(2, 6))
        }
        self.pools = {name: chance.choice([None, None, "a", "b"]) for name in "pqrs"}
        self.deserved = {name: chance.choice([0, 2, 4, 8]) for name in self.pools}
        queues = [
            Queue(
                name,
                deserved=size(gpu=self.deserved[name] or None),
                pool=equal_to(pool and {"pool": pool}),
                weight=chance.choice([1, 1, 3]),
            )
            for name, pool in self.pools.items()
        ]
        super().__init__([self.node(name, *each) for name, each in self.cluster.items()], queues=queues)
        self.wishes = {}
        for number in range(chance.randint(5, 25)):
            self.wishes[f"j{number}"] = pool, model, tolerates = (
                chance.choice([None, None, None, "a", "b"]),
                chance.choice([None, None, None, "A100", "H100"]),
                chance.random() < 0.3,
            )
            pod = {
                "nodeSelector": {"pool": pool} if pool else {},
                "tolerations": [{"operator": "Exists"}] * tolerates,
            }
            replicas = chance.choice([1, 2, 4, 8])
            shape = {"gpu": chance.choice([1, 1, 2, 4])} if gangs else {"gpu": 1, "minimum": 1}
            each = job(
                f"j{number}",
                queue=chance.choice("pqrs"),
                replicas=replicas,
                pod=pod,
                priority=chance.choice([0, 0, 1]),
                gpu_models=(model,) * bool(model),
                **shape,
            )
            self.submit(
                each,
                at=chance.randrange(600),
                duration=chance.choice(durations),
                stop_seconds=chance.choice([0, 10]),
            )

    @staticmethod
    def node(name, pool, model, is_tainted, gpus):
        taints = [{"key": "special", "effect": "NoSchedule"}] * is_tainted
        return node(name, gpu=gpus, labels={"pool": pool, DEFAULT_MODEL_LABEL: model}, taints=taints)

    def _settle(self):
        assert self.evictions() < 1000, "it evicts without end"
        assert super()._settle(), "the scheduler never runs out of work"
        return True

    def usable(self, run):
        pool, model, tolerates = self.wishes[run.job.id]
        return {
            name: gpus
            for name, (its_pool, its_model, is_tainted, gpus) in self.cluster.items()
            if {pool, self.pools[run.job.queue]} <= {None, its_pool}
            and model in (None, its_model)
            and tolerates >= is_tainted
        }

    def holds(self, queue):
        runs = (run for run in self.runs.values() if run.job.queue == queue)
        return sum(pod.request[GPU] // 1000 for run in runs for pod in run.pods_in(SchedulingState.ACTIVE))

    def evictions(self):
        return sum(len(run.evictions) for run in self.runs.values())


class SharingFleet(Fleet):
    """Most of its jobs ask for parts of GPUs."""

    def __init__(self, seed, **fields):
        self.sizes = random.Random(seed + 99)
        super().__init__(seed, **fields)

    def submit(self, *jobs, **behaviour):
        super().submit(*(replace(each, tasks=(self.shared(*each.tasks),)) for each in jobs), **behaviour)

    def shared(self, task):
        return (
            task if self.sizes.random() < 0.4 else with_share(task, self.sizes.choice([250, 300, 510, 700]))
        )


@pytest.mark.parametrize("seed", sorted({*SEEDS, *HARD_SEEDS}))
def test_no_queue_within_its_quota_waits_while_a_borrower_holds_nodes_that_it_could_use(seed):
    fleet = Fleet(seed, gangs=False, durations=[math.inf, math.inf, 300])
    fleet.settle(until=3000)
    running = [run for run in fleet.runs.values() if run.finished_at is None]
    borrowed = {
        name
        for run in running
        if fleet.holds(run.job.queue) > fleet.deserved[run.job.queue]
        for name in fleet.nodes_of(run.job.id)
    }
    for run in running:
        queue = run.job.queue
        if (
            len(fleet.nodes_of(run.job.id)) < run.job.tasks[0].replicas
            and fleet.holds(queue) < fleet.deserved[queue]
        ):
            assert not borrowed & fleet.usable(run).keys(), fleet.reason(run.job.id)


@pytest.mark.parametrize(("kind", "seed"), [*product([Fleet], SEEDS), *product([SharingFleet], SEEDS[::6])])
def test_every_gang_that_can_fit_starts_and_ends(kind, seed):
    fleet = kind(seed, gangs=True, durations=[60, 600, 5000])
    fleet.run(until=10 * DAY)
    for run in fleet.runs.values():
        [task] = run.job.tasks
        each = task.shape.request[GPU]
        slots = (n * (1000 // each) if each < 1000 else n * 1000 // each for n in fleet.usable(run).values())
        can_fit = sum(slots) >= task.replicas
        assert run.phase == ("Completed" if can_fit else "Pending"), fleet.reason(run.job.id)


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        *product([Fleet], sorted({*SEEDS, *HARD_SEEDS})),
        *product([SharingFleet], sorted({*SEEDS[::6], 77, 623, 941, 1099})),
    ],
)
def test_a_settled_cluster_evicts_nothing(kind, seed):
    fleet = kind(seed, gangs=seed % 2 == 0, durations=[math.inf, math.inf, 300])
    fleet.run(until=175 * DAY)  # it ends by asking every job again, as a real scheduler often does
    fleet.settle(until=180 * DAY)
    before = fleet.evictions()
    fleet.settle(until=340 * DAY)
    assert fleet.evictions() == before
