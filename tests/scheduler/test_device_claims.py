import pytest

from batchyard_scheduler.model import device_selectors
from batchyard_scheduler.model.devices import GPU
from batchyard_scheduler.model.dra import Slice
from batchyard_scheduler.model.queue import ROOT, Queue
from tests.scheduler.test_properties import no_swallowed_faults  # noqa: F401
from tests.scheduler.world import World, job, jobs, node, nodes, size
from tests.support.devices import (
    DRIVER,
    allocated,
    claim,
    claim_template,
    device,
    device_class,
    first_available,
    gpus,
    request,
    resource_slice,
    using,
    wish,
)

ATTRIBUTES = f'device.attributes["{DRIVER}"]'
MEMORY = f'device.capacity["{DRIVER}"].memory'


def cluster(*objects, count=2, queues=(), each=2):
    slices = [resource_slice(f"n{number}", gpus(each)) for number in range(1, count + 1) if each]
    return World(nodes(count), queues=queues).add_objects(device_class(), *slices, *objects)


def gpus_counted(world):
    return world.cache.state.queue_usage.allocated(ROOT).get(GPU, 0) / 1000


@pytest.mark.parametrize(
    ("selector", "answer"),
    [
        (f'{ATTRIBUTES}.model.lowerAscii().matches("^a1")', True),
        (f'{MEMORY}.compareTo(quantity("40Gi")) == 0 && {MEMORY} == quantity("40960Mi")', True),
        (f'{MEMORY}.isGreaterThan(quantity("40Gi").add(1))', False),
        (f'{ATTRIBUTES}.cuda.isLessThan(semver("12.10.0")) && {ATTRIBUTES}.cuda.major() == 12', True),
        ('semver("1.0.0-rc.2").isLessThan(semver("1.0.0-rc.10"))', True),
        (f"cel.bind(gpu, {ATTRIBUTES}, gpu.index == 3 && gpu.?other.orValue(true))", True),
        ('"model" in device.attributes["unknown.example.com"]', False),
        (f"{ATTRIBUTES}.other == 1", 'Key not found in map : "other"'),
        (f"{ATTRIBUTES}.index", "it gives neither true nor false"),
        ("lists.range(9999).all(a, lists.range(9999).all(b, true))", "Iteration budget exceeded"),
    ],
)
def test_selectors_are_evaluated_as_kubernetes_does(selector, answer):
    written = device("gpu-0", model="A100", index=3, cuda={"version": "12.4.0"})
    [listed] = Slice.from_manifest(resource_slice("n1", [written])).devices
    assert device_selectors.judge(listed, [selector]) == answer


def test_a_selector_is_evaluated_once_for_each_device(monkeypatch):
    calls, evaluate = [], device_selectors._evaluate
    monkeypatch.setattr(
        device_selectors, "_evaluate", lambda *each: calls.append((each[0], each[1].key)) or evaluate(*each)
    )
    world = cluster(claim_template("one", request("true")))
    for number in range(6):
        world.submit(job(f"j{number}", pod=using("one")))
        world.cache.set_node(node(f"other{number}"))
        world.settle()
    assert len(calls) == len(set(calls)) == 8


def test_each_pod_of_a_gang_gets_devices_of_its_own_and_they_count_as_gpus():
    world = cluster(claim_template("one"), queues=[Queue("default", capability=size(gpu=3))])
    world.submit(job("gang", replicas=3, pod=using("one")), job("more", pod=using("one")))
    assert world.settle() == {"gang": 3}
    assert len(set(world.devices_of("gang"))) == gpus_counted(world) == 3
    assert world.reason("more").startswith(f"queue default allows 3 {GPU}: 3 in use, 1 asked")


def test_a_gang_that_lacks_a_device_takes_none():
    world = cluster(claim_template("two", request(count=2)), each=3)
    world.submit(job("gang", replicas=3, pod=using("two")))
    assert world.settle() == {}
    assert "2 lack free devices for request gpu of claim two" in world.reason("gang")
    assert not world.cache.state.devices.users


def test_neither_all_nor_another_class_is_a_way_round_a_quota():
    everything = claim_template("all", request(count=None, device_class="anything"))
    world = cluster(
        everything,
        device_class("anything"),
        resource_slice("n2", gpus(8)),
        queues=[Queue("default", capability=size(gpu=4))],
    )
    world.submit(*jobs("j", 2, pod=using("all")))
    assert world.settle() == {"j0": 1}
    assert gpus_counted(world) == 2
    assert f"allows 4 {GPU}: 2 in use, 8 asked" in world.reason("j1")


def test_the_first_option_that_is_available_is_taken():
    choice = first_available(large=wish(f'{MEMORY}.isGreaterThan(quantity("40Gi"))'), small=wish(count=2))
    world = cluster(
        claim_template("any", choice), resource_slice("n1", [*gpus(2), device("big", "80Gi")]), count=1
    )
    world.submit(*jobs("j", 2, pod=using("any")))
    world.settle()
    assert [len(world.devices_of(each)) for each in ("j0", "j1")] == [1, 2]
    assert gpus_counted(world) == 3


def two_or_one():
    return claim_template("some", first_available(two=wish(count=2), one=wish()))


@pytest.mark.parametrize(("replicas", "devices"), [(2, 4), (3, 3), (4, 4)])
def test_a_gang_takes_the_smaller_alternative_if_the_preferred_leaves_too_few(replicas, devices):
    world = cluster(two_or_one())
    world.submit(job("gang", replicas=replicas, pod=using("some")))
    assert world.settle() == {"gang": replicas}
    assert gpus_counted(world) == devices


@pytest.mark.parametrize("must_preempt", [False, True])
def test_a_job_takes_the_smaller_alternative_if_its_quota_allows_no_more(must_preempt):
    world = cluster(two_or_one(), claim_template("one"), queues=[Queue("team", capability=size(gpu=1))])
    if must_preempt:
        world.submit(job("low", queue="team", pod=using("one")), stop_seconds=10)
        world.settle()
    world.submit(job("urgent", queue="team", priority=1, pod=using("some")))
    assert world.settle(until=60) == {"urgent": 1}
    assert gpus_counted(world) == 1


def test_devices_must_agree_in_a_matched_attribute():
    devices = [device(f"gpu-{number}", root=root) for number, root in enumerate("abcb")]
    pair = claim_template("pair", request(count=2), constraints=[{"matchAttribute": f"{DRIVER}/root"}])
    world = cluster(pair, resource_slice("n1", devices), count=1)
    world.submit(*jobs("j", 2, pod=using("pair")))
    assert world.settle() == {"j0": 1}
    assert [each[-1] for each in world.devices_of("j0")] == ["1", "3"]
    assert f"request gpu of claim pair, that agree in {DRIVER}/root" in world.reason("j1")


def test_pods_that_share_a_claim_go_to_its_node_and_it_counts_once():
    world = cluster(claim("common"))
    world.submit(job("gang", replicas=3, pod=using(claims=["common"])))
    assert world.settle() == {"gang": 3}
    assert len({*world.nodes_of("gang")}) == len({*world.devices_of("gang")}) == gpus_counted(world) == 1


def test_a_device_that_several_nodes_reach_is_given_once():
    fabric = resource_slice("fabric", gpus(1), allNodes=True)
    world = cluster(claim_template("one"), fabric, each=0)
    world.submit(*jobs("j", 2, pod=using("one")))
    assert world.settle() == {"j0": 1}
    assert world.cache.state.total()[GPU] == 1000
    world.end("j0")
    assert world.settle() == {"j1": 1}


def test_what_another_scheduler_has_allocated_is_left_alone():
    world = cluster(claim_template("one"), allocated(claim("theirs"), "n1", "gpu-0"), count=1)
    world.submit(*jobs("j", 2, pod=using("one")))
    assert world.settle() == {"j0": 1}
    assert world.devices_of("j0") == [f"{DRIVER}/n1/gpu-1"]
    world.add_objects(claim("theirs"))
    assert len(world.settle()) == 2


def test_whole_gpus_and_shares_run_on_nodes_that_offer_gpus_only_through_dra():
    world = cluster(claim_template("one"), count=1, each=3)
    world.submit(
        job("whole", gpu=1), *jobs("half", 2, gpu=0.5), job("claim", pod=using("one")), job("late", gpu=1)
    )
    assert len(world.settle()) == 4
    assert world.devices_of("half0") == world.devices_of("half1")
    assert len({each for name in world.runs for each in world.devices_of(name)}) == gpus_counted(world) == 3


def test_consumable_capacity_is_counted_and_rounded_as_its_policy_says():
    policy = {"default": "40Gi", "validRange": {"min": "10Gi", "step": "10Gi"}}
    fields = {
        "allowMultipleAllocations": True,
        "capacity": {"memory": {"value": "40Gi", "requestPolicy": policy}},
    }
    part = claim_template("part", request(capacity={"requests": {"memory": "11Gi"}}))
    world = cluster(part, resource_slice("n1", gpus(2, fields=fields)), count=1)
    world.submit(*jobs("share", 2, gpu=0.3), *jobs("j", 3, pod=using("part")))
    assert world.settle().keys() == {"share0", "share1", "j0", "j1"}
    assert gpus_counted(world) == 2


def test_devices_that_draw_on_the_same_counters_exclude_each_other():
    def part(name, amount):
        return device(
            name,
            fields={"consumesCounters": [{"counterSet": "gpu", "counters": {"slices": {"value": amount}}}]},
        )

    counters = [{"name": "gpu", "counters": {"slices": {"value": "2"}}}]
    world = cluster(
        claim_template("one"),
        resource_slice("n1", [part("a", "1"), part("all", "2"), part("b", "1")], sharedCounters=counters),
        count=1,
    )
    world.submit(*jobs("j", 3, pod=using("one")))
    assert world.settle() == {"j0": 1, "j1": 1}
    assert world.devices_of("j1") == [f"{DRIVER}/n1/b"]


def test_a_higher_priority_preempts_for_a_device():
    world = cluster(claim_template("one"), count=1)
    world.submit(*jobs("low", 2, pod=using("one")), stop_seconds=5)
    world.settle()
    world.submit(job("high", priority=1, pod=using("one")))
    assert "high" in world.settle(until=10)
    assert len(world.evicted()) == 1


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([], "there is no ResourceClaimTemplate one in namespace default"),
        ([claim_template("one", request(device_class="tpu"))], "there is no DeviceClass tpu"),
        ([claim_template("one", request(adminAccess=True))], "does not allow admin access to devices"),
        ([claim_template("one", request(newField=1))], "has newField, which Batchyard does not support"),
        ([claim_template("one", request("false"))], "2 have no device for request gpu of claim one"),
        ([claim_template("one", request(f"{ATTRIBUTES}.x"))], "a selector of request gpu of claim one fails"),
    ],
)
def test_a_reason_names_what_is_wrong_and_the_job_starts_once_it_is_mended(objects, reason):
    world = cluster(*objects)
    world.submit(job("j", pod=using("one")))
    assert world.settle() == {}
    assert reason in world.reason("j")
    world.add_objects(claim_template("one"))
    world.cycle()
    assert world.nodes_of("j")


def test_admin_access_takes_a_device_from_nobody():
    world = cluster(
        claim_template("watch", request(count=None, adminAccess=True)),
        count=1,
        queues=[Queue("default", allows_admin_access=True)],
    )
    world.submit(job("before", gpu=1), job("monitor", pod=using("watch")), job("after", gpu=1))
    assert len(world.settle()) == 3
    assert gpus_counted(world) == 2
