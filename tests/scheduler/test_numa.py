"""Nodes have two zones, each of 16 CPUs and 4 GPUs."""

import json
import random
from dataclasses import replace

import pytest

from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.numa import NumaLayout
from batchyard_scheduler.model.numa_zones import Fit, NumaPod, Zones
from batchyard_scheduler.simulation.codec import decode, encode
from batchyard_scheduler.simulation.recording import Recording, record, replay
from tests.scheduler.world import World, job, nodes, size, task
from tests.support.manifests import GPU
from tests.support.readings import numa_report

SINGLE = "single-numa-node"
HOPELESS = " (no other job is in its way)"


def aligned(name, policy=SINGLE, priority=0, **fields):
    plain = task(**fields)
    return job(name, [replace(plain, shape=replace(plain.shape, numa_policy=policy))], priority=priority)


def layout(first=None, second=None, **fields):
    return NumaLayout.from_manifest(numa_report("n", first or {}, second or {}, cpu=16, gpu=4, **fields))


def cluster(*layouts, jobs=()):
    world = World(nodes(len(layouts), cpu=32, gpu=8), jobs)
    for number, each in enumerate(layouts, start=1):
        world.cache.set_cluster_object("numa", f"n{number}", each)
    return world


@pytest.mark.parametrize(
    ("report", "policy", "asked", "objection"),
    [
        (layout({"gpu": 1}), SINGLE, {"gpu": 4, "cpu": 16}, None),
        (layout({"gpu": 2}, {"gpu": 2}), SINGLE, {"gpu": 3}, "lacks aligned room in NUMA zones"),
        (layout({"gpu": 0}, {"cpu": 2}), SINGLE, {"gpu": 1, "cpu": 4}, "lacks aligned room in NUMA zones"),
        (layout({"gpu": 0}, {"cpu": 2}), SINGLE, {"gpu": 1, "cpu": 4.5}, None),
        (layout(), SINGLE, {"gpu": 5}, "has NUMA zones too small for it" + HOPELESS),
        (layout(), "restricted", {"gpu": 5}, "has NUMA zones too small for it" + HOPELESS),
        (layout(), "best-effort", {"gpu": 5}, "has NUMA zones too small for it" + HOPELESS),
        (
            layout(policy="restricted"),
            SINGLE,
            {"gpu": 1},
            f"has a topology manager policy weaker than {SINGLE}" + HOPELESS,
        ),
        (layout({"gpu": 2}, policy="restricted"), "restricted", {"gpu": 6, "cpu": 4}, None),
        (layout(policy="restricted"), "restricted", {"gpu": 6, "cpu": 20, "memory": "1Gi"}, None),
        (
            layout(policy="restricted"),
            "restricted",
            {"gpu": 6, "cpu": 4, "memory": "1Gi"},
            "needs more NUMA zones for one of its resources than for another" + HOPELESS,
        ),
        (
            layout({"gpu": 2}, {"gpu": 2}, policy="restricted"),
            "restricted",
            {"gpu": 4},
            "lacks aligned room in NUMA zones",
        ),
        (layout({"gpu": 2}, {"gpu": 2}, policy="best-effort"), "best-effort", {"gpu": 4}, None),
        (
            NumaLayout.from_manifest({"zones": [{"type": "Node"}]}),
            SINGLE,
            {"gpu": 1},
            "has no NUMA report" + HOPELESS,
        ),
        (None, SINGLE, {"gpu": 8}, None),
    ],
)
def test_a_pod_goes_where_the_kubelet_would_align_it(report, policy, asked, objection):
    world = cluster(report, jobs=[aligned("a", policy, **asked)])
    assert (None if world.settle() else world.reason("a").removeprefix("0 of 1 nodes fit: 1 ")) == objection


def test_best_effort_prefers_the_node_that_can_align_it():
    split = layout({"gpu": 2}, {"gpu": 2}, policy="best-effort")
    world = cluster(None, split, layout(policy="best-effort"), jobs=[aligned("a", "best-effort", gpu=4)])
    world.settle()
    assert world.nodes_of("a") == ["n3"]


def test_the_older_spelling_of_a_policy_is_read():
    old = numa_report("n", {}, gpu=4) | {"attributes": None, "topologyPolicies": ["RestrictedPodLevel"]}
    assert NumaLayout.from_manifest(old).policy == "restricted"


def test_pods_count_once_whether_or_not_the_report_shows_them():
    world = cluster(layout(), jobs=[aligned("trial", replicas=2, gpu=3), aligned("two", gpu=2)])
    assert world.settle() == {"trial": 2}
    world.cache.set_cluster_object("numa", "n1", layout({"gpu": 1}, {"gpu": 1}))
    world.submit(aligned("ones", replicas=2, gpu=1))
    assert world.settle() == {"trial": 2, "ones": 2}


def test_a_gangs_own_cpus_count_beside_those_of_others():
    world = cluster(layout({"cpu": 6}), jobs=[aligned("gang", replicas=2, cpu=10)])
    world.cache.set_other_pod(Pod("theirs", "n1", size(cpu=10)))
    assert world.settle() == {}
    assert world.reason("gang").startswith("there is room for 1 of the 2 pods")


@pytest.mark.parametrize("asked", [{"gpu": 4}, {"cpu": 16}])
def test_preemption_frees_one_zone_and_waits_for_the_report(asked):
    world, full = cluster(layout(), jobs=[job("old", **asked), job("new", **asked)]), dict.fromkeys(asked, 0)
    world.settle()
    world.cache.set_cluster_object("numa", "n1", layout(full, full))
    world.submit(aligned("urgent", priority=1, **asked))
    assert (world.settle(until=100), world.evicted()) == ({"old": 1}, {"new": 1})
    world.cache.set_cluster_object("numa", "n1", layout(full))
    world.advance(until=101)
    assert (world.started("urgent"), world.evicted()) == (100, {"new": 1})


def test_nobody_is_evicted_if_those_that_stay_may_be_in_both_zones():
    kept = [job(f"kept{number}", gpu=2, priority=5) for number in (1, 2)]
    world = cluster(layout(), jobs=[*kept, job("low", replicas=2, gpu=2)])
    world.settle()
    world.cache.set_cluster_object("numa", "n1", layout({"gpu": 0}, {"gpu": 0}))
    world.submit(aligned("urgent", priority=1, gpu=4))
    world.settle()
    assert world.evicted() == {}
    world.end("kept2")
    world.cache.set_cluster_object("numa", "n1", layout({"gpu": 0}, {"gpu": 2}))
    world.settle()
    assert world.evicted() == {"low": 2}


def test_what_is_credited_is_free_in_the_true_layout():
    chance, credited = random.Random(1), 0
    for _ in range(500):
        free, freed, there, staying = [[4, 16], [4, 16]], [[4, 16], [4, 16]], [], []
        for _ in range(8):
            zone, gpu, cpu = chance.randrange(2), chance.randrange(4), chance.randrange(9)
            pinned = cpu * chance.randrange(2)
            if gpu <= free[zone][0] and pinned <= free[zone][1]:
                there.append(NumaPod(size(gpu=gpu, cpu=cpu)))
                stays = chance.random() < 0.4
                staying += there[-1:] * stays
                for zones in (free, freed) if stays else (free,):
                    zones[zone] = [zones[zone][0] - gpu, zones[zone][1] - pinned]
        gpu, cpu = chance.randint(1, 4), chance.randint(1, 16)
        zones = Zones(
            layout(*({"gpu": each[0], "cpu": each[1]} for each in free)), {GPU: gpu * 1000, "cpu": cpu * 1000}
        )
        fits_now, fits_later = (zones.fit(there, each, []) is Fit.ALIGNED for each in (None, staying))
        assert fits_now == any(gpu <= each[0] and cpu <= each[1] for each in free)
        assert fits_now <= fits_later <= any(gpu <= each[0] and cpu <= each[1] for each in freed)
        credited += fits_later and not fits_now
    assert credited > 50


def test_reports_are_replayed():
    world = cluster(layout({"gpu": 2}, {"gpu": 2}), layout(), jobs=[aligned("a", gpu=4)])
    stored = json.loads(json.dumps(encode(record(world.scheduler, 1))))
    assert replay(decode(Recording, stored)).decisions[0].placements[0].node == "n2"
