"""Shares that count as little must not keep whole GPUs from other queues."""

import random

import pytest

from batchyard_scheduler.model.devices import GPU
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.selectors import equal_to
from tests.scheduler.test_properties import SEEDS, no_swallowed_faults  # noqa: F401
from tests.scheduler.world import World, job, jobs, node, nodes, size


def contest(queues, sharers=8, claimant_gpu=1, **fields):
    """Queue a has one share on each GPU when b asks for all eight."""
    world = World(nodes(1, gpu=8), jobs("a", sharers, gpu=0.51, queue="a", **fields), queues)
    assert len(world.settle()) == sharers
    world.submit(*jobs("b", 8, gpu=claimant_gpu, queue="b"))
    world.settle(until=100_000)
    return world


@pytest.mark.parametrize("claimant_gpu", [1, 0.6])
@pytest.mark.parametrize("preemptible", [True, False])
def test_a_queue_gets_what_it_deserves_from_shares_within_their_quota(preemptible, claimant_gpu):
    queues = [Queue("a", deserved=size(gpu=5)), Queue("b", deserved=size(gpu=3))]
    world = contest(queues, claimant_gpu=claimant_gpu, preemptible=preemptible)
    assert world.pods_by_queue() == {"a": 5, "b": 3}
    assert list(world.evicted().values()) == [1, 1, 1]


def test_the_victim_is_told_why():
    world = contest([Queue("a", deserved=size(gpu=7)), Queue("b", deserved=size(gpu=1))])
    [(_, eviction)] = [each for run in world.runs.values() for each in run.evictions]
    assert eviction.message == (
        f"reclaimed for job b0 of queue b: with the remainders of its shared GPUs, queue a occupied 8 {GPU}, "
        "which is more than its share"
    )


@pytest.mark.parametrize("sharers", [8, 6, 4])
def test_equal_queues_end_with_as_many_gpus_each(sharers):
    assert contest([Queue("a"), Queue("b")], sharers).pods_by_queue() == {"a": 4, "b": 4}


def test_shares_within_their_quota_lose_nothing_to_a_queue_that_has_none():
    assert contest([Queue("a", deserved=size(gpu=5)), Queue("b")]).evicted() == {}


def test_a_queue_that_is_not_reclaimable_keeps_its_remainders():
    queues = [Queue("a", reclaimable=False), Queue("b", deserved=size(gpu=3))]
    assert contest(queues).evicted() == {}


def test_an_unevictable_share_within_the_quota_is_safe_whatever_its_queues_other_shares_occupy():
    queues = [Queue("a", deserved=size(gpu=5)), Queue("b", deserved=size(gpu=3))]
    wish = {"nodeSelector": {"pool": "b"}}
    cluster = [node("n1", gpu=1, labels={"pool": "b"}), node("n2", gpu=7)]
    world = World(cluster, [job("safe", gpu=0.51, queue="a", preemptible=False, pod=wish)], queues)
    world.submit(*jobs("a", 7, gpu=0.51, queue="a"), at=1)
    world.submit(job("b", gpu=1, queue="b", pod=wish), at=2)
    assert "safe" in world.settle(until=100)


def test_the_remainders_count_for_the_ancestors():
    queues = [
        Queue("team", deserved=size(gpu=5)),
        Queue("a", parent="team", deserved=size(gpu=1)),
        Queue("b", deserved=size(gpu=3)),
    ]
    assert contest(queues).pods_by_queue() == {"a": 5, "b": 3}


@pytest.mark.parametrize("quotas", [(5, 3), (None, None)])
def test_a_gpu_that_frees_does_not_go_to_a_queue_that_would_lose_it_at_once(quotas):
    queues = [Queue(name, deserved=size(gpu=each)) for name, each in zip("ab", quotas, strict=True)]
    world = World(nodes(1, gpu=8), jobs("a", 20, gpu=0.51, queue="a"), queues)
    world.submit(*jobs("b", 30, gpu=1, queue="b"), at=10, duration=4000)
    world.run(until=20)
    at_first = world.evicted()
    world.run(until=20_000)
    assert world.evicted() == at_first
    assert world.pods_by_queue()["b"] == len(at_first) >= 3


@pytest.mark.parametrize("pool", [None, {"pool": "b"}])
def test_an_idle_guarantee_is_kept_as_whole_gpus(pool):
    queues = [Queue("a"), Queue("b", guarantee=size(gpu=3), pool=equal_to(pool))]
    cluster = [node("n1", gpu=4), node("n2", gpu=4, labels={"pool": "b"})]
    world = World(cluster, jobs("a", 6, gpu=0.51, queue="a"), queues)
    assert len(world.settle()) == 5
    world.submit(job("whole", gpu=1, queue="a"), job("small", gpu=0.4, queue="a"))
    assert world.settle().keys() & {"whole", "small"} == {"small"}
    for name in ("a5", "whole"):
        assert f"needed for 3 {GPU} guaranteed to other queues" in world.reason(name)
    evicted = world.evicted()
    world.submit(job("owner", gpu=1, replicas=3, queue="b"))
    assert world.settle()["owner"] == 3
    assert world.evicted() == evicted


@pytest.mark.parametrize("seed", SEEDS)
def test_no_queue_waits_for_gpus_that_it_deserves_and_the_cluster_settles(seed):
    chance = random.Random(seed)
    deserved = {name: chance.choice([0, 1, 2, 3]) for name in "pqrs"}
    queues = [
        Queue(name, deserved=size(gpu=amount or None), weight=chance.choice([1, 1, 3]))
        for name, amount in deserved.items()
    ]
    world = World(nodes(3, gpu=4), queues=queues)
    for number in range(chance.randint(10, 40)):
        gpu = chance.choice([0.1, 0.35, 0.51, 0.51, 0.7, 1])
        world.submit(job(f"j{number}", queue=chance.choice("pqrs"), gpu=gpu), at=chance.randrange(600))
    world.run(until=200 * 86_400)
    world.settle(until=210 * 86_400)
    assert all(at < 100 * 86_400 for run in world.runs.values() for at, _ in run.evictions)
    for queue, amount in deserved.items():
        own = [name for name, run in world.runs.items() if run.job.queue == queue]
        occupied = {each for name in own if world.nodes_of(name) for each in world.devices_of(name) or [name]}
        assert len(occupied) >= amount or all(map(world.nodes_of, own)), queue
