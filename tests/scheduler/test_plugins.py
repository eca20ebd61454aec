import logging

import numpy as np
import pytest

from batchyard_scheduler.framework.plugin import Plugin, Wait
from batchyard_scheduler.model.job import SchedulingState
from batchyard_scheduler.model.reason import Reason
from batchyard_scheduler.simulation.recording import record
from tests.scheduler.world import World, job, jobs, node, nodes, task

JOB_POINTS = [
    "pre_enqueue",
    "admit",
    "pre_filter",
    "filter",
    "pre_score",
    "score",
    "add_pod",
    "reserve",
    "permit",
]


def plugin(**points):
    return type(
        "Test", (Plugin,), {"name": "test"} | {key: staticmethod_of(value) for key, value in points.items()}
    )()


def staticmethod_of(function):
    return lambda self, *arguments: function(*arguments)


def test_the_points_are_called_in_order():
    calls = []
    points = ["open_session", *JOB_POINTS, "close_session"]
    recorder = plugin(**{name: lambda *_, name=name: calls.append(name) for name in points})
    World([node()], [job("a")], plugins=[recorder]).cycle()
    assert list(dict.fromkeys(calls)) == points


def job_in(arguments):
    return next(
        (each for each in (getattr(each, "job", each) for each in arguments) if hasattr(each, "tasks")), None
    )


@pytest.mark.parametrize(
    "point",
    ["queue_order", "job_order", "task_order", "minimum", *JOB_POINTS],
)
def test_a_plugin_that_raises_costs_one_job_its_turn(point):
    def fail_for_bad(*arguments):
        if is_broken and job_in(arguments).name == "bad":
            raise RuntimeError("oops")
        return 0 if point.endswith("order") else None

    is_broken, tasks = True, [task("a", gpu=1), task("b", gpu=1)]
    world = World(
        [node(gpu=4)], [job("bad", tasks), job("good", tasks)], plugins=[plugin(**{point: fail_for_bad})]
    )
    world.cycle()
    assert (world.nodes_of("bad"), len(world.nodes_of("good"))) == ([], 2)
    assert world.reason("bad") == f"plugin test failed in {point}: RuntimeError('oops')"
    is_broken = False
    world.run(until=10)
    assert world.started("bad") == 1


def test_a_failing_job_is_tried_ever_less_often():
    times = []
    world = World(
        [node()], [job("a")], plugins=[plugin(permit=lambda session, *_: times.append(session.now) or 1 / 0)]
    )
    for world.now in range(20):
        world.cycle()
    assert times == [0, 1, 3, 7, 15]


def test_a_session_hook_that_raises_costs_nothing():
    broken = plugin(open_session=lambda _: 1 / 0, close_session=lambda _: 1 / 0)
    assert World([node()], [job("a")], plugins=[broken]).settle() == {"a": 1}


def test_a_refusal_of_one_job_is_not_shared_with_others_of_its_shape():
    gate = plugin(pre_enqueue=lambda _, job: Reason("Unpaid", "not paid for") if job.name == "a0" else None)
    assert World([node()], jobs("a", 2), plugins=[gate]).settle() == {"a1": 1}


def test_no_score_lets_a_refused_node_in():
    scorer = plugin(score=lambda cycle_state: np.array([np.inf, np.nan]))
    world = World([node("n1", ready=False), node("n2")], [job("a")], plugins=[scorer])
    world.settle()
    assert world.nodes_of("a") == ["n2"]


class KeepApart(Plugin):
    """Keeps the job `shy` off nodes with a pod of `loud`, by state that is computed once."""

    name = "apart"

    def pre_filter(self, cycle_state):
        cycle_state.state[self.name] = np.zeros(len(cycle_state.nodes))
        for each in cycle_state.nodes.nodes:
            for pod in cycle_state.pods_on(each.name):
                self.add_pod(cycle_state, pod)

    def add_pod(self, cycle_state, pod, step=1):
        cycle_state.state[self.name][cycle_state.nodes.columns[pod.node]] += step * (pod.job == "loud")

    def remove_pod(self, cycle_state, pod):
        self.add_pod(cycle_state, pod, -1)

    def filter(self, cycle_state):
        return cycle_state.state[self.name] == 0 if cycle_state.job.name == "shy" else None


def test_victim_trials_keep_a_plugins_state_true():
    world = World([node()], [job("quiet", priority=-1), job("loud")], plugins=[KeepApart()])
    world.settle()
    world.submit(job("shy", priority=1))
    world.run(until=0)
    assert (world.nodes_of("shy"), world.evicted()) == (["n1"], {"loud": 1})


def test_a_plugin_protects_a_victim():
    guard = plugin(
        post_filter=lambda _, victim: Reason("Dear", "it is dear") if victim.job.name == "low1" else None
    )
    world = World(nodes(2, gpu=1), jobs("low", 2, gpu=1), plugins=[guard])
    world.settle()
    world.submit(*jobs("high", 2, gpu=1, priority=1))
    assert sorted(world.settle()) == ["high0", "low1"]
    assert "no eviction is possible: it is dear" in world.reason("high1")


def awaiting_approval(answer):
    released = []
    approver = plugin(
        permit=lambda session, job, _: answer(session.now) if job.name == "a" else None,
        unreserve=lambda job: released.append(job.name),
    )
    return World([node(gpu=1)], [job("a", gpu=1), job("b", gpu=1)], plugins=[approver]), released


def test_a_job_that_waits_for_a_permit_keeps_its_place_and_starts_when_allowed():
    world, released = awaiting_approval(lambda now: Wait(60, "awaiting approval") if now < 10 else None)
    assert (world.settle(until=5), world.reason("a")) == ({}, "awaiting approval")
    stored = record(world.scheduler, world.now)
    assert (stored.jobs[0].permit_until, [pod.state for pod in stored.pods]) == (
        60,
        [SchedulingState.NOMINATED],
    )
    assert (world.settle(until=20), world.started("a"), released) == ({"a": 1}, 10, [])


@pytest.mark.parametrize(("answer", "gives_way_at"), [(Wait(8, "soon"), 8), (Reason("No", "never"), 0)])
def test_a_permit_that_times_out_or_is_refused_frees_the_place(answer, gives_way_at):
    world, released = awaiting_approval(lambda now: answer)
    assert (world.settle(until=20), world.started("b"), released) == ({"b": 1}, gives_way_at, ["a"])


def test_the_debug_level_traces_each_decision(caplog):
    caplog.set_level(logging.DEBUG, "batchyard_scheduler")
    world = World([node(gpu=1)], [job("low", gpu=1)])
    world.submit(job("high", gpu=1, priority=1), at=1)
    world.run()
    assert {
        "job low is placed on n1",
        "job high waits (NoNodeFits): 0 of 1 nodes fit: 1 lacks free nvidia.com/gpu (1 asked, none free)",
        "job low loses 1 pods: preempted for job high, whose priority is 1 against 0",
        "job high is nominated to n1",
    } <= set(caplog.messages)
