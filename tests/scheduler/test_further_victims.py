"""An extender's preempt verb may name pods that must go on top of those that it was offered."""

import pytest

from batchyard_scheduler.extenders.questions import Answer
from batchyard_scheduler.extenders.settings import ExtenderSettings
from batchyard_scheduler.model.queue import Queue
from tests.scheduler.test_properties import no_swallowed_faults  # noqa: F401
from tests.scheduler.world import World, job, node, size

QUEUES = [Queue("plain"), Queue("entitled", deserved=size(cpu=4)), Queue("keeper", reclaimable=False)]


def naming(names, work, gpu=1, **config):
    """A full node, whose extender wants the pods of these jobs gone with any victim."""
    extenders = (ExtenderSettings("x", preempt_verb="preempt"),)
    world = World([node(gpu=gpu)], work, QUEUES, extenders=extenders, **config)

    def answer(question):
        named = [
            key
            for name in names
            if name != question.job and name in world.runs
            for key in world.runs[name].pods
        ]
        further = tuple(key for key in named if key not in question.victims["n1"])
        return Answer({"n1": "it needs others"}, further_victims={"n1": further}) if further else Answer()

    world.scheduler.ask_extender = answer
    world.settle()
    return world


@pytest.mark.parametrize(
    ("fields", "objection"),
    [
        ({}, None),
        ({"priority": 1}, None),
        ({"queue": "plain", "priority": 9}, None),
        ({"priority": 2}, "an extender needs job named evicted too, whose priority is higher"),
        ({"queue": "entitled"}, "which is within what its queue deserves"),
        ({"queue": "keeper"}, "queue keeper is not reclaimable"),
        ({"preemptible": False}, "job named is not preemptible"),
    ],
)
def test_a_further_victim_goes_unless_it_is_protected(fields, objection):
    work = [job("named", cpu=1, **fields), job("bystander"), job("low", gpu=1)]
    world = naming(["named"], work, actions=("allocate", "preempt"))
    world.submit(job("high", gpu=1, priority=1), at=10)
    assert ("high" in world.settle(until=100)) == (objection is None)
    assert world.evicted() == ({} if objection else {"named": 1, "low": 1})
    assert objection is None or world.reason("high").endswith(objection)


def test_a_reclaim_takes_a_further_victim_from_the_preemptors_own_queue():
    world = naming(["own"], [job("own", cpu=1, queue="plain"), job("borrower", gpu=2)], gpu=2)
    world.submit(job("due", gpu=1, queue="plain"), at=10)
    assert "due" in world.settle(until=10)
    assert world.runs["own"].evictions[0][1].message == "an extender chose it to make room for job due"


def test_two_peers_that_an_extender_names_for_each_other_do_not_take_turns():
    world = naming(["first", "second"], [job("first", gpu=1, priority=1), job("low", gpu=1)], gpu=2)
    world.submit(job("second", gpu=1, priority=1), at=10)
    assert "second" in world.settle(until=1000)
    assert world.evicted() == {"first": 1, "low": 1}
