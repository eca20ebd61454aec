from dataclasses import replace

import pytest

from batchyard.cluster.kinds import KINDS
from batchyard_scheduler.actions import means
from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.pod_info import PodInfo
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.storage import MADE_FOR, SELECTED_NODE, made_for
from batchyard_scheduler.model.volumes import with_templates
from batchyard_scheduler.simulation.codec import decode, encode
from batchyard_scheduler.simulation.recording import Recording, record, replay
from tests.scheduler.world import World, job, jobs, node, nodes, size, task
from tests.support.storage import (
    HOST,
    ZONE,
    claim,
    claim_spec,
    collection_of,
    csi_node,
    ephemeral,
    storage_class,
    using,
    volume,
)

MANY = "ReadWriteMany"
BY_HAND = storage_class(provisioner=None)


class Cluster(World):
    def __init__(self, nodes, objects, *jobs, listed=("claims", "volumes", "storage_classes"), **others):
        super().__init__(nodes, jobs, **others)
        for table in listed:
            self.cache.set_cluster_object("listed", table, True)
        self.add(*objects)

    def add(self, *manifests):
        for each in manifests:
            kind = KINDS[collection_of(each).rpartition("/")[2]]
            name = "/".join(filter(None, map(each["metadata"].get, ("namespace", "name"))))
            self.cache.set_cluster_object(kind.table, name, kind.read(each))

    def add_other_pod(self, name, on, *sources):
        pod_info = PodInfo.from_manifest(
            {"metadata": {"name": name, "namespace": "default"}, "spec": using(*sources)}
        )
        self.cache.set_other_pod(Pod(name, on, size(pods=1), traits=pod_info))


def zoned(zones, cpus=None):
    return [
        node(f"n{at}", cpu=cpu, labels={HOST: f"n{at}", ZONE: zone})
        for at, (zone, cpu) in enumerate(zip(zones, cpus or [4] * len(zones), strict=True), 1)
    ]


def user(name, *sources, cpu=1, **fields):
    return job(name, pod=using(*sources), cpu=cpu, **fields)


def bound(name, mode="ReadWriteOnce", **fields):
    held = volume(name, claimRef={"namespace": "default", "name": name}, **fields)
    return [claim(name, bound_to=name, mode=mode), held]


def local(name, on, **fields):
    return volume(name, on={HOST: [on]}, **fields)


def test_a_missing_claim_starts_no_search_for_victims(monkeypatch):
    queues = [Queue("entitled", deserved=size(gpu=2000)), Queue("borrower")]
    world = Cluster(
        nodes(500, gpu=8), [], job("full", queue="borrower", replicas=500, minimum=1, gpu=8), queues=queues
    )
    assert world.settle() == {"full": 500}
    searches, solve = [], means.solve
    monkeypatch.setattr(means, "solve", lambda *given: searches.append(given) or solve(*given))

    world.submit(user("gang", "data", queue="entitled", replicas=4, gpu=8))
    assert world.settle(until=3600) == {"full": 500}
    assert (searches, world.evicted(), world.scheduler.held_for) == ([], {}, ())
    assert world.reason("gang") == "there is no PersistentVolumeClaim data in namespace default"

    world.add(*bound("data", MANY))
    assert world.settle(until=3700) == {"full": 496, "gang": 4}
    assert searches


def changed(manifest, part, **fields):
    return manifest | {part: manifest.get(part, {}) | fields}


@pytest.mark.parametrize(
    ("manifest", "trouble"),
    [
        (changed(claim("data"), "metadata", deletionTimestamp="now"), "is being deleted"),
        (changed(claim("data", bound_to="old"), "status", phase="Lost"), "has lost its volume old"),
        (claim("data", bound_to="old"), "is bound to the volume old, which does not exist"),
        (claim("data", "soon"), "is not bound to a volume yet"),
        (claim("data", volumeName="asked-for"), "is not bound to a volume yet"),
        (claim("data", "typo"), "is not bound to a volume yet, and there is no StorageClass typo"),
    ],
)
def test_a_job_waits_until_its_claim_can_be_used(manifest, trouble):
    world = Cluster(
        zoned("a"), [storage_class(), storage_class("soon", waits=False), manifest], user("a", "data")
    )
    assert world.settle() == {}
    assert world.reason("a") == f"PersistentVolumeClaim data {trouble}"
    world.add(*bound("data"))
    world.run(world.now)
    assert world.nodes_of("a") == ["n1"]


def test_a_missing_claim_holds_back_only_a_task_that_the_gang_can_do_without():
    tasks = [task("main"), task("extra", minimum=0, pod=using("absent"))]
    world = Cluster(zoned("a"), [], job("a", tasks))
    assert world.settle() == {"a": 1}
    assert "PersistentVolumeClaim absent" in world.reason("a")


def test_what_cannot_be_listed_is_not_waited_for():
    assert Cluster(zoned("a"), [], user("a", "absent", ephemeral()), listed=()).settle() == {"a": 1}
    partly = Cluster(zoned("a"), [claim("data")], user("a", "data"), user("b", "absent"), listed=["claims"])
    assert partly.settle() == {"a": 1}


@pytest.mark.parametrize(
    ("fields", "phrase"),
    [
        ({"on": {ZONE: ["b"]}}, "2 are out of reach of the volume of claim data"),
        ({"labels": {ZONE: "b__x"}}, "2 are outside the zone of claim data"),
        ({"labels": {"failure-domain.beta.kubernetes.io/zone": "b"}}, "2 are outside the zone of claim data"),
    ],
)
def test_a_pod_goes_where_its_volume_is(fields, phrase):
    world = Cluster(zoned("abc"), bound("data", **fields), user("a", "data", cpu=4), user("b", "data"))
    assert (world.settle(), world.nodes_of("a")) == ({"a": 1}, ["n2"])
    assert phrase in world.reason("b")


def test_victims_are_taken_only_where_the_volume_is():
    world = Cluster(zoned("abc"), bound("data", on={ZONE: ["b"]}), *jobs("low", 3, cpu=4))
    world.settle()
    world.submit(user("high", "data", priority=9))
    world.settle(until=100)
    assert (world.nodes_of("high"), world.evicted()) == (["n2"], {"low1": 1})


def test_an_unbound_claim_needs_a_volume_that_suits_it_or_a_zone_that_can_make_one():
    unsuited = [
        local("small", "n1"),
        local("block", "n1", size=9, volumeMode="Block"),
        local("other-class", "n1", size=9, storage_class="other"),
        local("read-only", "n1", size=9, modes=["ReadOnlyMany"]),
        local("kept", "n1", size=9, claimRef={"namespace": "default", "name": "another"}),
    ]
    world = Cluster(zoned("abc"), [BY_HAND, claim("one", size=5), claim("two", size=5), *unsuited])
    world.submit(user("a", "one"), user("b", "two"))
    assert world.settle() == {}
    assert world.reason("a").startswith("0 of 3 nodes fit: 3 have no volume to offer to claim one")
    world.add(local("suited", "n2", size=9))
    assert (world.settle(), world.nodes_of("a")) == ({"a": 1}, ["n2"])  # one volume serves one claim
    world.add(storage_class(zones=["c"]))
    world.settle()
    assert world.nodes_of("b") == ["n3"]


def test_each_of_a_pods_claims_needs_a_volume_of_its_own():
    volumes = [local("x", "n1", size=9), local("y", "n2", size=9), local("z", "n2")]
    world = Cluster(
        zoned("ab"), [BY_HAND, claim("big", size=9), claim("small"), *volumes], user("a", "big", "small")
    )
    world.settle()
    assert world.nodes_of("a") == ["n2"]


def test_a_claim_that_is_being_provisioned_ties_its_pod_to_that_node():
    world = Cluster(
        zoned("aa"), [storage_class(), claim("data", annotations={SELECTED_NODE: "n2"})], user("a", "data")
    )
    world.settle()
    assert world.nodes_of("a") == ["n2"]


SHARED = {
    "one node": ([storage_class(), claim("data")], ["n4"] * 3),
    "the driver's zone": (
        [storage_class(), claim("data", mode=MANY), csi_node("n1", keys=[ZONE])],
        ["n2", "n3", "n3"],
    ),
    "one existing volume": (
        [BY_HAND, claim("data", mode=MANY), *(volume(zone, on={ZONE: [zone]}) for zone in "ab")],
        ["n2", "n3", "n3"],
    ),
    "anywhere": ([storage_class(), claim("data", mode=MANY)], ["n1", "n2", "n3"]),
}


@pytest.mark.parametrize(("objects", "expected"), SHARED.values(), ids=list(SHARED))
def test_a_gang_goes_where_its_unbound_claim_can_serve_all_its_pods(objects, expected):
    """The best node, n1, has room for only one of them."""
    tasks = [task("head", cpu=1, pod=using("data")), task(replicas=2, cpu=1, pod=using("data"))]
    world = Cluster(zoned("abbc", [1, 1, 2, 64]), objects, job("a", tasks))
    world.settle()
    assert world.nodes_of("a") == expected


def test_a_gang_too_large_for_one_node_says_that_its_claim_is_for_one():
    world = Cluster(zoned("aa"), [storage_class(), claim("data")], user("a", "data", replicas=2, cpu=4))
    assert world.settle() == {}
    assert "1 is not where other pods have claim data (it is for one node only)" in world.reason("a")


def test_victims_make_room_on_one_node_for_a_gang_with_an_unbound_claim():
    world = Cluster(zoned("aa", [1, 4]), [storage_class(), claim("data")], *jobs("low", 2, cpu=2))
    world.settle()
    world.submit(user("high", "data", replicas=3, priority=9))
    world.settle(until=100)
    assert world.nodes_of("high") == ["n2"] * 3


def test_a_nominated_pod_keeps_the_volume_that_it_will_get():
    objects = [BY_HAND, claim("one"), claim("two"), volume("only")]
    world = Cluster(zoned("aa", [4, 1]), objects)
    world.submit(job("low", cpu=4), stop_seconds=30)
    world.settle()
    world.submit(user("high", "one", cpu=4, priority=9))
    world.settle()
    world.submit(user("small", "two"))
    assert world.settle(until=10) == {}
    assert world.settle(until=100) == {"high": 1}


def test_a_jobs_own_claim_is_not_waited_for_and_takes_the_default_class():
    def owner(name, spec):
        [worker] = (made := user(name, name)).tasks
        shape = replace(worker.shape, volumes=with_templates(worker.shape.volumes, {name: spec}))
        return replace(made, tasks=(replace(worker, shape=shape),))

    classes = [storage_class(zones=["b"], is_default=True), storage_class("soon", waits=False)]
    world = Cluster(zoned("ab"), classes, owner("a", claim_spec("soon")), owner("b", claim_spec(None)))
    assert (world.settle(), world.nodes_of("b")) == ({"a": 1, "b": 1}, ["n2"])


def test_each_pod_needs_an_ephemeral_volume_of_its_own():
    disks = [local("x", "n1"), local("y", "n2"), local("z", "n2")]
    world = Cluster(
        zoned("aab"), [BY_HAND, *disks], user("a", ephemeral(), replicas=3), user("b", ephemeral())
    )
    assert (world.settle(), world.nodes_of("a")) == ({"a": 3}, ["n1", "n2", "n2"])
    assert "3 have no volume to offer to ephemeral volume v0" in world.reason("b")

    mark = {MADE_FOR: made_for("a", "n1", "v0")}
    world.add(*bound("x"), claim("x", bound_to="x", annotations=mark), local("new", "n1"))
    world.settle()
    assert world.nodes_of("b") == ["n1"]


def test_a_claim_for_one_pod_is_had_by_one_pod():
    world = Cluster(zoned("aa"), bound("data", "ReadWriteOncePod"), user("gang", "data", replicas=2))
    world.add_other_pod("theirs", "n2", "data")
    world.submit(user("low", "data"), stop_seconds=30)
    assert world.settle() == {}
    assert "another pod has the ReadWriteOncePod claim default/data" in world.reason("low")
    world.cache.remove_other_pod("theirs")
    assert world.settle() == {"low": 1}

    world.submit(user("high", "data", priority=9), job("bystander", cpu=1))
    assert world.settle(until=10) == {"bystander": 1}
    assert (world.settle(until=100), world.evicted()) == ({"high": 1, "bystander": 1}, {"low": 1})


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"gcePersistentDisk": {"pdName": "d"}}, ["n1", "n2"]),
        ({"gcePersistentDisk": {"pdName": "d", "readOnly": True}}, ["n1", "n1"]),
        ({"awsElasticBlockStore": {"volumeID": "d", "readOnly": True}}, ["n1", "n2"]),
        ({"iscsi": {"iqn": "d"}}, ["n1", "n2"]),
        ({"rbd": {"monitors": ["m"], "image": "d"}}, ["n1", "n2"]),
    ],
)
def test_only_readers_share_an_inline_disk_on_a_node(source, expected):
    world = Cluster(zoned("aa"), [], user("a", source, replicas=2))
    world.settle()
    assert world.nodes_of("a") == expected


def test_attach_limits_count_each_volume_once_and_a_victim_gives_its_own_back():
    objects = [storage_class(), csi_node("n1", 2), *bound("x"), *bound("y"), *bound("z")]
    world = Cluster(zoned("a", [64]), objects, user("a", "x", replicas=2), user("b", "y"), user("c", "z"))
    world.add_other_pod("theirs", "n1", "x")
    assert world.settle() == {"a": 2, "b": 1}
    assert "1 has no room to attach more volumes of disks.example.com" in world.reason("c")
    world.submit(user("high", "z", priority=9))
    assert (world.settle(until=100), world.evicted()) == ({"a": 2, "c": 1, "high": 1}, {"b": 1})


def test_a_gangs_ephemeral_volumes_keep_within_attach_limits():
    limits = [csi_node("n1", 2), csi_node("n2", 1)]
    world = Cluster(zoned("aa"), [storage_class(), *limits], user("a", ephemeral(), replicas=4, minimum=3))
    world.settle()
    assert world.nodes_of("a") == ["n1", "n1", "n2"]


def test_a_snapshot_holds_the_storage_that_a_decision_depended_on():
    objects = [BY_HAND, claim("data"), local("x", "n2"), local("y", "n2"), csi_node("n2", 5, [ZONE])]
    world = Cluster(zoned("ab"), objects, user("a", "data", ephemeral(), {"iscsi": {"iqn": "d"}}))
    recording = record(world.scheduler, world.now)
    stored = decode(Recording, encode(recording))
    assert (stored.surroundings, stored.jobs) == (recording.surroundings, recording.jobs)
    [decision] = replay(stored).decisions
    assert [each.node for each in decision.placements] == ["n2"]
