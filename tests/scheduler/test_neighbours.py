from dataclasses import replace

import pytest

from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.pod_info import PodInfo
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.selectors import PREFERRED, REQUIRED
from tests.scheduler.world import World, job, jobs, node, size, task
from tests.support.manifests import container

HOST, ZONE = "kubernetes.io/hostname", "zone"


def zoned(*zones, **fields):
    return [node(f"n{at}", labels={HOST: f"n{at}", ZONE: zone}, **fields) for at, zone in enumerate(zones, 1)]


def rule(app, key=HOST, **fields):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key} | fields


def near(app, key=HOST, kind="podAffinity", **fields):
    return {"affinity": {kind: {REQUIRED: [rule(app, key, **fields)]}}}


def apart(app, key=HOST, **fields):
    return near(app, key, "podAntiAffinity", **fields)


def spread(app, mode="DoNotSchedule", **fields):
    return {"topologySpreadConstraints": [rule(app, ZONE, maxSkew=1, whenUnsatisfiable=mode, **fields)]}


def member(app, name="worker", **fields):
    return replace(task(name, **fields), labels={"app": app})


def app(name, label=None, pod=None, replicas=1, cpu=1, **fields):
    return job(name, [member(label or name, pod=pod, replicas=replicas, cpu=cpu)], **fields)


def on(name):
    return {"nodeName": name}


def port(number, cpu=1, **fields):
    return {"containers": [container(cpu=cpu, ports=[{"containerPort": 1, "hostPort": number} | fields])]}


def test_anti_affinity_holds_within_a_gang():
    world = World(
        zoned("a", "a", "b"),
        [app("x", pod=apart("x", ZONE), replicas=2), app("y", pod=apart("y"), replicas=4)],
    )
    assert world.settle() == {"x": 2}
    assert "n3" in world.nodes_of("x")
    assert "room for 3 of the 4" in world.reason("y")
    assert "3 conflict with its pod anti-affinity" in world.reason("y")


def test_a_running_pods_anti_affinity_keeps_others_off_without_holding_up_their_like():
    world = World(zoned("a"), [app("loner", pod=apart("noisy"))])
    world.submit(app("first", "noisy"), app("second", "quiet"))
    assert world.settle() == {"loner": 1, "second": 1}
    assert "another pod's anti-affinity" in world.reason("first")
    world.end("loner")
    assert "first" in world.settle()


@pytest.mark.parametrize(
    ("scope", "starts"),
    [
        ({}, True),
        ({"namespaces": ["theirs"]}, False),
        ({"namespaceSelector": {}}, False),
        ({"namespaceSelector": {"matchLabels": {"tier": "gold"}}}, False),
        ({"namespaceSelector": {"matchLabels": {"tier": "tin"}}}, True),
    ],
)
def test_a_term_looks_only_at_its_namespaces(scope, starts):
    world = World(zoned("a"), [app("x", pod=apart("db", **scope))])
    world.cache.set_cluster_object("namespaces", "theirs", {"tier": "gold"})
    world.cache.set_other_pod(Pod("db", "n1", size(pods=1), traits=PodInfo("theirs", {"app": "db"})))
    assert bool(world.settle()) == starts


def test_a_job_starts_as_soon_as_the_pod_that_it_wants_is_placed():
    world = World(zoned("a", "b"), [app("client", pod=near("db"))])
    world.settle()
    assert "2 do not match its pod affinity" in world.reason("client")
    world.submit(app("db", pod=on("n2")))
    world.advance(world.now)
    assert world.nodes_of("client") == ["n2"]


def test_a_gang_that_wants_its_own_kind_finds_the_zone_with_room_for_all():
    world = World(zoned("a", "b", "b", cpu=2), [app("x", pod=near("x", ZONE), replicas=2, cpu=2)])
    world.settle()
    assert world.nodes_of("x") == ["n2", "n3"]


def test_large_workers_follow_their_small_leader_to_where_they_fit():
    tasks = [member("worker", pod=near("leader", ZONE), replicas=2, cpu=3), member("leader", "leader", cpu=1)]
    world = World(zoned("a", "b", "b", cpu=4), [job("x", tasks)])
    assert world.settle() == {"x": 3}
    assert set(world.nodes_of("x")) == {"n2", "n3"}


@pytest.mark.parametrize(("kind", "expected"), [("podAffinity", "n2"), ("podAntiAffinity", "n1")])
def test_preferred_pod_terms_count_in_both_directions(kind, expected):
    wish = {"affinity": {kind: {PREFERRED: [{"weight": 5, "podAffinityTerm": rule("b")}]}}}
    for first, second in (
        (app("b", pod=on("n2")), app("a", pod=wish)),
        (app("a", pod=wish | on("n2")), app("b")),
    ):
        filler = app("filler", cpu=30, pod=on("n1" if expected == "n2" else "n2"))
        world = World(zoned("a", "b"), [filler, first, second])
        world.settle()
        assert world.nodes_of(second.name) == [expected]


def test_no_eviction_where_a_protected_neighbour_is_in_the_way():
    queues = [Queue("owner", deserved=size(cpu=4)), Queue("borrower")]
    world = World(
        zoned("a", cpu=8),
        [app("protected", preemptible=False), *jobs("b", 7, cpu=1, queue="borrower")],
        queues,
    )
    world.settle()
    world.submit(app("claimant", pod=apart("protected"), cpu=2, queue="owner"))
    world.settle()
    assert world.evicted() == {}
    assert "anti-affinity" in world.reason("claimant")
    world.end("protected")
    assert "claimant" in world.settle()
    assert sum(world.evicted().values()) == 1


@pytest.mark.parametrize(
    ("ours", "theirs"), [(apart("low"), None), (None, apart("high")), (port(80), port(80))]
)
def test_only_the_neighbour_that_is_in_the_way_is_evicted(ours, theirs):
    world = World(zoned("a"), [app("low", pod=theirs), app("bystander")])
    world.settle()
    world.submit(app("high", pod=ours, priority=9))
    assert world.settle() == {"bystander": 1, "high": 1}
    assert world.evicted() == {"low": 1}


def test_the_pod_that_a_preemptor_must_be_near_is_not_its_victim():
    world = World(zoned("a", cpu=2), [app("other"), app("db")])
    world.settle()
    world.submit(app("high", pod=near("db"), priority=9))
    assert world.settle() == {"db": 1, "high": 1}


@pytest.mark.parametrize(("preemptor", "late"), [(apart("late"), None), (port(80, cpu=2), port(80))])
def test_a_nominated_pod_already_keeps_others_off(preemptor, late):
    world = World(zoned("a", cpu=4))
    world.submit(app("low", cpu=3), stop_seconds=20)
    world.settle()
    world.submit(app("high", pod=preemptor, cpu=2, priority=9))
    world.settle()
    world.submit(app("late", pod=late))
    assert world.settle(10) == {}
    assert world.settle(30) == {"high": 1}


@pytest.mark.parametrize("mode", ["DoNotSchedule", "ScheduleAnyway"])
def test_a_gang_spreads(mode):
    world = World(zoned("a", "b", "c"), [app("x", pod=spread("x", mode), replicas=6)])
    world.settle()
    assert world.nodes_of("x") == ["n1", "n1", "n2", "n2", "n3", "n3"]


@pytest.mark.parametrize(("mode", "placed"), [("DoNotSchedule", {}), ("ScheduleAnyway", {"x": 4})])
def test_only_a_required_spread_waits_for_a_full_zone(mode, placed):
    world = World(
        [*zoned("a"), node("tiny", cpu=1, labels={ZONE: "b"})], [app("x", pod=spread("x", mode), replicas=4)]
    )
    assert world.settle() == placed


def test_too_few_domains_count_as_an_empty_one():
    world = World(zoned("a", "b"), [app("x", pod=spread("x", minDomains=3), replicas=3)])
    assert world.settle() == {}
    assert "2 are beyond maxSkew 1 of its spread over zone" in world.reason("x")


@pytest.mark.parametrize(
    ("second", "starts"),
    [
        (port(80), False),
        (port(81), True),
        (port(80, protocol="UDP"), True),
        (port(80, hostIP="10.0.0.2"), True),
    ],
)
def test_pods_share_a_node_only_if_their_host_ports_do_not_clash(second, starts):
    world = World(zoned("a"), [app("a", pod=port(80, hostIP="10.0.0.1")), app("b", pod=second)])
    assert ("b" in world.settle()) == starts


def test_a_gang_on_the_hosts_network_takes_a_node_each():
    pod = {"hostNetwork": True, "containers": [{"name": "main", "ports": [{"containerPort": 80}]}]}
    world = World(zoned("a", "a"), [app("x", pod=pod, replicas=2), app("y", pod=pod)])
    world.settle()
    assert world.nodes_of("x") == ["n1", "n2"]
    assert world.reason("y").startswith("0 of 2 nodes fit: 2 have host port 80 in use")
