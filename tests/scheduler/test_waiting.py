"""Nobody waits for ever, and waiting costs little."""

import pytest

from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.queries.start_estimate import estimate_start
from tests.scheduler.world import World, job, jobs, node, nodes, size, task


def stream(world, gpus, until=3000, **fields):
    """Ten-minute jobs of one GPU that arrive faster than they end."""
    for number in range(until * gpus // 500):
        world.submit(job(f"s{number}", gpu=1, **fields), at=number * 500 // gpus, duration=600)
    return world


def test_a_large_gang_starts_within_the_threshold_and_one_jobs_length():
    world = stream(World(nodes(2, gpu=8)), 16)
    world.submit(job("gang", replicas=2, gpu=8), at=1000, duration=10)
    world.settle(until=1300)
    assert world.reason("gang").endswith("; space is held for it as it frees")
    assert "held for job gang" in world.reason("s41")
    world.settle(until=3000)
    assert (1000 < world.started("gang") <= 1000 + 600 + 30 + 600, world.evicted()) == (True, {})


def test_a_large_gang_starves_without_a_hold():
    world = stream(World(nodes(2, gpu=8), reserve_after_seconds=1e9), 16)
    world.submit(job("gang", replicas=2, gpu=8), at=1000)
    assert "gang" not in world.settle(until=3000)


def test_a_gang_does_not_starve_under_its_queues_ceiling_either():
    world = stream(World(nodes(4, gpu=8), queues=[Queue("default", size(gpu=8))]), 8)
    world.submit(job("gang", replicas=8, gpu=1), at=1000)
    assert world.settle(until=2300) == {"gang": 8}


def test_a_job_that_never_ends_on_the_nearest_node_does_not_defeat_the_hold():
    world = World(nodes(2, gpu=8), [job("service", gpu=1)])
    stream(world, 15).submit(job("gang", gpu=8), at=1000)
    assert "gang" in world.settle(until=2300)


def half_busy(**limit):
    """A 16-GPU gang has waited a minute for a job on n1 that may run until 600."""
    world = World([*nodes(2, gpu=8), node("other", gpu=1)])
    world.submit(job("first", gpu=8, **limit), duration=600)
    world.submit(job("gang", replicas=2, gpu=8), at=1)
    world.settle(until=60)
    return world


@pytest.mark.parametrize(
    ("running_limit", "fields", "starts"),
    [
        (600, {"gpu": 2, "time_limit": 540}, True),
        (600, {"gpu": 2, "time_limit": 541}, False),
        (600, {"gpu": 2}, False),
        (None, {"gpu": 2, "time_limit": 1}, False),
        (None, {"cpu": 8}, True),
        (None, {"gpu": 1}, True),
        (None, {"gpu": 2, "priority": 1}, True),
    ],
)
def test_who_may_use_held_space(running_limit, fields, starts):
    world = half_busy(time_limit=running_limit)
    world.submit(job("late", **fields), duration=500)
    assert ("late" in world.settle()) == starts
    world.settle(until=600)
    assert world.started("gang") == 600


@pytest.mark.parametrize(
    "gang",
    [
        {"replicas": 3, "gpu": 8},
        {"gpu": 9},
        {"gpu": 8, "pod": {"nodeSelector": {"a": "b"}}},
        {"replicas": 3, "gpu": 5},
    ],
)
def test_a_job_that_could_never_fit_blocks_nobody(gang):
    world = World(nodes(2, gpu=8), [job("busy", gpu=1), job("never", **gang)])
    world.submit(*jobs("late", 15, gpu=1), at=100)
    assert len(world.settle(until=100)) == 16


def test_a_gang_larger_than_its_queues_share_gets_no_hold():
    world = stream(World(nodes(2, gpu=8), queues=[Queue("a")]), 16, queue="a")
    world.submit(job("gang", replicas=2, gpu=8), at=1000)
    assert len(world.settle(until=2900)) == 16


def test_a_queue_at_its_share_holds_nothing_against_another_queues_due():
    queues = [Queue(name, deserved=size(gpu=8)) for name in "ab"]
    world = World(
        nodes(2, gpu=8),
        [*(job(name, gpu=8, queue="a") for name in ("a1", "a2")), job("b", gpu=1, queue="b")],
        queues,
    )
    world.submit(*jobs("late", 7, gpu=1, queue="b"), at=100)
    world.settle(until=100)
    assert (world.pods_by_queue(), world.evicted()) == ({"a": 1, "b": 8}, {})


def test_a_hold_does_not_turn_fair_order_into_first_come():
    world = World([node(gpu=2)], jobs("alice", 6, gpu=1, user="alice"))
    world.submit(job("bob", gpu=1, user="bob"), at=100)
    world.settle(until=200)
    world.end("alice0")
    assert sorted(world.settle()) == ["alice1", "bob"]


def drained():
    world = World(nodes(3, gpu=1), [job("g", replicas=3, gpu=1)])
    world.settle(until=100)
    world.cache.set_node(node("n3", gpu=1, unschedulable=True))
    world.lose_pod("g", "n3")
    world.submit(job("s", gpu=1))
    return world


def test_a_drained_gang_gets_its_node_back():
    world = drained()
    world.settle(until=120)
    world.cache.set_node(node("n3", gpu=1))
    assert world.settle() == {"g": 3}


def test_a_drained_gang_that_gets_no_node_is_released_whole():
    world = drained()
    assert world.settle(until=159) == {"g": 2}
    assert world.settle(until=160) == {"s": 1}
    assert (
        world.runs["g"].evictions[0][1].message
        == "released after 60 s with only 2 of the 3 pods that it needs"
    )


def test_a_gang_that_is_finishing_is_not_stale():
    world = World(nodes(2, gpu=1), [job("g", replicas=3, finished=1, gpu=1)])
    assert (world.settle(until=600), world.evicted()) == ({"g": 2}, {})


class CountAttempts(BuiltIn):
    name, count = "count", 0

    def pre_filter(self, cycle_state):
        self.count += 1


def test_a_backlog_costs_a_new_job_nothing_and_a_matching_node_wakes_it():
    def attempts_for_a_new_job(backlog):
        counter, tasks = CountAttempts(), [task(cpu=1, pod={"nodeSelector": {"rare": "yes"}})]
        world = World(nodes(1000), jobs("b", backlog, tasks=tasks), plugins=[counter])
        world.cycle()
        assert counter.count <= 2
        counter.count = 0
        for name in ("first", "second"):
            world.submit(job(name, cpu=1))
            world.cycle()
            assert world.nodes_of(name)
            world.end(name)
        return world, counter.count

    world, attempts = attempts_for_a_new_job(10_000)
    assert attempts == attempts_for_a_new_job(0)[1] == 2
    world.cache.set_node(node("rare", labels={"rare": "yes"}))
    world.cycle()
    assert world.pods_by_queue() == {"default": 64}


def test_an_unschedulable_job_is_retried_by_the_periodic_flush():
    counter = CountAttempts()
    world = World([node(ready=False)], [job("a")], plugins=[counter])
    counts = []
    for world.now in (0, 1, 29, 30):
        world.cycle()
        counts.append(counter.count)
    assert counts[0] == counts[2] < counts[3]


@pytest.mark.parametrize(
    ("cluster", "tasks"),
    [
        ([node("n1", cpu=7), node("n2", cpu=6)], [task("large", cpu=4), task("small", 3, cpu=3)]),
        (
            [node("n1", cpu=4), node("n2", cpu=5)],
            [task("large", cpu=4), task("picky", cpu=2, pod={"nodeName": "n1"})],
        ),
        (nodes(2, cpu=10), [task("a", 2, cpu=5), task("b", 2, cpu=3), task("c", 2, cpu=2)]),
        (nodes(2, cpu=12), [task("a", 2, cpu=5), task("b", 2, cpu=4), task("c", 2, cpu=3)]),
    ],
)
def test_a_gang_of_mixed_sizes_does_not_fail_through_pod_order(cluster, tasks):
    assert World(cluster, [job("a", tasks)]).settle() == {"a": sum(each.replicas for each in tasks)}


def test_a_free_choice_of_pods_falls_on_those_that_fit():
    world = World(
        [node(cpu=4)], [job("a", [task("large", 2, cpu=3), task("small", 3, cpu=1)], min_available=3)]
    )
    assert world.settle() == {"a": 3}


def test_a_node_that_turned_the_job_away_is_the_last_choice():
    world = World(nodes(2), [job("a", refused_by=("n1",)), job("b", refused_by=("n1", "n2", "n2"))])
    world.settle()
    assert (world.nodes_of("a"), world.nodes_of("b")) == (["n2"], ["n1"])


def test_a_start_estimate_gives_the_position_and_a_time_where_limits_allow():
    work = [
        job("running", gpu=1, time_limit=100),
        job("next", gpu=1, time_limit=50),
        job("open-ended", gpu=1),
    ]
    world = World([node(gpu=1)], [*work, job("last", gpu=1), job("never", gpu=2)])
    world.settle(until=10)
    assert [
        estimate_start(world.scheduler, name, 10)[:3] for name in ("next", "open-ended", "last", "never")
    ] == [
        (1, (), 100),
        (2, ("next",), 150),
        (3, ("next", "open-ended"), None),
        (None, (), None),
    ]


def test_the_line_alternates_between_users():
    world = World([node(gpu=2)], [job("busy", gpu=2, user="carol")])
    world.settle()
    world.submit(*jobs("alice", 3, gpu=1, user="alice"), job("bob", gpu=1, user="bob"))
    world.settle()
    assert estimate_start(world.scheduler, "bob", 0).ahead == ("alice0",)


def test_the_hold_does_not_pass_round_between_two_queues():
    running = [job(name, queue=name, gpu=gpus) for name, gpus in {"x": 5, "y": 4, "z": 11}.items()]
    world = World(nodes(1, gpu=20), running, [Queue(name) for name in "xzy"])
    world.settle()
    for queue, gpus, priority in (("x", 4, 1), ("x", 1, 0), ("y", 6, 1), ("y", 2, 0)):
        world.submit(job(f"{queue}{gpus}", queue=queue, gpu=gpus, priority=priority, may_evict=False))
    world.now = 31
    world.cycle()
    world.cache.waiting.start_afresh()
    for _ in range(6):
        world.cycle()
    assert not world.scheduler.has_work_left
