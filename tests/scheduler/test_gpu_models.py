"""Jobs that ask for any one of several GPU models."""

from collections import Counter
from dataclasses import replace

import pytest

from batchyard_scheduler.model.gpu_models import DEFAULT_MODEL_LABEL, means
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.topology import Topology
from tests.scheduler.world import World, job, node, task
from tests.support.manifests import GPU

MODELS = {"a": "NVIDIA-A100-SXM4-80GB", "h": "NVIDIA-H100-80GB-HBM3", "t": "NVIDIA-A10"}
EITHER = ("A100", "H100")


def cluster(*names, **labels):
    """A node's first letter gives its model, and `c` has no GPUs."""
    return [
        node(name)
        if name[0] == "c"
        else node(name, gpu=8, labels={DEFAULT_MODEL_LABEL: MODELS[name[0]]} | labels.get(name, {}))
        for name in names
    ]


def on(name, gpu=8, **fields):
    return job(f"on-{name}", gpu=gpu, pod={"nodeName": name}, **fields)


def models_of(world, name):
    return dict(Counter(each[0] for each in world.nodes_of(name)))


@pytest.mark.parametrize(
    ("name", "model", "expected"),
    [
        ("A100", "NVIDIA-A100-SXM4-80GB", True),
        ("a100-80gb", "NVIDIA-A100-SXM4-80GB", True),
        ("NVIDIA-A100-SXM4-80GB", "NVIDIA-A100-SXM4-80GB", True),
        ("A100", "nvidia-tesla-a100", True),
        ("RTX4090", "NVIDIA-GeForce-RTX-4090", True),
        ("A100-MIG", "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", True),
        ("A10", "NVIDIA-A100-SXM4-80GB", False),
        ("A100", "NVIDIA-A10", False),
        ("A10", "NVIDIA-A10G", False),
        ("L4", "NVIDIA-L40S", False),
        ("H200", "NVIDIA-GH200-480GB", False),
        ("A100-40GB", "NVIDIA-A100-SXM4-80GB", False),
        ("A100", "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", False),
        ("T4", "Tesla-T4-SHARED", False),
    ],
)
def test_a_name_means_a_model_by_whole_words(name, model, expected):
    assert means(name, model) is expected


def test_a_gang_takes_one_model_whole_and_never_a_mix():
    gangs = [job(name, replicas=2, gpu=8, gpu_models=EITHER) for name in ("first", "second")]
    world = World(cluster("a1", "h1", "h2", "h3", "t1", "t2"), gangs)
    assert (world.settle(), models_of(world, "first")) == ({"first": 2}, {"h": 2})
    assert world.reason("second").startswith(
        "its pods must share one GPU model, and none has room; in the best, there is room for 1 of the 2 pods"
    )
    assert "2 have no A100 or H100" in world.reason("second")


def test_a_like_job_without_models_is_not_held_up():
    waiting = [on("h1"), job("picky", gpu=8, gpu_models=("H100",)), job("any", gpu=8)]
    world = World(cluster("h1", "t1"), waiting)
    assert world.settle() == {"on-h1": 1, "any": 1}


def test_a_model_that_no_node_has_lists_those_that_exist_until_one_joins():
    world = World(cluster("a1", "t1"), [job("j", gpu=1, gpu_models=("H100",))])
    world.settle()
    assert world.reason("j") == f"no node has the GPU model H100: there are {MODELS['t']}, {MODELS['a']}"
    world.cache.set_node(*cluster("h1"))
    assert world.settle() == {"j": 1}


def test_a_launcher_without_gpus_runs_anywhere():
    tasks = [task("launcher", pod={"nodeName": "c1"}), task(replicas=2, gpu=8)]
    world = World(cluster("a1", "c1", "h1", "h2"), [job("j", tasks, gpu_models=EITHER)])
    world.settle()
    assert world.nodes_of("j") == ["c1", "h1", "h2"]


def test_a_replaced_or_spare_pod_waits_for_the_model_of_the_others():
    world = World(cluster("a1", "a2"), [job("j", replicas=3, minimum=2, gpu=8, gpu_models=EITHER)])
    world.settle()
    world.cache.set_node(*cluster("h1"))
    assert world.settle() == {"j": 2}
    world.lose_pod("j", "a2")
    world.cache.remove_node("a2")
    assert (world.settle(), "GPU model of its other pods" in world.reason("j")) == ({"j": 1}, True)
    world.cache.set_node(*cluster("a3"))
    world.settle()
    assert world.nodes_of("j") == ["a1", "a3"]


def test_it_combines_with_a_rack():
    racks = {"a1": "1", "h1": "1", "a2": "2", "h2": "3", "h3": "3"}
    labels = {name: {"topology.kubernetes.io/rack": rack} for name, rack in racks.items()}
    gang = job("j", replicas=2, gpu=8, gpu_models=EITHER, topology=Topology("rack"))
    world = World(cluster(*racks, **labels), [gang])
    world.settle()
    assert world.nodes_of("j") == ["h2", "h3"]


def test_preemption_frees_one_model_and_spares_the_rest():
    lows = [on("a1", priority=9), on("h1"), on("t1")]
    world = World(cluster("a1", "a2", "h1", "h2", "t1", "t2"), lows)
    world.settle()
    world.submit(job("high", replicas=2, gpu=8, priority=5, gpu_models=EITHER))
    world.settle()
    assert (world.nodes_of("high"), world.evicted()) == (["h1", "h2"], {"on-h1": 1})


def test_a_gang_that_fits_only_as_a_mix_evicts_nobody():
    world = World(cluster("a1", "h1"), [on("a1")])
    world.settle()
    world.submit(job("high", replicas=2, gpu=8, priority=5, gpu_models=EITHER))
    assert world.settle() == {"on-a1": 1}
    assert world.reason("high").endswith("(it would not fit even if no other job ran)")


@pytest.mark.parametrize(("others", "nodes"), [(["h1", "h2"], ["h1", "h2"]), (["a2", "h1"], ["a1", "a1"])])
def test_a_gang_is_moved_only_to_one_model(others, nodes):
    world = World(cluster("a1"), [job("moved", replicas=2, gpu=3, movable=True, gpu_models=EITHER)])
    world.settle()
    for each in cluster(*others):
        world.cache.set_node(each)
    world.submit(*(on(name, gpu=4) for name in others), job("large", gpu=8))
    world.settle()
    assert world.nodes_of("moved") == nodes


def test_a_gang_takes_the_model_whose_quota_holds_all_of_it():
    capped = Queue("default", model_capability={f"{GPU}@{MODELS['a']}": 8000})
    gangs = [job(name, replicas=2, gpu=8, gpu_models=EITHER) for name in ("first", "second")]
    world = World(cluster("a1", "a2", "h1", "h2", "h3"), gangs, [capped])
    assert (world.settle(), models_of(world, "first")) == ({"first": 2}, {"h": 2})


@pytest.mark.parametrize("names", [("A100",), EITHER])
def test_it_preempts_to_free_a_models_quota(names):
    capped = Queue("default", model_capability={f"{GPU}@{MODELS['a']}": 8000, f"{GPU}@{MODELS['h']}": 0})
    world = World(cluster("a1", "a2", "h1"), [on("a1", gpu=4), on("a2", gpu=4)], [capped])
    world.settle()
    world.submit(job("high", replicas=2, gpu=4, priority=1, gpu_models=names))
    assert (world.settle(), models_of(world, "high")) == ({"high": 2}, {"a": 2})


@pytest.mark.parametrize("quota", [None, 4])
def test_small_jobs_starve_a_gang_of_neither_nodes_nor_quota(quota):
    quotas = {f"{GPU}@{MODELS[each]}": quota * 1000 for each in "ah"} if quota else {}
    world = World(cluster("a1", "a2", "h1", "h2"), queues=[Queue("default", model_capability=quotas)])
    for number in range(20):
        for name in ("a1", "h1"):
            small = replace(on(name, gpu=1), id=f"{name}-{number}")
            world.submit(small, at=number * 20, duration=50)
    world.submit(job("gang", replicas=2, gpu=2 if quota else 8, gpu_models=EITHER), at=1)
    world.advance(until=300)
    assert (world.started("gang"), len(models_of(world, "gang"))) == (70, 1)
