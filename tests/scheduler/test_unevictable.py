"""Nothing that a submitter writes keeps what another queue is due."""

import random
from dataclasses import replace

import pytest

from batchyard_scheduler.model.disruption import DisruptionBudget
from batchyard_scheduler.model.queue import ROOT, Queue
from batchyard_scheduler.model.selectors import REQUIRED, equal_to
from batchyard_scheduler.queries.feasibility import check_feasibility
from tests.scheduler.test_properties import SEEDS, no_swallowed_faults  # noqa: F401
from tests.scheduler.world import World, job, jobs, node, nodes, size, task
from tests.support.manifests import GPU

BUDGET = DisruptionBudget("default", "db", equal_to({"app": "db"}), allowed=0)
OWNER = Queue("owner", deserved=size(gpu=8))


def covered(name, queue="default", **fields):
    return job(name, [replace(task(**fields), labels={"app": "db"})], queue=queue)


def started(world, *work):
    world.submit(*work)
    return world.settle()


@pytest.mark.parametrize("amount", [{"gpu": 8}, {"cpu": 64}, {"memory": "512Gi"}])
def test_unevictable_work_stays_out_of_what_another_queue_deserves(amount):
    world = World([node(gpu=8)], queues=[Queue("owner", deserved=size(**amount))])
    world.cache.set_budgets([BUDGET])
    assert started(world, job("hog", preemptible=False, **amount), covered("covered", **amount)) == {}
    assert world.reason("hog").startswith("it is not preemptible, and queue default would keep 0 ")
    assert world.reason("covered").startswith("PodDisruptionBudget db covers it, and queue default would")
    assert check_feasibility(world.scheduler, covered("draft", **amount), 0).outcome == "NeverFits"
    assert started(world, job("due", queue="owner", **amount)) == {"due": 1}


@pytest.mark.parametrize(
    "queues", [[], [Queue("default", weight=0)], [Queue("shut", closed=True)], [Queue("modest", weight=0)]]
)
def test_a_lone_queue_can_use_the_whole_cluster_and_then_waits_for_nodes(queues):
    world = World([node(gpu=8)], queues=queues)
    assert started(world, *jobs("j", 2, gpu=8, cpu=64, preemptible=False)) == {"j0": 1}
    assert world.reason("j1").startswith("0 of 1 nodes fit")


def test_an_elastic_job_grows_only_to_the_assured_share_and_follows_the_cluster():
    queues = [Queue("org"), Queue("a", parent="org"), Queue("b", parent="org")]
    world = World([node(gpu=8)], queues=queues)
    assert started(world, job("j", replicas=16, minimum=1, gpu=1, queue="a", preemptible=False)) == {"j": 2}
    assert f"would keep 2 {GPU} if every queue wanted everything: 2 in use by such jobs" in world.reason("j")
    world.cache.set_node(node("n2", gpu=8))
    assert world.settle() == {"j": 4}


def test_a_quota_of_gpus_brings_its_part_of_the_cpus_and_no_more():
    queues = [Queue("big", deserved=size(gpu=6)), Queue("small", deserved=size(gpu=2), priority=1)]
    world = World([node(gpu=8)], queues=queues)
    fixed = {"queue": "big", "preemptible": False}
    work = (
        job("greedy", gpu=1, cpu=49, **fixed),
        job("no-gpu", cpu=40, **fixed),
        job("fit", gpu=6, cpu=48, **fixed),
    )
    assert started(world, *work) == {"fit": 1}


def test_overlapping_cpu_shares_leave_room_for_a_quota_of_gpus():
    world = World([node(gpu=8, cpu=60)], queues=[Queue(name, deserved=size(gpu=4)) for name in "ab"])
    started(world, job("a", gpu=4, cpu=30, queue="a", preemptible=False))
    assert "other" not in started(world, job("other", cpu=20, preemptible=False))
    assert "20 needed for other queues' quotas, 30 in use by such jobs, 20 asked" in world.reason("other")
    assert "b" in started(world, job("b", gpu=4, cpu=20, queue="b", preemptible=False))


@pytest.mark.parametrize(("deserved", "evicted"), [({"gpu": 3}, 3), ({"gpu": 8}, 8), ({}, 0)])
def test_a_later_quota_takes_back_unevictable_work_that_no_longer_fits(deserved, evicted):
    world = World([node(gpu=8)])
    started(world, *jobs("hog", 8, gpu=1, preemptible=False))
    world.set_queues(Queue("owner", deserved=size(**deserved)))
    started(world, *jobs("due", 8, gpu=1, queue="owner"))
    assert len(world.evicted()) == world.pods_by_queue().get("owner", 0) == evicted


def test_unevictable_work_goes_last_and_never_from_within_its_deserved():
    world = World(nodes(2, gpu=8))
    started(world, job("plain", gpu=4), *jobs("hog", 12, gpu=1, preemptible=False))
    world.set_queues(OWNER)
    started(world, job("due", gpu=4, queue="owner"))
    assert world.evicted() == {"plain": 1}
    world.set_queues(Queue("owner", deserved=size(gpu=16)), Queue("default", deserved=size(gpu=12)))
    assert "more" not in started(world, job("more", gpu=1, queue="owner"))


def test_jobs_count_as_unevictable_while_a_budget_covers_them():
    world = World([node(gpu=8)], queues=[Queue("other")])
    started(world, covered("first", gpu=4))
    world.cache.set_budgets([BUDGET])
    assert "second" not in started(world, covered("second", gpu=1))
    world.cache.set_budgets([])
    assert "second" in world.settle()
    assert world.cache.state.queue_usage.non_preemptible(ROOT) == {}


def stuck_gang(world, **fields):
    """The gang waits for ever for a port that its queue's own job has, and so has space held for it."""
    port = {"ports": [{"containerPort": 80, "hostPort": 80}]}
    world.submit(job("port", [task(**port)]), job("gang", [task(**port, **fields)]))
    world.settle(until=60)
    assert "space is held" in world.reason("gang")


def test_a_hold_for_a_gang_does_not_keep_gpus_that_another_queue_deserves():
    world = World([node(gpu=8)], queues=[OWNER])
    stuck_gang(world, cpu=60, gpu=4)
    started(world, *jobs("due", 8, gpu=1, queue="owner"))
    assert world.pods_by_queue()["owner"] == 8


def test_runs_that_renew_a_minimum_runtime_do_not_keep_what_another_queue_deserves():
    world = World([node(gpu=8)], queues=[Queue("default", reclaim_min_runtime=100), OWNER])
    stuck_gang(world, cpu=1)
    for number in range(40):
        world.submit(job(f"run{number}", gpu=1), at=60 + 30 * number, duration=90)
    world.submit(job("due", gpu=8, queue="owner"), at=200)
    assert "due" in world.settle(until=200 + 30 + 100)


@pytest.mark.parametrize(
    ("selector", "queue", "starts"),
    [
        ({}, "owner", True),
        ({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["mine"]}]}, "owner", True),
        ({"matchLabels": {"batchyard.io/task": "worker"}}, "owner", True),
        ({"matchLabels": {"app": "db"}}, "owner", False),
        ({}, "default", False),
    ],
)
def test_anti_affinity_to_everybody_shuts_out_no_other_queue(selector, queue, starts):
    term = {"labelSelector": selector, "topologyKey": "zone"}
    world = World([node(gpu=8, labels={"zone": "a"})], queues=[OWNER])
    started(world, job("loner", cpu=1, pod={"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}))
    worker = replace(task(gpu=1), labels={"app": "db", "batchyard.io/task": "worker"})
    assert ("first" in started(world, job("first", [worker], queue=queue))) == starts
    world.cache.set_node(node("n2", gpu=8, labels={"zone": "b"}))
    started(world, job("second", [worker], queue=queue))
    assert world.nodes_of("second") == ["n2"]


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_queue_gets_no_less_beside_unevictable_work_than_beside_any_other(seed):
    chance = random.Random(seed)
    resource, parents = chance.choice(["gpu", "cpu"]), {"org": ROOT, "a": "org", "b": "org", "c": ROOT}
    queues = [
        Queue(
            name,
            deserved=size(**{resource: chance.choice([None, None, 2, 5, 12])}),
            parent=parent,
            weight=chance.choice([1, 1, 3]),
            priority=chance.choice([0, 0, 0, 1]),
        )
        for name, parent in parents.items()
    ]
    preemptor, *others = chance.sample(["a", "b", "c", "default"], 4)
    total = chance.choice([8, 12, 16])

    def flood(queue):
        return job(queue, replicas=total, minimum=1, queue=queue, **{resource: 1})

    def hog(name):
        replicas = chance.choice([1, 2, 4, total])
        fields = {"queue": chance.choice(others), "replicas": replicas, resource: 1}
        fields["minimum"] = chance.choice([1, replicas])
        return covered(name, **fields) if chance.random() < 0.3 else job(name, preemptible=False, **fields)

    def pods_beside(work):
        world = World([node(**{resource: total})], queues=queues)
        world.cache.set_budgets([BUDGET])
        started(world, *work)
        return started(world, flood(preemptor)).get(preemptor, 0), world.evicted()

    pods, evicted = pods_beside([hog(f"hog{number}") for number in range(12)])
    assert pods >= pods_beside(map(flood, others))[0]
    assert evicted == {}
