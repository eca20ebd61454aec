"""No gang that can fit waits for ever: holds on different nodes, and turns beyond a queue's share."""

import pytest

from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.selectors import equal_to
from tests.scheduler.world import World, job, jobs, node, nodes, size

HOUR = 3600


@pytest.mark.parametrize("is_confined", [True, False])
def test_gangs_that_need_different_nodes_are_held_for_at_once(is_confined):
    cluster = [node(name, gpu=8, labels={"pool": name}) for name in ("east", "west")]
    queues = [
        Queue("a", pool=equal_to({"pool": "east"})),
        Queue("b", pool=equal_to({"pool": "west"}) * is_confined),
    ]
    world = World(cluster, [job("notebook", queue="a", gpu=1, preemptible=False)], queues)
    world.submit(job("first", queue="a", gpu=8), at=5)
    world.submit(job("second", queue="b", gpu=8), at=60, duration=60)
    for number in range(8):
        small = job(f"s{number}", queue="b", gpu=1, pod={"nodeSelector": {"pool": "west"}})
        world.submit(small, at=300 * number, duration=400)
    world.settle(until=350)
    assert "1 is held for job second" in world.reason("s1")
    world.settle(until=2400)
    assert (world.started("second"), world.started("first")) == (400, None)


def beside_small_jobs(gang=None, small_queue=None, **config):
    """A gang that needs the whole cluster, on which a job of one GPU always runs."""
    world = World(nodes(2, gpu=8), queues=[Queue("a", **small_queue or {}), Queue("b")], **config)
    for number in range(8):
        world.submit(job(f"s{number}", queue="a", gpu=1), at=3 * HOUR * number, duration=4 * HOUR)
    world.submit(job("big", queue="b", replicas=2, gpu=8, **gang or {}), at=60, duration=3000)
    return world


@pytest.mark.parametrize("after", [HOUR, 2 * HOUR])
def test_a_gang_beyond_its_share_gets_its_turn_and_keeps_it(after):
    world = beside_small_jobs(turn_after_seconds=after)
    world.settle(until=600)
    assert f"its turn comes after a wait of {after // 60} minutes" in world.reason("big")
    world.settle(until=after + 600)
    assert "job big has its turn" in world.reason("s0")
    world.settle(until=24 * HOUR)
    assert (world.started("big"), world.runs["big"].phase, world.evicted()) == (
        60 + after,
        "Completed",
        {"s0": 1},
    )


@pytest.mark.parametrize(("gang", "queue"), [({"may_evict": False}, None), (None, {"reclaimable": False})])
def test_a_gang_that_cannot_evict_gets_its_turn_by_a_hold(gang, queue):
    world = beside_small_jobs(gang, queue)
    world.settle(until=24 * HOUR)
    assert (world.started("big"), world.evicted()) == (7 * HOUR, {})


def test_a_turn_takes_nothing_from_work_within_deserved():
    world = beside_small_jobs(small_queue={"deserved": size(gpu=2)})
    world.settle(until=22 * HOUR)
    assert [world.started(f"s{number}") for number in range(8)] == [3 * HOUR * number for number in range(8)]
    assert (world.started("big"), world.evicted()) == (None, {})


def test_what_a_queue_deserves_is_reclaimed_even_in_a_turn():
    world = beside_small_jobs()
    world.set_queues(Queue("a"), Queue("b"), Queue("owner", deserved=size(gpu=1)))
    world.submit(job("owed", queue="owner", gpu=1), at=HOUR + 100)
    world.settle(until=HOUR + 100)
    assert (world.started("big"), world.started("owed")) == (HOUR + 60, HOUR + 100)


def test_a_gang_within_a_quota_that_has_shrunk_gets_its_turn():
    queues = [Queue(name, deserved=size(gpu=9)) for name in ("physics", "biology")]
    world = World([node(gpu=12)], [job("collide", queue="physics", replicas=12, gpu=1)], queues)
    world.submit(job("fold", queue="biology", replicas=7, gpu=1), at=10)
    assert (world.settle(until=24 * HOUR), world.started("fold")) == ({"fold": 7}, HOUR + 10)


def test_many_large_gangs_get_a_queue_at_most_half_of_the_time():
    world = World(
        [node(gpu=8)], [job("steady", queue="a", replicas=4, minimum=1, gpu=1)], [Queue("a"), Queue("b")]
    )
    world.submit(*jobs("big", 9, queue="b", gpu=8), at=10, duration=3500)
    world.settle(until=6 * HOUR)
    assert [world.started(f"big{number}") for number in range(4)] == [
        HOUR + 10,
        3 * HOUR + 10,
        5 * HOUR + 10,
        None,
    ]


def test_a_queue_with_no_weight_gets_no_turn():
    world = World([node(gpu=8)], [job("steady", gpu=8)], [Queue("scavenge", weight=0)])
    world.submit(job("crawl", queue="scavenge", gpu=1), at=10)
    assert world.settle(until=24 * HOUR) == {"steady": 1}


def test_a_quota_beyond_its_parents_does_not_shield_a_turn():
    queues = [Queue("org", deserved=size(gpu=1)), Queue("b", deserved=size(gpu=99), parent="org")]
    world = World([node(gpu=8)], [job("steady", gpu=1)], [*queues, Queue("owner", deserved=size(gpu=2))])
    world.submit(job("big", queue="b", gpu=8), at=10)
    world.submit(job("owed", queue="owner", gpu=2), at=HOUR + 100)
    world.settle(until=HOUR + 100)
    assert (world.started("big"), world.started("owed")) == (HOUR + 10, HOUR + 100)
