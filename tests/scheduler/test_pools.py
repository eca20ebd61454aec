from collections import Counter

import pytest

from batchyard_scheduler.model.gpu_models import DEFAULT_MODEL_LABEL
from batchyard_scheduler.model.queue import ROOT, Queue
from batchyard_scheduler.model.selectors import Requirement, equal_to
from tests.scheduler.world import World, job, jobs, node
from tests.support.manifests import GPU

A100 = f"{GPU}@A100"
ON_A100 = {"nodeSelector": {DEFAULT_MODEL_LABEL: "A100"}}


def mixed(label=DEFAULT_MODEL_LABEL):
    models = {"a1": "A100", "a2": "A100", "h1": "H100"}
    return [node(name, gpu=8, labels={label: model}) for name, model in models.items()]


def models_of(world, *names):
    return dict(Counter(each[0] for name in names for each in world.nodes_of(name)))


def test_a_pool_binds_the_queues_below_and_its_evictions():
    labels = [{"site": "x", "rack": "1"}, {"site": "x", "rack": "2"}, {"site": "y", "rack": "1"}]
    queues = [
        Queue("org", pool=equal_to({"site": "x"})),
        Queue("team", parent="org", pool=equal_to({"rack": "1"})),
    ]
    cluster = [node(f"n{number}", gpu=1, labels=each) for number, each in enumerate(labels, start=1)]
    world = World(cluster, [job("others", replicas=3, minimum=1, gpu=1)], queues)
    world.settle()
    world.submit(*jobs("ours", 2, queue="team", gpu=1))
    world.settle()
    assert (world.nodes_of("ours0"), world.nodes_of("others")) == (["n1"], ["n2", "n3"])
    assert "1 is outside the pool of queue org, 1 is outside the pool of queue team" in world.reason("ours1")


def test_a_preferred_pool_fills_first():
    liking = Queue("default", pool_preferences=(Requirement(DEFAULT_MODEL_LABEL, "In", ("H100",)),))
    world = World(mixed(), [job("a", replicas=3, gpu=4)], [liking])
    world.settle()
    assert models_of(world, "a") == {"h": 2, "a": 1}


@pytest.mark.parametrize("label", [DEFAULT_MODEL_LABEL, "gpu.type"])
def test_a_gang_spills_over_to_another_model_at_an_ancestors_ceiling(label):
    queues = [Queue("org", model_capability={A100: 6 * 1000}), Queue("team", parent="org")]
    waiting = [job("a", queue="team", replicas=6, gpu=2), job("b", queue="team", replicas=2, gpu=2)]
    world = World(mixed(label), waiting, queues, gpu_model_label=label)
    assert (world.settle(), models_of(world, "a")) == ({"a": 6}, {"a": 3, "h": 3})
    assert (
        f"2 have a model whose quota is full (queue org allows 6 {A100}: 6 in use, 2 asked)"
        in world.reason("b")
    )
    assert world.scheduler.shares()[ROOT].fair.keys() == {"cpu", "memory", "pods", GPU}


def test_a_job_for_one_model_is_told_the_numbers_and_preempts_across_nodes():
    lows = [job(f"low{each}", gpu=4, pod={"nodeName": each}) for each in ("a1", "a2", "h1")]
    world = World(mixed(), lows, [Queue("default", model_capability={A100: 8 * 1000})])
    world.settle()
    world.submit(job("equal", gpu=1, pod=ON_A100))
    world.settle()
    assert world.reason("equal") == f"queue default allows 8 {A100}: 8 in use, 1 asked"
    world.submit(job("high", gpu=8, priority=1, pod=ON_A100))
    world.settle()
    assert (models_of(world, "high"), world.evicted()) == ({"a": 1}, {"lowa1": 1, "lowa2": 1})


@pytest.mark.parametrize(("promised", "lent"), [(12, 4), (100, 0)])
def test_a_guaranteed_model_is_not_lent(promised, lent):
    world = World(
        mixed(),
        [job("any", replicas=24, minimum=1, gpu=1)],
        [Queue("vip", model_guarantee={A100: promised * 1000})],
    )
    world.submit(job("tied", gpu=5, pod=ON_A100))
    assert world.settle() == {"any": 8 + lent}
    assert f"{16 - lent} guaranteed to other queues, 5 asked" in world.reason("tied")
    world.submit(job("own", queue="vip", replicas=12, gpu=1, pod=ON_A100))
    assert (world.settle()["own"], world.evicted()) == (12, {})


def test_use_follows_new_quotas_and_labels():
    world = World(mixed(), [job("a", gpu=8, pod={"nodeName": "a1"})])
    world.settle()
    world.set_queues(Queue("default", model_capability={A100: 8 * 1000}))
    world.submit(job("b", gpu=8, pod=ON_A100))
    assert world.settle() == {"a": 1}
    world.cache.set_node(node("a1", gpu=8, labels={DEFAULT_MODEL_LABEL: "H100"}))
    assert world.settle() == {"a": 1, "b": 1}
    world.end("b")
    assert world.cache.state.model_usage.held("default") == {}


def test_small_jobs_do_not_starve_a_gang_of_its_model():
    world = World(mixed(), queues=[Queue("default", model_capability={A100: 4 * 1000})])
    for number in range(20):
        world.submit(job(f"small{number}", gpu=1, pod={"nodeName": "a2"}), at=number * 20, duration=50)
    world.submit(job("gang", replicas=4, gpu=1, pod={"nodeName": "a1"}), at=1)
    world.advance(until=400)
    assert world.started("gang") == 70
