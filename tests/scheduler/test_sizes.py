"""Sizes as the cluster gives them: without bounds, and changing while a pod runs."""

import pytest

from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.pod_size import pod_request
from batchyard_scheduler.model.quantity import format_amount, parse_amount
from batchyard_scheduler.model.resources import LARGEST_AMOUNT
from tests.scheduler.world import World, job, node
from tests.support import manifests
from tests.support.manifests import container


@pytest.mark.parametrize("quantity", ["10E", "8Ei", "1e100", "1e999", "9" * 400, "1000000E"])
def test_a_quantity_of_any_size_saturates(quantity):
    spec = {"containers": [container(cpu=quantity, memory=quantity)] * 2, "overhead": {"memory": quantity}}
    assert pod_request(spec) == {"cpu": LARGEST_AMOUNT, "memory": LARGEST_AMOUNT, "pods": 1}
    assert Node.from_manifest(manifests.node("n", memory=quantity)).allocatable["memory"] == LARGEST_AMOUNT


@pytest.mark.parametrize("resource", ["cpu", "memory"])
def test_a_sum_beyond_the_largest_quantity_still_reads_back(resource):
    assert parse_amount(resource, format_amount(resource, 2**80)) >= 2**63 - 1


def test_a_node_that_is_overfilled_beyond_64_bits_takes_nothing_and_recovers_exactly():
    world = World([node("n1", memory="8Gi")], [job("small", memory="1Gi")])
    free = world.cache.state.free.tolist()
    for number in range(600):
        world.cache.set_other_pod(Pod(f"huge-{number}", "n1", {"memory": LARGEST_AMOUNT}))
    assert world.settle() == {}
    for number in range(600):
        world.cache.remove_other_pod(f"huge-{number}")
        if number == 10:
            world.cache.set_node(node("n1", memory="8Gi", labels={"changed": "yes"}))
        assert (world.cache.state.free.tolist() == free) == (number == 599)


def test_a_gang_that_asks_for_more_than_64_bits_is_a_column_like_any_other():
    nodes = World([node(memory="1E")]).cache.state.nodes
    assert nodes.vector({"memory": 2**70})[nodes.rows["memory"], 0] > LARGEST_AMOUNT


def pending(reason):
    return {"conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}]}


@pytest.mark.parametrize(
    ("asked", "allocated", "in_force", "more", "expected"),
    [
        (1, 1, 4, {}, 4),
        (1, 6, 2, {}, 6),
        (8, 2, 2, pending("Deferred"), 8),
        (99, 2, 2, pending("Infeasible"), 2),
        (99, 3, 2, pending("Infeasible"), 3),
        (99, 2, 2, {"resize": "Infeasible"}, 2),
    ],
)
def test_a_resized_container_counts_as_it_does_for_kube_scheduler(asked, allocated, in_force, more, expected):
    sizes = {"allocatedResources": {"cpu": allocated}, "resources": {"requests": {"cpu": in_force}}}
    statuses = [{"name": "main"} | sizes]
    main = pod_request({"containers": [container(cpu=asked)]}, {"containerStatuses": statuses} | more)
    sidecar = pod_request(
        {"initContainers": [container(cpu=asked, restartPolicy="Always")]},
        {"initContainerStatuses": statuses} | more,
    )
    whole = pod_request({"resources": {"requests": {"cpu": asked}}}, sizes | more)
    assert [each["cpu"] for each in (main, sidecar, whole)] == [expected * 1000] * 3


def test_the_status_of_a_plain_init_container_does_not_count():
    status = {"initContainerStatuses": [{"name": "main", "resources": {"requests": {"cpu": 9}}}]}
    assert pod_request({"initContainers": [container(cpu=2)]}, status)["cpu"] == 2000
