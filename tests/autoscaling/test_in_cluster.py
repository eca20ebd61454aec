"""Placeholders in a real API server, with the rights that the chart gives."""

import json
import threading

import pytest

from batchyard.controller.autoscaling import placeholders as placeholder_sync
from batchyard.doctor.examination import examine
from batchyard.doctor.findings import Level
from batchyard_scheduler.autoscaling import scale_ups
from batchyard_scheduler.model.selectors import REQUIRED
from tests.support.autoscaler import judge
from tests.support.kube import NODES, PODS, is_create, path_of, until
from tests.support.kube_scheduler import kube_scheduler
from tests.support.manifests import GPU, OPEN, job, node, queue
from tests.support.operators import CRDS, Operators, external_pod
from tests.support.waiting import eventually

PLACEHOLDERS = "/api/v1/namespaces/batchyard-placeholders/pods"
TOLERANT = {"tolerations": [{"key": GPU, "operator": "Exists"}]}


def gpu_node(name="template"):
    return node(name, cpu=8, gpu=8, labels={"pool": "gpu"}, taints=[{"key": GPU, "effect": "NoSchedule"}])


def verdict(kube):
    return judge(kube.call("GET", NODES)["items"], kube.pods(), gpu_node())


def marked(kube, count):
    """The placeholders, once there are so many and all are unschedulable."""
    return eventually(
        lambda: kube.call("GET", PLACEHOLDERS)["items"],
        lambda pods: len(pods) == count and all(each["status"].get("conditions") for each in pods),
    )


def autoscaling_finding():
    [finding] = (each for each in examine() if each.subject == "autoscaling")
    return finding.level, finding.message


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(scale_ups, "DAEMON_SET_SECONDS", 0.3)
    monkeypatch.setattr(placeholder_sync, "_WATCH_SECONDS", 1)
    monkeypatch.setattr(placeholder_sync, "_REFUSAL_SECONDS", 0.3)


@pytest.mark.apiserver
def test_an_autoscaler_grows_a_pool_from_zero_for_a_gang_and_not_for_a_job_over_quota(
    kube, proxy, control, api
):
    writes = []

    async def note_writes(request, body, forward):
        if request.method != "GET" and "dryRun" not in request.query:
            writes.append((request.method, request.path.startswith(PLACEHOLDERS), is_create(request)))

    proxy.rule = note_writes
    kube.create(
        "/api/v1/namespaces/kube-system/configmaps", {"metadata": {"name": "cluster-autoscaler-status"}}
    )
    quota = kube.create(
        "/api/v1/namespaces/default/resourcequotas",
        {"metadata": {"name": "gpus"}, "spec": {"hard": (hard := {f"requests.{GPU}": "24"})}},
    )
    status = {"status": {"hard": hard, "used": dict.fromkeys(hard, "0")}}
    kube.call(
        "PATCH", f"/api/v1/namespaces/default/resourcequotas/{quota['metadata']['name']}/status", status
    )
    kube.add_nodes(node("system", cpu=1))
    api.apply(queue("small", capability={GPU: 8}), queue("gpu", nodeSelector={"pool": "gpu"}))
    control.on_cluster(proxy.config)
    assert autoscaling_finding()[0] is Level.OK

    over = api.submit(job("over", queue="small", replicas=2, gpu=8, pod=TOLERANT))
    eventually(lambda: "no new nodes are asked for it: queue small allows 8" in api.job(over)["reason"])
    assert (kube.pods(), verdict(kube).more) == ([], 0)

    fields = {"queue": "gpu", "gpu": 8, "cpu": 4, "pod": TOLERANT, "env": [{"name": "KEY", "value": "hush"}]}
    gang = api.submit(manifest := job("hush", "echo hush", replicas=2, **fields))
    assert api.waits(gang, "WaitingForNodes").startswith("it waits for new nodes: ")
    first = marked(kube, 2)
    assert "hush" not in json.dumps(first) and verdict(kube).more == 2
    beyond = api.submit(job("beyond", replicas=2, **fields))
    eventually(lambda: "ResourceQuota of namespace default leaves 8" in api.job(beyond)["reason"])
    check = api.ok("POST", "jobs/check/", manifest | {"metadata": {"name": "draft"}})
    assert check["outcome"] == "Waits" and "waits for new nodes" in check["reason"]

    # The first node is kept from a small job, also by the next leader, and the autoscaler leaves it be.
    kube.add_nodes(gpu_node("gpu-1"))
    small = api.submit(job("small", queue="small", gpu=1, pod=TOLERANT))
    eventually(lambda: "kept for job hush" in api.job(small)["reason"])
    marked(kube, 3)
    api.command(small, "suspend")
    marked(kube, 2)
    writes.clear()
    control.restart()
    control.idle(20)
    assert (writes, marked(kube, 2), verdict(kube)) == ([], first, (1, ["system"]))
    api.command(small, "resume")
    marked(kube, 3)
    assert kube.pods(small) == []
    api.cancel(beyond)
    api.cancel(small)
    marked(kube, 2)

    writes.clear()
    kube.add_nodes(gpu_node("gpu-2"))
    kube.await_pods(gang, 2)
    assert writes == [("DELETE", True, False)] * 2 + [("POST", False, True)] * 2
    assert (marked(kube, 0), verdict(kube).more) == ([], 0)


@pytest.mark.apiserver
def test_placeholders_pass_validation_come_back_when_deleted_and_go_with_the_setting(kube, control, api):
    selector = {"labelSelector": {"matchLabels": {"batchyard.io/job": "job"}}, "topologyKey": "zone"}
    pod = TOLERANT | {
        "affinity": {"podAntiAffinity": {REQUIRED: [selector | {"namespaceSelector": {}}]}},
        "topologySpreadConstraints": [selector | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
    }
    ports = [{"containerPort": 80, "hostPort": 80}]
    control.settings.AUTOSCALING, control.settings.PLACEHOLDER_NAMESPACE = "on", "elsewhere"
    control.on_cluster(kube.config)
    job_id = api.submit(job(replicas=2, gpu=1, pod=pod, ports=ports))
    eventually(lambda: "the cluster refuses its placeholders" in api.job(job_id)["reason"])
    level, message = autoscaling_finding()
    assert level is Level.FAULT and "may not create, delete pods in elsewhere" in message

    control.settings.PLACEHOLDER_NAMESPACE = "batchyard-placeholders"
    control.restart()
    lost, _ = marked(kube, 2)
    assert verdict(kube).more == 2  # one node would hold both, but for the port
    eventually(lambda: "refuses" not in api.job(job_id)["reason"])
    kube.call("DELETE", path_of(lost))
    assert lost["metadata"]["uid"] not in json.dumps(marked(kube, 2))

    control.settings.AUTOSCALING = "off"
    control.restart()
    marked(kube, 0)
    assert api.waits(job_id, "NoNodeFits").startswith("the cluster has no nodes")


@pytest.mark.apiserver
def test_a_placeholder_whose_deletion_was_cut_off_is_deleted_again_and_replaced(kube, proxy, control, api):
    async def finish_deletion(request, body, forward):
        if request.method == "DELETE" and request.path == path_of(stuck):
            kube.call("PATCH", path_of(stuck), {"metadata": {"finalizers": None}})

    control.settings.AUTOSCALING = "on"
    control.on_cluster(proxy.config)
    api.submit(job(gpu=1, pod=TOLERANT))
    [stuck] = marked(kube, 1)
    proxy.rule = finish_deletion
    # The finalizer leaves the pod as a request does that ends between marking the pod and removing it.
    kube.call("PATCH", path_of(stuck), {"metadata": {"finalizers": ["example.com/pause"]}})
    kube.call("DELETE", path_of(stuck))
    eventually(lambda: stuck["metadata"]["uid"] not in json.dumps(marked(kube, 1)))
    assert verdict(kube).more == 1


@pytest.fixture
def karpenter(kube):
    """Its definition must be gone before the next test, whose scheduler would find it too."""
    Operators(kube, None).install(("karpenter.sh/v1", "NodePool"))
    yield
    kube.call("DELETE", f"{CRDS}/nodepools.karpenter.sh")
    eventually(lambda: kube.status("GET", "/apis/karpenter.sh") == 404)


@pytest.mark.apiserver
def test_adopted_pods_ask_within_their_quota_and_a_daemon_set_gets_room_first(kube, karpenter, control, api):
    operators = Operators(kube, api)
    api.apply(queue("small", capability={"cpu": 8}, access=OPEN))
    control.on_cluster(kube.config)
    daemon_set = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent", "uid": "1"}}
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["gpu-1"]}]}
    spec = {
        "schedulerName": "default-scheduler",
        "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}},
    }
    operators.add(external_pod("agent", daemon_set, cpu=1, spec=spec))
    labels = {"batchyard.io/queue": "small"}
    operators.add(*(external_pod(name, labels=labels, cpu=4, spec=TOLERANT) for name in "abc"))
    for name in "ab":
        assert operators.told(name, "Unschedulable").startswith("it waits for new nodes")
    eventually(lambda: "no new nodes are asked" in operators.told("c", "NoNodeFits"))
    assert (marked(kube, 0), verdict(kube).more) == ([], 1)

    kube.add_nodes(gpu_node("gpu-1"))
    operators.bound("a")
    control.idle()
    assert operators.nodes()["b"] is None
    kube.call("DELETE", f"{PODS}/agent")
    operators.bound("b")


@pytest.mark.apiserver
def test_no_pod_asks_for_a_node_before_the_autoscaler_has_been_looked_for(
    kube, karpenter, proxy, control, api
):
    answered, operators = threading.Event(), Operators(kube, api)

    async def delay_detection(request, body, forward):
        if request.path == "/apis/karpenter.sh":
            await until(answered)

    proxy.rule = delay_detection
    api.apply(queue("small", capability={"cpu": 4}, access=OPEN))
    control.on_cluster(proxy.config)
    operators.add(*(external_pod(name, labels={"batchyard.io/queue": "small"}, cpu=4) for name in "ab"))
    operators.add(external_pod("lost", labels={"batchyard.io/queue": "nowhere"}))
    operators.told("lost", "QueueMissing")
    control.idle(20)
    assert [operators.pod(name)["status"].get("conditions") for name in "ab"] == [None, None]
    answered.set()
    operators.told("a", "Unschedulable")
    operators.told("b", "NoNodeFits")


@pytest.mark.kubelet
def test_a_placeholder_never_runs_although_a_node_has_room_for_it(kube, control, api):
    control.settings.AUTOSCALING = "on"
    control.on_cluster(kube.config)
    [present] = kube.call("GET", NODES)["items"]
    over_half = int(float(present["status"]["allocatable"]["cpu"]) * 600)
    with kube_scheduler():
        job_id = api.submit(job(replicas=2, cpu=f"{over_half}m"))
        first = marked(kube, 2)
        witness = external_pod(
            "witness", spec={"schedulerName": "default-scheduler", "restartPolicy": "Never"}
        )
        kube.call("POST", PODS, witness)
        eventually(lambda: kube.call("GET", f"{PODS}/witness")["status"]["phase"] == "Succeeded", seconds=60)
        assert marked(kube, 2) == first and not any("nodeName" in each["spec"] for each in first)
    assert [each["name"] for each in api.get("jobs/")["results"]] == ["job"]
    api.cancel(job_id)
    marked(kube, 0)
