import pytest

from tests.scheduler.world import World, job, node

TAINT = {"key": "team", "value": "ml", "effect": "NoSchedule"}


def requiring(*terms):
    required = {"nodeSelectorTerms": [{"matchExpressions": term} for term in terms]}
    return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}}


def label(operator, *values, key="size"):
    return {"key": key, "operator": operator, "values": list(values)}


LABELLED = {"labels": {"size": "8"}}
CASES = {
    "not ready": ({"ready": False}, {}, False),
    "cordoned": ({"unschedulable": True}, {}, False),
    "a tolerated cordon": ({"unschedulable": True}, {"tolerations": [{"operator": "Exists"}]}, True),
    "no pod slots": ({"pods": 0}, {}, False),
    "tainted": ({"taints": [TAINT]}, {}, False),
    "a tolerated taint": ({"taints": [TAINT]}, {"tolerations": [{"key": "team", "value": "ml"}]}, True),
    "another value": ({"taints": [TAINT]}, {"tolerations": [{"key": "team", "value": "db"}]}, False),
    "another effect": ({"taints": [TAINT]}, {"tolerations": [TAINT | {"effect": "NoExecute"}]}, False),
    "only a preference": ({"taints": [TAINT | {"effect": "PreferNoSchedule"}]}, {}, True),
    "selector": (LABELLED, {"nodeSelector": {"size": "8"}}, True),
    "another selector": (LABELLED, {"nodeSelector": {"size": "4"}}, False),
    "its name": ({}, {"nodeName": "n1"}, True),
    "another name": ({}, {"nodeName": "n2"}, False),
    "In": (LABELLED, requiring([label("In", "4", "8")]), True),
    "NotIn": (LABELLED, requiring([label("NotIn", "8")]), False),
    "NotIn, without the label": ({}, requiring([label("NotIn", "8")]), True),
    "Exists": ({}, requiring([label("Exists")]), False),
    "DoesNotExist": ({}, requiring([label("DoesNotExist")]), True),
    "Gt compares numbers": (LABELLED, requiring([label("Gt", "10")]), False),
    "Lt compares numbers": (LABELLED, requiring([label("Lt", "10")]), True),
    "all of a term": (LABELLED, requiring([label("Exists"), label("Exists", key="other")]), False),
    "any term": (LABELLED, requiring([label("In", "4")], [label("In", "8")]), True),
    "an empty term": (LABELLED, requiring([]), False),
}


@pytest.mark.parametrize(("node_fields", "pod", "fits"), CASES.values(), ids=CASES)
def test_a_node_fits_or_not(node_fields, pod, fits):
    assert World([node(**node_fields)], [job("a", pod=pod)]).settle() == ({"a": 1} if fits else {})


def test_the_pod_limit_counts_within_a_gang():
    world = World([node("n1", pods=2), node("n2", pods=2)], [job("a", replicas=3)])
    world.settle()
    assert world.nodes_of("a") == ["n1", "n1", "n2"]


def test_a_misfit_counts_the_nodes_by_cause():
    nodes = [node(f"cpu{number}") for number in range(3)]
    nodes += [node(f"gpu{number}", gpu=1, taints=[TAINT]) for number in range(2)]
    world = World([*nodes, node("down", gpu=1, ready=False)], [job("a", gpu=1)])
    world.settle()
    assert world.reason("a").startswith(
        "0 of 6 nodes fit: 3 have no nvidia.com/gpu, 2 are tainted, 1 is not ready"
    )


def test_an_empty_cluster_says_so():
    world = World([], [job("a")])
    world.settle()
    assert world.reason("a") == "the cluster has no nodes"
