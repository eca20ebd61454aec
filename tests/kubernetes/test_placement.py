"""Against a real API server. There is no kubelet, so the tests write the pods' statuses."""

import csv
import math
import threading
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from batchyard.jobs.models import Pod
from batchyard_scheduler.model.quantity import parse_amount
from tests.support.kube import NODES, PODS, until
from tests.support.manifests import GPU, container, job, node, queue
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver


def test_a_pod_is_created_on_its_node_with_our_marks(kube, control, api):
    kube.add_nodes(node("n1"))
    control.on_cluster(kube.config)
    preference = {
        "matchExpressions": [{"key": "metrics.gpu.utilization", "operator": "Lt", "values": ["60%"]}]
    }
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": preference}]}
    job_id = api.submit(job("train", pod={"affinity": {"nodeAffinity": preferred}}))
    [pod] = kube.await_pods(job_id, 1)
    assert pod["metadata"]["name"] == api.pods(job_id)[0]["name"]
    assert pod["metadata"]["finalizers"] == ["batchyard.io/outcome"]
    assert (
        pod["spec"].items() >= {"nodeName": "n1", "hostname": "train-worker-0", "subdomain": "train"}.items()
    )
    assert api.waits(job_id, "Starting")


def test_the_drf_papers_example(kube, control, api):
    kube.add_nodes(node("n1", cpu=9, memory="18G"))
    control.on_cluster(kube.config)
    a = job("a", queue="a", replicas=9, minimum=1, cpu=1, memory="4G")
    b = job("b", queue="b", replicas=9, minimum=1, cpu=3, memory="1G")
    ids = api.apply(queue("a"), queue("b"), a, b)
    kube.await_pods(None, 5)
    control.idle()
    assert [len(kube.pods(each)) for each in ids] == [3, 2]


def test_another_schedulers_pod_holds_its_space_until_it_is_gone(kube, control, api):
    kube.add_nodes(node("n1", cpu=4))
    theirs = kube.create(
        PODS, {"metadata": {"name": "theirs"}, "spec": {"nodeName": "n1", "containers": [container(cpu=3)]}}
    )
    control.on_cluster(kube.config)
    job_id = api.submit(job(cpu=2))
    api.waits(job_id, "NoNodeFits")
    kube.call("DELETE", f"{PODS}/theirs")
    control.idle()
    assert kube.pods(job_id) == []
    kube.confirm_deletion(theirs)
    kube.await_pods(job_id, 1)


def test_a_job_starts_when_its_node_is_uncordoned(kube, control, api):
    kube.add_nodes(node("n1", unschedulable=True))
    control.on_cluster(kube.config)
    job_id = api.submit(job())
    assert api.waits(job_id, "NoNodeFits").startswith("0 of 1 nodes fit: 1 is cordoned")
    kube.call("PATCH", f"{NODES}/n1", {"spec": {"unschedulable": False}})
    kube.await_pods(job_id, 1)


def add_runtime_class(kube, **fields):
    manifest = {"metadata": {"name": "sandbox"}, "handler": "sandbox"} | fields
    kube.create("/apis/node.k8s.io/v1/runtimeclasses", manifest)


def test_overhead_counts_on_the_node_and_in_the_queue(kube, control, api):
    add_runtime_class(kube, overhead={"podFixed": {"cpu": "250m"}})
    kube.add_nodes(node("n1", cpu=4))
    control.on_cluster(kube.config)
    job_id = api.submit(job(cpu=4, pod={"runtimeClassName": "sandbox"}))
    assert "asks for 4.25 CPU" in api.waits(job_id, "PodTooLarge")
    api.apply(queue("default", capability={"cpu": 4}))
    kube.add_nodes(node("n2", cpu=8))
    assert "0 in use, 4.25 asked" in api.waits(job_id, "QueueCapability")
    api.apply(queue("default"))
    assert kube.await_pods(job_id, 1)[0]["spec"]["nodeName"] == "n2"
    eventually(lambda: api.get("queues/default/")["status"]["used"].get("cpu") == "4.25")


def test_constraints_that_the_cluster_adds_are_honoured(kube, control, api):
    taint = {"key": "sandbox", "effect": "NoSchedule"}
    add_runtime_class(kube, scheduling={"nodeSelector": {"sandbox": "yes"}, "tolerations": [taint]})
    kube.add_nodes(node("n1"), node("n2", labels={"sandbox": "yes"}, taints=[taint]))
    control.on_cluster(kube.config)
    [pod] = kube.await_pods(api.submit(job(pod={"runtimeClassName": "sandbox"})), 1)
    assert pod["spec"]["nodeName"] == "n2"


def test_a_limit_ranges_defaults_count(kube, control, api):
    limits = {
        "metadata": {"name": "all"},
        "spec": {"limits": [{"type": "Container", "default": {"cpu": "3"}}]},
    }
    kube.create("/api/v1/namespaces/default/limitranges", limits)
    kube.add_nodes(node("n1", cpu=4))
    control.on_cluster(kube.config)
    assert "room for 1 of the 2 pods" in api.waits(api.submit(job(replicas=2)), "GangDoesNotFit")


def test_a_node_that_shrank_under_load_has_nothing_free(kube, control, api):
    kube.add_nodes(node("n1", gpu=4))
    control.on_cluster(kube.config)
    running = api.submit(job("running", gpu=4))
    kube.run(*kube.await_pods(running, 1))
    kube.call("PATCH", f"{NODES}/n1/status", {"status": {"allocatable": {GPU: "3"}}})
    control.restart()
    assert f"lacks free {GPU} (1 asked" in api.waits(api.submit(job("new", gpu=1)), "NoNodeFits")
    api.reaches(running, "Running")
    assert len(kube.pods()) == 1


def test_nothing_is_decided_on_a_partial_view(kube, proxy, control, api):
    kube.add_nodes(node("n1", gpu=8))
    kube.create(
        PODS, {"metadata": {"name": "theirs"}, "spec": {"nodeName": "n1", "containers": [container(gpu=4)]}}
    )
    control.on_cluster(proxy.config)
    running = api.submit(job("running", gpu=4))
    kube.run(*kube.await_pods(running, 1))
    api.reaches(running, "Running")
    waiting = api.submit(job("waiting", gpu=1))
    control.stop()

    listed = threading.Event()

    async def delay_the_pod_list(request, body, forward):
        if request.path == "/api/v1/pods":
            await until(listed)

    proxy.rule = delay_the_pod_list
    control.start().idle(20)
    assert api.get("status/")["problem"] == "the cluster's pods are being listed"
    assert (api.pods(waiting), api.job(running)["phase"]) == ([], "Running")
    listed.set()
    eventually(lambda: api.get("status/")["scheduling"])
    control.idle()
    assert (api.pods(waiting), len(api.pods(running)), len(kube.live_pods())) == ([], 1, 2)


def read_trace(folder, name):
    with next(Path(folder).glob(f"*{name}*.csv")).open() as file:
        return list(csv.DictReader(file))


@pytest.mark.openb
def test_a_production_trace_is_placed_with_no_node_overfilled(kube, control, api, request):
    folder = request.config.getoption("--openb")
    nodes = [
        node(row["sn"], cpu=f"{row['cpu_milli']}m", memory=f"{row['memory_mib']}Mi", gpu=row["gpu"])
        for row in read_trace(folder, "node")
    ]
    kube.add_nodes(*nodes)
    control.on_cluster(kube.config)
    jobs = []
    for row in read_trace(folder, "pod")[:2000]:
        gpus = math.ceil(int(row["num_gpu"]) * int(row["gpu_milli"]) / 1000)
        jobs.append(job(row["name"], cpu=f"{row['cpu_milli']}m", memory=f"{row['memory_mib']}Mi", gpu=gpus))
    for start in range(0, 2000, 50):
        api.apply(*jobs[start : start + 50])
    eventually(Pod.objects.count, lambda count: count == 2000, seconds=180)  # cheaper than a listing
    pods = eventually(kube.pods, lambda pods: len(pods) == 2000, seconds=180)

    used = defaultdict(Counter)
    for pod in pods:
        requests = pod["spec"]["containers"][0]["resources"]["requests"] | {"pods": 1}
        used[pod["spec"]["nodeName"]].update(
            {name: parse_amount(name, each) for name, each in requests.items()}
        )
    sizes = {each["metadata"]["name"]: each["status"]["allocatable"] for each in nodes}
    for name, amounts in used.items():
        assert all(amount <= parse_amount(each, sizes[name][each]) for each, amount in amounts.items()), name
