"""Shares, quotas and guarantees where not all work can use all nodes."""

import random

import pytest

from batchyard_scheduler.fairness.division import in_proportion
from batchyard_scheduler.fairness.fleet import Fleet, Work
from batchyard_scheduler.fairness.shares import work_out_shares
from batchyard_scheduler.model.gpu_models import DEFAULT_MODEL_LABEL
from batchyard_scheduler.model.queue import Queue, QueueTree
from batchyard_scheduler.model.resources import UNLIMITED
from batchyard_scheduler.model.selectors import equal_to
from tests.scheduler.world import World, job, jobs, node, size
from tests.support.manifests import GPU

TAINT = {"taints": [{"key": "serving", "effect": "NoSchedule"}]}
TOLERANT = {"tolerations": [{"key": "serving", "operator": "Exists"}]}
WEST, ON_WEST = equal_to({"pool": "west"}), {"nodeSelector": {"pool": "west"}}
H100 = f"{GPU}@H100"


def elastic(name, replicas=8, **fields):
    return job(name, replicas=replicas, minimum=1, gpu=1, **{"queue": name} | fields)


def two_pools():
    return [node(name, gpu=8, labels={"pool": name}) for name in ("east", "west")]


def two_models():
    return [node(name.lower(), gpu=8, labels={DEFAULT_MODEL_LABEL: name}) for name in ("A100", "H100")]


def one_after_another(cluster, queues, *work):
    world = World(cluster, queues=queues)
    for number, each in enumerate(work):
        world.submit(each, at=10 * number)
    world.settle(until=600)
    return world


def on(world, name, where):
    return world.nodes_of(name).count(where)


CONFINED = {
    "a taint": ([node("worker", gpu=8), node("serving", gpu=8, **TAINT)], {}, {}),
    "a selector": (two_pools(), {}, {"pod": ON_WEST}),
    "a pool": (two_pools(), {"pool": WEST}, {}),
    "a model": (two_models(), {}, {"gpu_models": ("H100",)}),
}


@pytest.mark.parametrize("deserved", [None, 8])
@pytest.mark.parametrize(("cluster", "of_queue", "of_job"), CONFINED.values(), ids=CONFINED)
def test_equal_queues_split_the_gpus_that_they_can_use(cluster, of_queue, of_job, deserved):
    queues = [Queue(name, deserved=size(gpu=deserved), **of_queue) for name in "ab"]
    world = one_after_another(cluster, queues, elastic("a", **of_job), elastic("b", **of_job))
    assert (world.settle(), world.evicted()) == ({"a": 4, "b": 4}, {"a": 4})
    assert f"would hold 5 {GPU} of the 8 that it can use, and its fair share is 4" in world.reason("b")


@pytest.mark.parametrize(
    ("deserved", "contested"), [((None, None), 4), ((4, 4), 4), ((None, 8), 8), ((8, 8), 0)]
)
@pytest.mark.parametrize("order", [1, -1])
def test_gpus_that_nobody_else_wants_cost_a_queue_only_what_another_is_promised(deserved, contested, order):
    queues = [Queue(name, deserved=size(gpu=amount)) for name, amount in zip("ab", deserved, strict=True)]
    cluster = [node("worker", gpu=8), node("serving", gpu=8, **TAINT)]
    world = one_after_another(cluster, queues, *[elastic("a"), elastic("b", 16, pod=TOLERANT)][::order])
    assert (on(world, "b", "serving"), on(world, "b", "worker"), on(world, "a", "worker")) == (
        8,
        contested,
        8 - contested,
    )


def test_a_selector_that_tells_nodes_apart_moves_nobody_who_can_use_both():
    queues = [Queue(name) for name in "abc"]
    world = World(two_pools(), [elastic("a"), job("c", cpu=1, queue="c", pod=ON_WEST)], queues)
    world.submit(elastic("b", 16), at=10)
    assert (world.settle(until=600), world.evicted()) == ({"a": 8, "b": 8, "c": 1}, {})


def test_a_quota_counts_once_over_all_contested_pools():
    queues = [Queue("a", deserved=size(gpu=8)), Queue("b")]
    pinned = [
        elastic(f"a-{each}", queue="a", pod={"nodeSelector": {"pool": each}}) for each in ("east", "west")
    ]
    world = one_after_another(two_pools(), queues, *pinned, elastic("b", 16))
    assert world.pods_by_queue() == {"a": 12, "b": 4}


def test_a_job_that_is_stuck_on_one_pool_does_not_tie_up_its_queues_quota():
    queues = [Queue("keeper", reclaimable=False), Queue("guest"), Queue("owner", deserved=size(gpu=8))]
    work = [elastic("keeper", pod=ON_WEST), elastic("guest"), job("stuck", queue="owner", gpu=8, pod=ON_WEST)]
    free = job("free", queue="owner", gpu=8, pod={"nodeSelector": {"pool": "east"}})
    assert one_after_another(two_pools(), queues, *work, free).started("free") == 30


def test_siblings_in_different_pools_split_their_parents_ceiling():
    children = [Queue(name, parent="org", pool=equal_to({"pool": name})) for name in ("east", "west")]
    world = one_after_another(
        two_pools(), [Queue("org", size(gpu=8)), *children], elastic("east"), elastic("west")
    )
    assert world.settle() == {"east": 4, "west": 4}


@pytest.mark.parametrize("quota", ["guarantee", "deserved"])
def test_work_that_can_go_anywhere_leaves_a_confined_queue_its_nodes(quota):
    queues = [
        Queue("roam", deserved=size(gpu=8)),
        Queue("tied", pool=equal_to({"pool": "east"}), **{quota: size(gpu=8)}),
    ]
    world = one_after_another(
        two_pools(), queues, job("r", queue="roam", gpu=8), job("t", queue="tied", gpu=8)
    )
    assert (world.nodes_of("r"), world.started("t"), world.evicted()) == (["west"], 10, {})


@pytest.mark.parametrize(
    ("cluster", "pool", "pod"),
    [(two_pools(), WEST, ON_WEST), ([node("west", gpu=8), node("serving", gpu=8, **TAINT)], (), None)],
)
def test_an_idle_guarantee_is_kept_on_nodes_that_its_queue_can_use(cluster, pool, pod):
    world = World(
        cluster, [elastic("guest", pod=pod)], [Queue("guest"), Queue("vip", guarantee=size(gpu=5), pool=pool)]
    )
    assert world.settle() == {"guest": 3}
    assert f"1 is needed for 5 {GPU} guaranteed to other queues" in world.reason("guest")
    world.submit(job("own", queue="vip", gpu=5))
    assert (world.settle(), world.evicted()) == ({"guest": 3, "own": 1}, {})


def test_a_guarantee_beyond_its_pool_keeps_no_other_nodes_idle():
    queues = [Queue("guest"), Queue("vip", guarantee=size(gpu=16), pool=WEST)]
    world = World(two_pools(), [elastic("guest", 16)], queues)
    assert (world.settle(), set(world.nodes_of("guest"))) == ({"guest": 8}, {"east"})


def test_a_model_that_a_queue_deserves_is_lent_and_reclaimed():
    queues = [Queue("guest", weight=100), Queue("owner", model_deserved={H100: 6 * 1000})]
    work = [elastic("guest", 16), elastic("other", queue="owner", gpu_models=("A100",))]
    world = one_after_another(
        two_models(), queues, *work, job("owed", queue="owner", gpu=6, gpu_models=("H100",))
    )
    assert (world.started("owed"), world.nodes_of("owed"), world.nodes_of("other")) == (20, ["h100"], [])


def test_jobs_that_cannot_be_evicted_keep_only_their_part_of_the_usable_gpus():
    cluster = [node("worker", gpu=8), node("serving", gpu=24, **TAINT)]
    world = World(cluster, jobs("j", 8, gpu=1, preemptible=False), [Queue("other")])
    assert len(world.settle()) == 4
    assert f"would keep 4 {GPU} of the nodes that it can use" in world.reason("j7")


def test_no_queue_gets_the_last_unit_of_every_class():
    everywhere = frozenset(range(12))
    work = {name: [Work({GPU: 99_000}, everywhere)] for name in "abc"}
    fleet = Fleet(
        {each: {GPU: 1000} for each in everywhere}, work, dict.fromkeys("abc", (everywhere, everywhere)), {}
    )
    shares = work_out_shares(
        QueueTree(map(Queue, "abc")), {GPU: 12_000}, {name: {GPU: 99_000} for name in "abc"}, fleet=fleet
    )
    assert [shares[name].fair[GPU] for name in "abc"] == [4000] * 3


@pytest.mark.parametrize("is_nested", [False, True])
def test_an_idle_quota_shrinks_no_other(is_nested):
    parent = "org" * is_nested
    queues = [
        Queue("idle", deserved=size(gpu=24), parent=parent),
        Queue("guest", parent=parent),
        Queue("org"),
    ]
    owner = job("owner", replicas=8, gpu=1, queue="owner")
    world = one_after_another(
        [node(gpu=8)], [*queues, Queue("owner", deserved=size(gpu=8))], elastic("guest"), owner
    )
    assert (world.settle(), world.started("owner")) == ({"owner": 8}, 10)


@pytest.mark.parametrize("weight", [0, 1])
def test_shrunk_quotas_round_by_largest_remainder(weight):
    queues = [
        Queue(name, deserved=size(gpu=amount), weight=weight) for name, amount in (("south", 4), ("north", 5))
    ]
    train = job("train", replicas=4, gpu=1, queue="north")
    assert one_after_another([node(gpu=7)], queues, elastic("south", 4), train).settle() == {
        "south": 3,
        "train": 4,
    }


@pytest.mark.parametrize("seed", range(20))
def test_a_proportional_division_gives_out_all_and_passes_no_limit(seed):
    chance = random.Random(seed)
    weights, limits = ([chance.randint(low, 9) for _ in range(5)] for low in (1, 0))
    amounts = in_proportion(total := chance.randint(0, 30), weights, limits, unit=1 + seed % 3)
    assert sum(amounts) == min(total, sum(limits))
    assert all(0 <= amount <= limit for amount, limit in zip(amounts, limits, strict=True))


def test_an_unlimited_quota_comes_after_others_and_before_the_surplus():
    queues = [
        Queue("scavenge"),
        Queue("main", deserved={"cpu": UNLIMITED}),
        Queue("small", deserved=size(cpu=4)),
    ]
    work = [job(each.name, queue=each.name, replicas=32, minimum=1, cpu=1) for each in queues]
    assert one_after_another([node(cpu=32)], queues, *work).settle() == {"main": 28, "small": 4}


def test_unlimited_cpus_give_no_right_to_gpus():
    queues = [Queue("a", deserved={"cpu": UNLIMITED}), Queue("b")]
    world = one_after_another([node(gpu=8)], queues, elastic("a", cpu=1), elastic("b", cpu=1))
    assert world.settle() == {"a": 4, "b": 4}


def test_a_guarantee_is_reclaimed_where_only_its_jobs_selector_says_which_nodes_it_needs():
    queues = [Queue("roam", deserved=size(gpu=8)), Queue("tied", guarantee=size(gpu=8))]
    pinned = job("t", queue="tied", gpu=8, pod={"nodeSelector": {"pool": "east"}})
    world = one_after_another(two_pools(), queues, job("r", queue="roam", gpu=8), pinned)
    assert (world.started("t"), world.nodes_of("r")) == (10, ["west"])


def test_gpus_in_nodes_too_small_for_any_pod_inflate_no_share():
    cluster = [node(f"big{each}", gpu=8) for each in range(2)] + [
        node(f"small{each}", gpu=4) for each in range(4)
    ]
    work = [job(name, queue=name, replicas=2, minimum=1, gpu=8) for name in "ab"]
    assert one_after_another(cluster, [Queue("a"), Queue("b")], *work).settle() == {"a": 1, "b": 1}
