import pytest

from batchyard_scheduler.model.selectors import PREFERRED
from tests.scheduler.world import World, job, jobs, node, nodes


def placed(cluster, *submitted, **config):
    world = World(cluster, submitted, **config)
    world.settle()
    return world.nodes_of(submitted[-1].name)


def on(name, **amounts):
    return job(f"on-{name}", pod={"nodeName": name}, **amounts)


def prefer(*wishes):
    terms = [
        {
            "weight": weight,
            "preference": {"matchExpressions": [{"key": key, "operator": operator, "values": values}]},
        }
        for weight, key, operator, values in wishes
    ]
    return {"affinity": {"nodeAffinity": {PREFERRED: terms}}}


@pytest.mark.parametrize(
    ("wishes", "expected"),
    [
        ([(1, "age", "Gt", ["5"])], "n3"),
        ([(1, "age", "Lt", ["5"])], "n2"),
        ([(1, "age", "In", ["9"])], "n3"),
        ([(1, "disk", "Exists", [])], "n2"),
        ([(1, "age", "DoesNotExist", []), (2, "age", "NotIn", ["9"]), (4, "age", "Gt", ["5"])], "n3"),
        ([(40, "age", "Gt", ["5"]), (30, "disk", "Exists", []), (60, "age", "Lt", ["5"])], "n2"),
    ],
)
def test_preferred_node_affinity_outweighs_packing(wishes, expected):
    cluster = [node("n1"), node("n2", labels={"age": "2", "disk": "ssd"}), node("n3", labels={"age": "9"})]
    assert placed(cluster, on("n1", cpu=60), job("x", cpu=1, pod=prefer(*wishes))) == [expected]


def test_a_soft_taint_is_avoided_unless_tolerated_or_nothing_else_fits():
    cluster = [node("n1", cpu=4, taints=[{"key": "spot", "effect": "PreferNoSchedule"}]), node("n2", cpu=8)]
    assert placed(cluster, job("x", cpu=4, replicas=2)) == ["n2", "n2"]
    assert placed(cluster, job("x", cpu=4, replicas=3)) == ["n1", "n2", "n2"]
    assert placed(cluster, job("x", cpu=4, pod={"tolerations": [{"operator": "Exists"}]})) == ["n1"]


def test_scoring_follows_the_strategy_and_the_resource_weights():
    assert placed(nodes(3), job("x", cpu=1, replicas=3), scoring="spread") == ["n1", "n2", "n3"]
    busy = [on("n1", cpu=32), on("n2", memory="400Gi"), job("x", cpu=1, memory="1Gi")]
    assert placed(nodes(2), *busy) == ["n2"]
    assert placed(nodes(2), *busy, resource_weights={"cpu": 5}) == ["n1"]


@pytest.mark.parametrize("scoring", ["binpack", "spread"])
def test_cpu_only_pods_keep_off_gpu_nodes(scoring):
    cluster = [node("n1", gpu=8), node("n2", gpu=8), node("n3")]
    assert placed(cluster, on("n1", cpu=60, gpu=1), job("x", cpu=1), scoring=scoring) == ["n3"]


def test_whole_nodes_stay_free():
    world = World(nodes(4, gpu=8), jobs("small", 12, gpu=1, cpu=4), tie_seed=1)
    world.settle()
    world.submit(job("big", gpu=8, replicas=2))
    assert world.settle()["big"] == 2


def test_ties_break_by_the_seed():
    first, again = ([placed(nodes(8), job("x"), tie_seed=seed)[0] for seed in range(1, 9)] for _ in range(2))
    assert first == again
    assert len(set(first)) > 2
