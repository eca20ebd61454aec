import pytest

from batchyard_scheduler.model.job import Pod, SchedulingState
from batchyard_scheduler.model.pod_size import pod_request
from batchyard_scheduler.model.queue import Queue
from tests.scheduler.world import World, job, node, size
from tests.support.manifests import container


def cpus(**spec):
    return pod_request(spec)["cpu"] / 1000


def sidecar(cpu):
    return container(cpu=cpu, restartPolicy="Always")


SIZES = {
    "containers add up": ({"containers": [container(cpu=1), container(cpu="500m")]}, 1.5),
    "a request beats its limit": (
        {"containers": [{"resources": {"requests": {"cpu": 1}, "limits": {"cpu": 4}}}]},
        1,
    ),
    "the largest init container": (
        {"initContainers": [container(cpu=6), container(cpu=2)], "containers": [container(cpu=1)]},
        6,
    ),
    "sidecars run beside the rest": ({"initContainers": [sidecar(2)], "containers": [container(cpu=1)]}, 3),
    "an init container runs beside earlier sidecars only": (
        {"initContainers": [sidecar(1), container(cpu=5), sidecar(2)], "containers": [container(cpu=1)]},
        6,
    ),
    "overhead": ({"containers": [container(cpu=4)], "overhead": {"cpu": "250m"}}, 4.25),
    "a pod-level request": (
        {"containers": [container(cpu=1)], "resources": {"requests": {"cpu": 3}}, "overhead": {"cpu": 1}},
        4,
    ),
    "a pod-level limit alone": ({"containers": [container()], "resources": {"limits": {"cpu": 3}}}, 3),
}


@pytest.mark.parametrize(("spec", "expected"), SIZES.values(), ids=SIZES)
def test_a_pods_size_follows_the_kubelets_rule(spec, expected):
    assert cpus(**spec) == expected


def test_an_impossible_job_holds_no_quota():
    nodes = [node(f"n{number}", cpu=8) for number in range(3)]
    jobs = [job("big-1", cpu=9), job("big-2", cpu=9), job("small", cpu=4)]
    world = World(nodes, jobs, [Queue("default", size(cpu=20))])
    assert world.settle() == {"small": 1}
    assert world.reason("big-2") == "a pod of task worker asks for 9 CPU, but the largest node has 8 CPU"


def test_the_request_counts_against_the_cap():
    world = World([node()], [job("nine", cpu=9)], [Queue("default", size(cpu=10))])
    world.settle()
    world.submit(job("ten", cpu=10), job("one", cpu=1))
    assert world.settle() == {"nine": 1, "one": 1}
    assert world.reason("ten") == "queue default allows 10 CPU: 10 in use, 10 asked"


def test_an_init_container_counts_for_as_long_as_its_pod():
    world = World([node(cpu=8)], [job("p", cpu=1, pod={"initContainers": [container(cpu=6)]})])
    world.settle()
    world.submit(job("new", cpu=4))
    assert world.settle() == {"p": 1}


def test_a_cap_stops_spare_pods_too():
    queue = Queue("default", size(gpu=3))
    assert World([node(gpu=8)], [job("a", replicas=8, minimum=2, gpu=1)], [queue]).settle() == {"a": 3}


def test_raising_a_cap_wakes_the_job():
    world = World([node()], [job("a", cpu=4)], [Queue("default", size(cpu=2))])
    world.cycle()
    world.cache.set_queues([Queue("default", size(cpu=4))])
    world.cycle()
    assert world.nodes_of("a") == ["n1"]


def test_another_schedulers_pod_holds_its_space():
    world = World([node(gpu=1)], [job("a", gpu=1)])
    world.cache.set_other_pod(Pod("theirs", "n1", size(gpu=1, pods=1)))
    assert world.settle() == {}
    world.cache.remove_other_pod("theirs")
    assert world.settle() == {"a": 1}


def test_a_terminating_pod_holds_its_space_but_not_its_place_in_the_gang():
    world = World([node("n1", gpu=1)], [job("a", gpu=1)])
    world.settle()
    run = world.runs["a"]
    run.pods = {key: pod._replace(state=SchedulingState.TERMINATING) for key, pod in run.pods.items()}
    world.cache.set_job(run.job, run.pods.values())
    assert world.settle() == {}
    world.cache.set_node(node("n2", gpu=1))
    world.settle()
    assert world.nodes_of("a") == ["n2"]


def test_a_node_that_has_shrunk_under_its_pods_still_takes_what_it_has_room_for():
    world = World([node(gpu=4)], [job("a", gpu=4)])
    world.settle()
    world.cache.set_node(node(gpu=3))
    world.submit(job("gpu", gpu=1), job("cpu", cpu=1))
    assert world.settle() == {"a": 1, "cpu": 1}
