import pytest

from batchyard_scheduler.model.devices import GPU, GPU_MEMORY_LABEL
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.quantity import GPU_MEMORY
from batchyard_scheduler.model.queue import ROOT, Queue
from batchyard_scheduler.model.resources import parse_resources
from batchyard_scheduler.plugins.devices.waste import expected_waste
from tests.scheduler.test_properties import no_swallowed_faults  # noqa: F401
from tests.scheduler.world import World, job, jobs, node, nodes, size
from tests.support import devices
from tests.support.manifests import container


def asking(name, limits, **fields):
    return job(name, pod={"containers": [container() | {"resources": {"limits": limits}}]}, **fields)


def test_two_halves_share_a_gpu_and_leave_the_other_whole():
    world = World(
        nodes(1, gpu=2), [job("a", gpu=0.5), job("b", gpu=0.5), job("whole", gpu=1), job("c", gpu=0.1)]
    )
    assert world.settle() == {"a": 1, "b": 1, "whole": 1}
    assert world.devices_of("a") == world.devices_of("b") == ["n1#0"]
    assert world.reason("c") == "0 of 1 nodes fit: 1 lacks room on any one GPU (0.1 asked, none free)"


def test_a_share_never_spans_two_gpus():
    world = World(nodes(1, gpu=2), jobs("j", 3, gpu=0.6))
    assert world.settle() == {"j0": 1, "j1": 1}
    assert "(0.6 asked, at most 0.4 free)" in world.reason("j2")
    assert world.cache.state.total()[GPU] == 2000


@pytest.mark.parametrize("through_dra", [False, True])
def test_shares_that_are_nominated_to_one_gpu_start_once_it_is_free(through_dra):
    world = World(nodes(1, gpu=None if through_dra else 2))
    if through_dra:
        world.add_objects(devices.device_class(), devices.resource_slice("n1", devices.gpus(2)))
    world.submit(*jobs("low", 2, gpu=1), stop_seconds=10)
    world.submit(*jobs("high", 2, gpu=0.5, priority=1), at=100)
    assert len(world.settle(until=109)) == 1
    assert len(world.settle(until=110)) == 3
    assert world.devices_of("high0") == world.devices_of("high1")


def test_a_gpu_is_whole_again_once_its_last_sharer_has_gone():
    world = World(nodes(1, gpu=1), [job("a", gpu=0.2), job("b", gpu=0.2), job("whole", gpu=1)])
    world.settle()
    world.end("a")
    assert world.settle() == {"b": 1}
    world.end("b")
    assert world.settle() == {"whole": 1}


@pytest.mark.parametrize(("is_allowed", "running"), [(False, 1), (True, 2)])
def test_two_queues_share_a_gpu_only_if_that_is_configured(is_allowed, running):
    both = [job("a", gpu=0.5), job("b", gpu=0.5, queue="other")]
    world = World(nodes(1, gpu=1), both, [Queue("other")], queues_share_gpus=is_allowed)
    assert len(world.settle()) == running
    assert is_allowed or "has room only on GPUs that other queues or namespaces share" in world.reason("b")


def test_shares_count_as_fractions_in_quotas_and_fair_shares():
    queues = [Queue("a", capability=size(gpu=0.75)), Queue("b")]
    world = World(
        nodes(1, gpu=3), jobs("a", 9, gpu=0.25, queue="a") + jobs("b", 9, gpu=0.25, queue="b"), queues
    )
    world.settle()
    assert world.pods_by_queue() == {"a": 3, "b": 8}
    assert world.reason("a3").startswith(f"queue a allows 0.75 {GPU}: 0.75 in use, 0.25 asked")
    assert [world.scheduler.shares()[each].fair[GPU] for each in "ab"] == [750, 2250]


def test_a_gang_of_shares_starts_whole_or_not_at_all():
    world = World(nodes(2, gpu=1), [job("large", replicas=5, gpu=0.4), job("fits", replicas=4, gpu=0.4)])
    assert world.settle() == {"fits": 4}
    assert "there is room for 4 of the 5 pods" in world.reason("large") or "0 of 2" in world.reason("large")
    assert world.devices_of("fits") == ["n1#0", "n1#0", "n2#0", "n2#0"]


def test_a_whole_gpu_is_made_by_evicting_the_sharers_of_one_device():
    world = World(
        nodes(1, gpu=2), [job("a", gpu=0.9), job("b", gpu=0.3), job("c", gpu=0.3), job("d", gpu=0.3)]
    )
    world.settle()
    world.submit(job("high", gpu=1, priority=1))
    assert "high" in world.settle()
    assert set(world.evicted()) in ({"a"}, {"b", "c", "d"})


def test_a_share_evicts_only_what_its_one_device_needs():
    world = World(nodes(1, gpu=1), jobs("low", 4, gpu=0.25))
    world.settle()
    world.submit(job("high", gpu=0.5, priority=1))
    assert "high" in world.settle()
    assert len(world.evicted()) == 2


def test_a_queue_reclaims_a_whole_device_for_its_share():
    queues = [Queue(name, deserved=size(gpu=1)) for name in "ab"]
    world = World(nodes(1, gpu=2), jobs("a", 4, gpu=0.5, queue="a"), queues)
    world.settle()
    before = {name: world.devices_of(name) for name in world.runs}
    world.submit(job("b", gpu=0.5, queue="b"))
    assert "b" in world.settle()
    assert len(world.evicted()) == 2
    assert len({before[name][0] for name in world.evicted()}) == 1


def test_movable_shares_are_gathered_to_free_a_gpu():
    world = World(nodes(1, gpu=2), jobs("j", 4, gpu=0.5, movable=True))
    world.settle()
    world.end("j0")
    world.end("j2")
    world.submit(job("whole", gpu=1))
    assert world.settle() == {"j1": 1, "j3": 1, "whole": 1}
    assert world.devices_of("j1") == world.devices_of("j3")


def test_a_stream_of_shares_does_not_starve_a_job_of_whole_gpus():
    world = World(nodes(1, gpu=2))
    for number in range(100):
        world.submit(job(f"j{number}", gpu=0.25), at=number * 10, duration=55)
    world.submit(job("whole", gpu=2), at=105, duration=10)
    world.run()
    assert world.started("whole") < 200


def test_a_share_by_memory_is_the_part_of_the_gpu_that_it_gets():
    cluster = [
        node("large", gpu=1, labels={GPU_MEMORY_LABEL: "40960"}),
        node("small", gpu=1, labels={GPU_MEMORY_LABEL: "16384"}),
        node("unknown", gpu=1),
    ]
    world = World(cluster, [asking(f"j{number}", {GPU_MEMORY: "10Gi"}) for number in range(6)])
    assert len(world.settle()) == 5
    assert world.cache.state.queue_usage.allocated(ROOT)[GPU] == 4 * 250 + 625
    assert f"1 has no GPU with 10Gi of memory, going by the label {GPU_MEMORY_LABEL}" in world.reason("j5")


def test_a_share_by_memory_keeps_to_its_quota_on_small_gpus():
    cluster = [
        node("large", gpu=1, labels={GPU_MEMORY_LABEL: "40960"}),
        node("small", gpu=8, labels={GPU_MEMORY_LABEL: "10240"}),
    ]
    world = World(
        cluster,
        [job("other", gpu=1, queue="other", pod={"nodeName": "large"})],
        [Queue("default", capability=size(gpu=0.5)), Queue("other", reclaimable=False)],
    )
    world.settle()
    world.submit(asking("j", {GPU_MEMORY: "10Gi"}))
    assert world.settle() == {"other": 1}
    assert f"allows 0.5 {GPU}: 0 in use, 1 asked" in world.reason("j")


def test_mig_devices_count_as_their_part_and_are_no_whole_gpu():
    mig = "nvidia.com/mig-1g.5gb"
    cluster = [Node("n1", parse_resources({mig: 14, "pods": 110}))]
    pods = [asking(f"j{number}", {mig: 1}) for number in range(8)]
    world = World(cluster, [*pods, job("whole", gpu=1)], [Queue("default", capability=size(gpu=1))])
    assert len(world.settle()) == 7
    assert world.reason("j7") == f"queue default allows 1 {GPU}: 0.994 in use, 0.142 asked"
    assert "no node has any" in world.reason("whole")
    assert world.cache.state.total()[GPU] == 14 * 142


def test_a_share_goes_where_the_rest_can_still_be_used():
    world = World(nodes(1, gpu=2), [job("a", gpu=0.5), job("b", gpu=0.6)])
    world.settle()
    world.submit(job("c", gpu=0.4), job("d", gpu=0.5))
    assert len(world.settle()) == 4
    waste = expected_waste({300: 50})
    assert waste[[200, 300, 700, 900]] == pytest.approx([0.2, 0, 0.1, 0])
