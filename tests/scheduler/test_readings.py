import json
from datetime import UTC, datetime

import pytest

from batchyard_scheduler.model.readings import READ_AT, Readings
from batchyard_scheduler.plugins.node_affinity import NodeAffinity
from batchyard_scheduler.simulation.codec import decode, encode
from batchyard_scheduler.simulation.recording import Recording, record, replay
from tests.scheduler.world import World, job, nodes
from tests.support.readings import reading_affinity

BUSY = "metrics.gpu.utilization"


def report(world, at=0, **by_node):
    for name, value in by_node.items():
        notes = {BUSY: value, READ_AT: datetime.fromtimestamp(at, UTC).isoformat()}
        world.cache.set_cluster_object(
            "readings", name, Readings.from_manifest({"metadata": {"annotations": notes}})
        )


@pytest.mark.parametrize(("now", "scores"), [(299, [100, 0, 100, 0]), (300, [0, 0, 0, 0])])
def test_a_preference_scores_only_fresh_readings(now, scores):
    world = World(nodes(4), [wanting := job("a", pod=reading_affinity("Lt", "60%", weight=100))])
    report(world, n1="45%", n2="70%", n3="55%")
    with world.scheduler.open_session(now).statement(wanting) as statement:
        assert NodeAffinity().score(statement.cycle_state(wanting.tasks[0])).tolist() == scores


@pytest.mark.parametrize(
    ("requirement", "allowed"),
    [
        (("Lt", "60%"), ["n1", "n4", "n5"]),
        (("Gt", "60"), ["n3", "n4", "n5"]),
        (("Lt", "1k"), ["n1", "n2", "n3", "n4", "n5"]),
        (("Exists",), ["n1", "n2", "n3"]),
        (("DoesNotExist",), ["n4", "n5"]),
    ],
)
def test_an_unknown_reading_passes_a_required_bound(requirement, allowed):
    world = World(
        nodes(5, cpu=1), [job("a", replicas=5, minimum=1, cpu=1, pod=reading_affinity(*requirement))]
    )
    report(world, n1="59.9%", n2="60%", n3="60.1", n4="busy")
    world.settle()
    assert world.nodes_of("a") == allowed


@pytest.mark.parametrize(
    ("pod", "config"), [(reading_affinity("Lt", "60%"), {}), (None, {"usage_thresholds": {BUSY: 60}})]
)
def test_a_blocked_job_starts_when_the_reading_falls_or_goes_stale(pod, config):
    world = World(nodes(2, cpu=1), [job(name, cpu=1, pod=pod) for name in "ab"], **config)
    report(world, n1="90%", n2="90%")
    world.advance(until=5)
    report(world, at=5, n2="10%")
    world.advance(until=1000)
    assert [(world.started(name), world.nodes_of(name)) for name in "ab"] == [(5, ["n2"]), (300, ["n1"])]


def test_nobody_is_evicted_to_lower_a_reading():
    world = World(nodes(2, gpu=1), [job("hot", gpu=1), job("cool", gpu=1)], usage_thresholds={BUSY: 80})
    world.settle()
    report(world, n1="95%", n2="80%")
    world.submit(job("first", gpu=1, priority=2), job("second", gpu=1, priority=1))
    assert (world.settle(), world.evicted()) == ({"hot": 1, "first": 1}, {"cool": 1})
    world.submit(job("small", replicas=2, cpu=40))
    world.settle()
    assert f"1 has {BUSY} above the threshold of 80" in world.reason("small")


def test_readings_are_replayed():
    world = World(nodes(2), [job("a")], usage_thresholds={BUSY: 80})
    report(world, n1="95%")
    stored = json.loads(json.dumps(encode(record(world.scheduler, 1))))
    assert replay(decode(Recording, stored)).decisions[0].placements[0].node == "n2"


@pytest.mark.parametrize(
    ("notes", "readings"),
    [
        (
            {BUSY: "4%", "metrics.a": "2Ki", "metrics.b": "nan", "metrics.x.io/c": "1"},
            ({BUSY: 4, "metrics.a": 2048}, None),
        ),
        ({BUSY: "4%", READ_AT: "1970-01-01T00:01:00Z"}, ({BUSY: 4}, 60)),
        ({BUSY: "4%", READ_AT: "lately"}, None),
        (None, None),
    ],
)
def test_what_cannot_be_read_is_unknown(notes, readings):
    assert Readings.from_manifest({"metadata": {"annotations": notes}}) == readings
