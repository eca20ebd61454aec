from dataclasses import replace

import pytest

from batchyard_scheduler.model.disruption import DisruptionBudget
from batchyard_scheduler.model.job import SchedulingState
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.simulation.recording import record, restore
from tests.scheduler.world import World, job, jobs, node, nodes, size, task


def running(cluster, work, queues=(), stop_seconds=0, **config):
    world = World(cluster, queues=queues, **config)
    world.submit(*work, stop_seconds=stop_seconds)
    world.settle()
    return world


def test_one_spare_pod_is_enough():
    world = running([node(cpu=11)], [job("low", replicas=11, minimum=1, cpu=1)])
    world.submit(job("high", cpu=1, priority=1))
    assert (world.settle(), world.evicted()) == ({"low": 10, "high": 1}, {"low": 1})
    assert (
        world.runs["low"].evictions[0][1].message == "preempted for job high, whose priority is 1 against 0"
    )


def test_spare_pods_go_first_and_then_a_gang_goes_whole():
    world = running(
        [node(gpu=8)],
        [job("elastic", replicas=4, minimum=2, gpu=1, priority=1), job("gang", replicas=4, gpu=1)],
    )
    world.submit(job("first", gpu=2, priority=9))
    assert world.settle() == {"elastic": 2, "gang": 4, "first": 1}
    world.submit(job("second", gpu=1, priority=9))
    world.settle()
    assert world.evicted() == {"elastic": 2, "gang": 4}


def test_a_tasks_own_minimum_is_not_spare():
    low = job("low", [task("ps", 2, gpu=1), task("worker", 4, minimum=1, gpu=1)])
    world = running([node(gpu=6)], [low])
    world.submit(job("high", gpu=3, priority=1))
    world.settle()
    assert world.tasks_of("low") == {"ps": 2, "worker": 1}


def test_nobody_is_evicted_unless_the_whole_gang_then_fits():
    world = running([node(gpu=4)], [*jobs("low", 3, gpu=1), job("peer", gpu=1, priority=5)])
    world.submit(job("high", replicas=4, gpu=1, priority=5))
    assert ("high" in world.settle(), world.evicted()) == (False, {})


def test_victims_that_turn_out_not_to_be_needed_are_spared():
    cluster = nodes(2, gpu=3)
    small = [job(f"small-{each.name}", gpu=1, pod={"nodeName": each.name}) for each in cluster]
    world = running(cluster, [*small, job("wide", replicas=2, gpu=2, priority=1)])
    world.submit(job("high", replicas=4, gpu=1, priority=9))
    world.settle()
    assert world.evicted() == {"wide": 2}


def test_the_lowest_priority_and_then_the_newest_goes():
    world = running([node(gpu=3)], [job("older", gpu=1), job("middling", gpu=1, priority=1)])
    world.submit(job("newer", gpu=1), at=5)
    world.submit(job("high", gpu=1, priority=9), at=9)
    world.settle(until=9)
    assert world.evicted() == {"newer": 1}


def test_a_full_quota_is_freed_by_preemption_too():
    world = running([node(gpu=8)], jobs("low", 2, gpu=1), [Queue("default", size(gpu=2))])
    world.submit(job("high", gpu=1, priority=1))
    assert sorted(world.settle()) == ["high", "low0"]


@pytest.mark.parametrize(
    ("victim", "preemptor", "config"),
    [
        ({"preemptible": False}, {}, {}),
        ({"critical": True}, {}, {}),
        ({"priority": 1}, {}, {}),
        ({}, {"may_evict": False}, {}),
        ({}, {}, {"actions": ("allocate", "reclaim")}),
    ],
)
def test_nothing_is_evicted_where_preemption_is_not_allowed(victim, preemptor, config):
    world = running([node(gpu=1)], [job("low", gpu=1, **victim)], **config)
    world.submit(job("high", gpu=1, priority=1, **preemptor))
    assert world.settle(until=600) == {"low": 1}


def test_a_disruption_budget_protects_a_gang_that_it_would_not_let_go_whole():
    gang = job("gang", [replace(task(replicas=2, gpu=1), labels={"app": "db"})], priority=-1)
    world = running([node(gpu=3)], [gang, job("other", gpu=1)])
    budget = {
        "metadata": {"namespace": "default", "name": "db"},
        "spec": {"selector": {"matchLabels": {"app": "db"}}},
    }
    world.cache.set_budgets([DisruptionBudget.from_manifest(budget | {"status": {"disruptionsAllowed": 1}})])
    world.submit(*jobs("high", 2, gpu=1, priority=1))
    world.settle()
    assert world.evicted() == {"other": 1}
    assert "PodDisruptionBudget db protects job gang" in world.reason("high1")


def test_a_victim_requeues_and_starts_over():
    world = World([node(gpu=1)])
    world.submit(job("low", gpu=1), duration=100)
    world.submit(job("high", gpu=1, priority=1), at=50, duration=20)
    world.run()
    assert [run.finished_at for run in world.runs.values()] == [170, 70]


def test_a_nomination_outlasts_a_restart_and_keeps_others_off():
    world = running([node(gpu=4)], [job("low", gpu=2)], stop_seconds=20)
    world.submit(job("high", gpu=4, priority=1))
    world.settle()
    assert world.reason("high") == "its place on n1 is kept for it; it waits for other jobs' pods to stop"
    world.submit(job("sneaky", gpu=1, priority=9, may_evict=False))
    assert world.settle(until=19) == {}
    restarted = restore(record(world.scheduler, world.now))
    restarted.run(until=20)
    assert {name: run.phase for name, run in restarted.runs.items()} == {
        "low": "Pending",
        "high": "Running",
        "sneaky": "Pending",
    }


def test_a_nominee_takes_other_space_that_frees_first():
    world = running(nodes(2, gpu=1), [job("low", gpu=1), job("peer", gpu=1, priority=1)], stop_seconds=20)
    world.submit(job("high", gpu=1, priority=1))
    world.settle(until=5)
    world.end("peer")
    assert (world.settle(), world.runs["high"].pods_in(SchedulingState.NOMINATED)) == ({"high": 1}, [])


def test_a_victim_that_never_exits_is_given_up_on():
    world = running(nodes(2, gpu=8), [job("sound", gpu=8, priority=1, pod={"nodeName": "n2"})])
    world.submit(job("stuck", gpu=8, pod={"nodeName": "n1"}), stop_seconds=float("inf"))
    world.submit(job("high", gpu=8, priority=9), at=1)
    assert (world.settle(until=60), world.evicted()) == ({"sound": 1}, {"stuck": 1})
    world.settle(until=61)
    assert (world.nodes_of("high"), len(world.runs["stuck"].pods_in(SchedulingState.STUCK))) == (["n2"], 1)


def test_a_victim_that_is_only_slow_is_waited_for_if_there_is_no_other_place():
    world = running([node(gpu=8)], [job("slow", gpu=4)], stop_seconds=200)
    world.submit(job("high", gpu=8, priority=9), job("filler", gpu=4), at=1)
    world.settle(until=150)
    assert world.reason("high") == "its place is kept for it, but a pod on n1 is stuck terminating"
    assert (world.settle(until=2000), world.started("high"), len(world.runs["slow"].evictions)) == (
        {"high": 1},
        201,
        1,
    )


def test_space_is_not_kept_for_ever_behind_a_stuck_pod():
    world = running(
        [node(gpu=8)], [job("stuck", gpu=4)], stop_seconds=float("inf"), reserve_after_seconds=1e9
    )
    world.submit(job("high", gpu=8, priority=9), at=1)
    world.submit(job("small", gpu=4, priority=1), at=2)
    assert (world.settle(until=660), "small" in world.settle(until=661)) == ({}, True)


def scattered(**fields):
    """Two nodes of 4 GPUs with 2 in use on each."""
    world = running(
        nodes(2, gpu=4), [job("left", gpu=2, **fields), job("filler", gpu=2), job("right", gpu=2)]
    )
    world.end("filler")
    return world


def test_consolidation_moves_a_job_that_allows_it():
    world = scattered(movable=True)
    world.submit(job("whole", gpu=4))
    assert (world.settle(), world.evicted()) == ({"left": 1, "right": 1, "whole": 1}, {"left": 1})
    assert (world.nodes_of("whole"), world.nodes_of("left")) == (["n1"], ["n2"])


@pytest.mark.parametrize(
    "fields", [{}, {"movable": True, "pod": {"nodeName": "n1"}}], ids=["unwilling", "no new place"]
)
def test_consolidation_moves_no_job_that_forbids_it_or_has_nowhere_to_go(fields):
    world = scattered(**fields)
    world.submit(job("whole", gpu=4))
    assert ("whole" in world.settle(), world.evicted()) == (False, {})


def test_a_job_whose_gpus_have_idled_goes_first_among_equal_victims():
    world = World(nodes(40, gpu=1), [job("old", gpu=1)])
    world.settle(until=500)
    world.submit(*jobs("young", 39, gpu=1))
    world.settle(until=600)
    world.cache.set_cluster_object("idle_jobs", "old", True)
    world.submit(job("high", gpu=1, priority=1))
    world.settle()
    assert world.evicted() == {"old": 1}
