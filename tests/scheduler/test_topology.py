from dataclasses import replace

import pytest

from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.topology import DEFAULT_LEVELS, Topology, paths_to_try
from tests.scheduler.world import World, job, node, size, task

ZONE, RACK, HOST = (level.label for level in DEFAULT_LEVELS)
IN_RACK = Topology("rack")


def racks(**sizes):
    """The first letter of a rack's name is its zone."""
    return [
        node(f"{rack}-{at}", gpu=8, labels={ZONE: rack[0], RACK: rack[1:], HOST: f"{rack}-{at}"})
        for rack, count in sizes.items()
        for at in range(count)
    ]


def gang(name, replicas, topology=IN_RACK, gpu=8, **fields):
    return job(name, replicas=replicas, gpu=gpu, topology=topology, **fields)


def fill(*names, **fields):
    return [job(f"on-{name}", gpu=8, pod={"nodeName": name}, **fields) for name in names]


def racks_of(world, name):
    return [each.partition("-")[0] for each in world.nodes_of(name)]


@pytest.mark.parametrize(
    ("topology", "paths"),
    [
        (Topology("rack"), [(ZONE, RACK)]),
        (Topology(RACK, "zone"), [(ZONE, RACK)]),
        (Topology("zone", "host"), [(ZONE, RACK, HOST), (ZONE, RACK), (ZONE,)]),
        (Topology("", "1"), [(ZONE, RACK), (ZONE,), ()]),
        (Topology("2", "1"), [(ZONE, RACK), (ZONE,)]),
        (Topology("3"), [()]),
        (Topology("example.com/switch"), [("example.com/switch",)]),
    ],
)
def test_a_level_may_be_a_name_a_tier_or_a_label(topology, paths):
    assert list(paths_to_try(topology, DEFAULT_LEVELS)) == paths


def test_the_tightest_rack_that_fits_wins():
    world = World(racks(a1=5, a2=2, a3=3), [gang("x", 3)])
    world.settle()
    assert racks_of(world, "x") == ["a3"] * 3


def test_racks_of_one_name_in_two_zones_are_two_racks_and_unlabelled_nodes_are_none():
    world = World([*racks(a1=2, b1=1), *(node(f"bare{at}", gpu=8) for at in range(3))], [gang("x", 3)])
    assert world.settle() == {}
    assert world.reason("x").startswith(
        "its pods must share one rack, and none has room; in the best, there is room for 2 of the 3"
    )
    assert "would not fit even if" in world.reason("x")


def test_a_preference_widens_and_fills_the_roomiest_racks_first():
    world = World(racks(a1=1, a2=3, a3=2, b1=4, b2=4), [gang("x", 5, Topology(preferred="rack"))])
    world.settle()
    assert racks_of(world, "x") == ["a2"] * 3 + ["a3"] * 2
    world.submit(gang("y", 9, Topology("zone", "rack")), gang("z", 9, Topology(preferred="rack")))
    assert world.settle() == {"x": 5, "z": 9}


def test_each_task_gets_a_rack_of_its_own_within_the_jobs_zone():
    tasks = [replace(task(name, replicas=2, gpu=8), topology=IN_RACK) for name in "pq"]
    world = World(racks(a1=3, a2=1, b1=2, b2=1, b3=3), [job("x", tasks, topology=Topology("zone"))])
    world.settle()
    assert racks_of(world, "x") == ["b1", "b1", "b3", "b3"]


def test_an_elastic_job_gets_room_to_grow_and_stays_in_its_rack():
    world = World(racks(a1=1, a2=3, a3=2), [gang("x", 4, minimum=1)])
    world.settle()
    assert racks_of(world, "x") == ["a2"] * 3
    world.lose_pod("x", "a2-0")
    world.settle()
    assert racks_of(world, "x") == ["a2"] * 3


@pytest.mark.parametrize("claim", [{"priority": 9}, {"queue": "owner"}])
@pytest.mark.parametrize("of_task", [False, True])
def test_preemption_evicts_in_one_rack_and_picks_the_tightest(claim, of_task):
    nodes = racks(a1=4, a2=2, a3=3)
    world = World(nodes, fill(*(each.name for each in nodes)), [Queue("owner", deserved=size(gpu=24))])
    world.settle()
    worker = replace(task(replicas=3, gpu=8), topology=IN_RACK if of_task else None)
    world.submit(job("x", [worker], topology=None if of_task else IN_RACK, **claim))
    world.settle()
    assert racks_of(world, "x") == ["a3"] * 3
    assert sorted(world.evicted()) == ["on-a3-0", "on-a3-1", "on-a3-2"]


def test_preemption_picks_the_cheapest_rack_in_which_room_can_be_made():
    running = fill("a1-0", "a1-1", "a2-0") + fill("a2-1", "a3-0", preemptible=False)
    world = World(racks(a1=2, a2=3, a3=2), running)
    world.settle()
    world.submit(gang("x", 2, priority=9), gang("y", 3, priority=9))
    world.settle()
    assert world.evicted() == {"on-a2-0": 1}


def test_space_is_held_in_one_rack_while_the_others_stay_in_use():
    world = World(racks(a1=2, a2=2), fill("a1-0", "a2-0", "a2-1"))
    world.submit(gang("x", 2))
    world.settle(60)
    world.end("on-a2-0")
    world.submit(job("small1", gpu=8), job("small2", gpu=8))
    assert {"small1", "small2"} & world.settle(61).keys() == {"small1"}
    world.end("on-a1-0")
    assert "x" in world.settle(62)


@pytest.mark.parametrize(
    ("topology", "reason"),
    [
        (
            Topology(preferred="rakc"),
            "rakc is neither a topology level (zone, rack, host) nor a label of any node",
        ),
        (IN_RACK, f"it must run in one rack, but no node has the label {RACK}"),
    ],
)
def test_a_level_that_no_node_has_is_named(topology, reason):
    world = World([node(gpu=8)], [gang("x", 1, topology), gang("easy", 1, Topology(preferred="rack"))])
    assert world.settle() == {"easy": 1}
    assert world.reason("x") == reason
