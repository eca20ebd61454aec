"""One plan for each claim, and as little work thrown away as will do."""

import pytest

from batchyard_scheduler.model.decisions import Cause
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.simulation.report import report
from tests.scheduler.world import World, job, jobs, node, nodes, size

HOUR = 3600
OWNERS = [Queue("guest"), Queue("owner", deserved=size(gpu=8))]


def causes(world):
    return {name: each.cause for name, run in world.runs.items() for _, each in run.evictions}


def test_a_job_reclaims_and_preempts_in_one_plan():
    world = World(
        [node(gpu=8)], [job("low", queue="owner", gpu=4), job("loan", queue="guest", gpu=4)], OWNERS
    )
    world.submit(job("urgent", queue="owner", gpu=8, priority=100), at=10)
    assert (world.settle(until=HOUR), world.started("urgent")) == ({"urgent": 1}, 10)
    assert causes(world) == {"low": Cause.PREEMPTED, "loan": Cause.RECLAIMED}


def test_such_a_plan_preempts_whatever_keeps_the_queue_within_its_share():
    lows = [job(f"low{each}", queue="owner", gpu=4, pod={"nodeName": each}) for each in ("n1", "n2")]
    world = World(
        nodes(2, gpu=8),
        [*lows, *jobs("loan", 8, queue="guest", gpu=1)],
        [Queue("guest", weight=9), OWNERS[1]],
    )
    world.submit(job("urgent", queue="owner", gpu=8, priority=100), at=10)
    world.settle(until=60)
    assert (world.started("urgent"), world.pods_by_queue()) == (10, {"owner": 1, "guest": 8})


def test_nothing_is_evicted_for_a_job_that_the_same_cycle_would_evict():
    world = World([node(gpu=2, memory="96Gi")], queues=[Queue("guests"), Queue("lab", deserved=size(gpu=2))])
    world.submit(job("index", queue="guests", memory="48Gi"))
    world.submit(job("render", queue="guests", gpu=2, memory="48Gi"), at=1)
    world.submit(
        job("prep", queue="lab", memory="48Gi"), job("train", queue="lab", gpu=2, memory="48Gi"), at=10
    )
    assert (world.settle(until=600), world.evicted()) == ({"index": 1, "train": 1}, {"render": 1})


def test_nothing_is_moved_for_a_borrower_before_an_owner_has_reclaimed():
    world = World(nodes(2, gpu=8), queues=[Queue("guests", deserved=size(gpu=8)), OWNERS[1]])
    for at, (name, gpus, where) in enumerate([("left", 5, "n1"), ("right", 3, "n2"), ("small", 1, "n2")]):
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [where]}]}
        liking = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}
        pod = {"affinity": {"nodeAffinity": liking}}
        world.submit(job(name, queue="guests", gpu=gpus, movable=True, pod=pod), at=at, stop_seconds=30)
    world.submit(job("extra", queue="guests", gpu=6), job("owed", queue="owner", gpu=8), at=10)
    world.settle(until=600)
    assert (world.started("owed"), world.started("extra")) == (40, None)


@pytest.mark.parametrize(
    ("claimant", "other"), [({"queue": "owner"}, "guest"), ({"queue": "guest", "priority": 1}, "guest")]
)
def test_no_job_starts_in_room_that_a_claim_is_about_to_take(claimant, other):
    world = World([node(gpu=8)], [job("old", queue="guest", gpu=6)], OWNERS)
    world.submit(job("claim", gpu=8, **claimant), job("late", queue=other, gpu=2), at=10)
    assert (world.settle(until=20), world.started("late")) == ({"claim": 1}, None)


def test_the_victim_is_the_one_with_least_work_to_lose_in_any_queue():
    world = World([node(gpu=8)], jobs("old", 6, queue="guest", gpu=1), [*OWNERS, Queue("other")])
    world.submit(job("pair", queue="other", replicas=2, gpu=1), at=HOUR)
    world.submit(job("owed", queue="owner", gpu=1), at=HOUR + 60)
    world.settle(until=HOUR + 60)
    assert (world.started("owed"), world.runs["pair"].job.evictions) == (HOUR + 60, 1)


def test_a_large_gang_is_not_evicted_for_a_small_job_where_a_small_one_serves():
    world = World([node(gpu=16)], [job("small", queue="guest", gpu=1)], OWNERS)
    world.submit(job("gang", queue="guest", replicas=15, gpu=1), at=9 * HOUR)
    world.submit(job("owed", queue="owner", gpu=1), at=9 * HOUR + 5)
    world.settle(until=9 * HOUR + 5)
    assert world.evicted() == {"small": 1}


def test_a_job_that_keeps_being_preempted_gains_protection():
    world = World([node(gpu=1)])
    world.submit(job("low", gpu=1), duration=3000)
    for number in range(1, 9):
        world.submit(job(f"high{number}", gpu=1, priority=1), at=2000 * number, duration=10)
    world.settle(until=10_500)
    assert "job low was evicted 4 times, and is safe for 60 minutes" in world.reason("high5")
    world.settle(until=20_000)
    assert (world.runs["low"].phase, world.evicted()) == ("Completed", {"low": 4})


def busy(work, queues=OWNERS, gpus=8, **config):
    """For six hours, a job of no consequence ends every two minutes."""
    world = World([node(gpu=gpus)], work, queues, **config)
    for number in range(180):
        world.submit(job(f"tick{number}", cpu=1), at=120 * number, duration=10)
    return world


def test_a_job_that_keeps_being_reclaimed_stops_borrowing_on_a_busy_cluster():
    world = busy([job("loan", queue="guest", gpu=8)])
    for number in range(1, 7):
        world.submit(job(f"owed{number}", queue="owner", gpu=8), at=1000 * number, duration=10)
    world.settle(until=7000)
    assert [world.started(f"owed{number}") for number in range(1, 7)] == list(range(1000, 7000, 1000))
    assert (world.evicted(), world.reason("loan")[:22]) == ({"loan": 4}, "it was evicted 4 times")
    assert "loan" in world.settle(until=4000 + HOUR)


@pytest.mark.parametrize(
    ("claimant", "config", "wait"),
    [
        ({"queue": "owner"}, {}, 0),
        ({"queue": "guest", "priority": 1}, {}, 45),
        ({"queue": "other"}, {}, 4 * HOUR),
        ({"queue": "other"}, {"eviction_patience_seconds": 600}, 600),
        ({"queue": "other"}, {"eviction_patience_seconds": 0}, 0),
    ],
)
def test_on_a_busy_cluster_only_what_is_deserved_is_taken_from_a_long_run_at_once(claimant, config, wait):
    world = busy(jobs("old", 8, queue="guest", gpu=1), [*OWNERS, Queue("other")], **config)
    world.submit(job("claim", gpu=1, **claimant), at=HOUR + 30)
    if wait:
        world.settle(until=HOUR + 40)
        assert "it evicts long runs only after a wait of up to" in world.reason("claim")
    world.settle(until=HOUR + 30 + wait)
    assert world.started("claim") == HOUR + 30 + wait


def test_an_urgent_job_takes_another_queues_new_borrower_rather_than_its_own_long_run():
    world = busy(jobs("old", 8, queue="owner", gpu=1), gpus=9)
    world.submit(job("new", queue="guest", gpu=1), at=HOUR)
    world.submit(job("urgent", queue="owner", gpu=1, priority=1), at=HOUR + 30)
    world.settle(until=HOUR + 30)
    assert (world.started("urgent"), world.evicted()) == (HOUR + 30, {"new": 1})


def test_gpu_time_is_reported_as_useful_lost_and_idle():
    world = World([node(gpu=8)], [job("loan", queue="guest", gpu=8)], OWNERS)
    world.submit(job("owed", queue="owner", gpu=2), at=100)
    world.settle(until=400)
    assert report(world)["gpuTime"] == {"useful": 600 / 3200, "lost": 800 / 3200, "idle": 1800 / 3200}


def test_avoided_nodes_bind_only_that_users_jobs_that_can_run_elsewhere():
    world = World(nodes(2, gpu=2))
    world.cache.set_cluster_object("avoided", "ann", ("n1",))
    world.submit(*jobs("ann", 3, user="ann", gpu=1), job("pinned", user="ann", cpu=1, pod={"nodeName": "n1"}))
    world.submit(job("bob", user="bob", gpu=1), at=5)
    world.settle(until=5)
    assert [world.nodes_of(each) for each in ("ann0", "ann1", "ann2", "pinned", "bob")] == [
        ["n2"],
        ["n2"],
        [],
        ["n1"],
        ["n1"],
    ]
    assert "1 is avoided for now" in world.reason("ann2")
    world.cache.set_cluster_object("avoided", "ann", None)
    world.cycle()
    assert world.nodes_of("ann2") == ["n1"]
