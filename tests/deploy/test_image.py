"""The image and the chart under a real kubelet, installed as the guide says. See tests/bin/test-image."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
import urllib3

from tests.support import chart
from tests.support.api import Api
from tests.support.kube import Kube
from tests.support.kube_scheduler import kube_scheduler
from tests.support.manifests import flow, job, step
from tests.support.waiting import eventually

NODE_ADDRESS, API_SERVICE_ADDRESS = "10.244.0.1", "10.96.0.1"  # as tests/bin/with-cluster sets them
_LITTLE_CPU = {"resources": {"requests": {"cpu": "100m"}}}
VALUES = {
    "image": {"repository": "localhost/batchyard", "tag": "test"},
    "web": _LITTLE_CPU | {"replicas": 1},
    "scheduler": _LITTLE_CPU,
    "worker": {"replicas": 1},
}


def kubectl(*arguments, **options):
    return chart.run("kubectl", "--namespace", chart.NAMESPACE, *arguments, **options).stdout


def batchyard(*arguments):
    return kubectl("exec", "deploy/batchyard-web", "--", "batchyard", *arguments)


def helm(verb, *arguments):
    command = ["helm", verb, "batchyard", *arguments, "--namespace", chart.NAMESPACE, "--wait"]
    subprocess.run(command, input=json.dumps(VALUES), text=True, check=True)


def parts():
    return json.loads(kubectl("get", "pods", "--output=json"))["items"]


def logs_of_parts():
    selector = "--selector=app.kubernetes.io/name=batchyard"
    return kubectl("logs", selector, "--prefix", "--tail=-1", "--ignore-errors", check=False)


@pytest.fixture
def start():
    """Runs a command until the test ends."""
    with ExitStack() as stack:
        yield lambda *command: stack.callback(stack.enter_context(subprocess.Popen(command)).kill)


@pytest.fixture
def cluster(start, tmp_path):
    """Adds what a real cluster has, and what the guide asks of an operator before `helm install`."""

    def relay(url, address, port):
        start("socat", f"TCP-LISTEN:{port},bind={address},fork", f"TCP:127.0.0.1:{urlsplit(url).port}")
        return url.replace("127.0.0.1", address)

    chart.run("ctr", "--namespace", "k8s.io", "images", "import", os.environ["IMAGE_ARCHIVE"])
    chart.run("ip", "address", "add", API_SERVICE_ADDRESS, "dev", "lo")  # there is no kube-proxy
    relay(os.environ["KUBE_URL"], API_SERVICE_ADDRESS, 443)
    settings = {"BATCHYARD_SECRET_KEY": "0123456789" * 5}
    for name in ("BATCHYARD_DATABASE_URL", "BATCHYARD_BROKER_URL"):
        settings[name] = relay(os.environ[name], NODE_ADDRESS, urlsplit(os.environ[name]).port)
    anywhere = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    volume = {
        "capacity": {"storage": "50Gi"},
        "accessModes": ["ReadWriteMany"],
        "local": {"path": str(tmp_path)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
    }
    chart.apply([chart.namespace()])
    kube = Kube()
    kube.create("/api/v1/persistentvolumes", {"metadata": {"name": "logs"}, "spec": volume})
    secret = {"metadata": {"name": "batchyard"}, "stringData": settings}
    kube.create(f"/api/v1/namespaces/{chart.NAMESPACE}/secrets", secret)
    with kube_scheduler():
        yield kube
        print(kubectl("get", "pods", "--all-namespaces"), logs_of_parts())


def forward_port(start):
    """Returns a free address at which the pages answer. A forward ends with the pod that it leads to."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    start("kubectl", "--namespace", chart.NAMESPACE, "port-forward", "service/batchyard", f"{port}:8470")

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(is_listening)
    return f"http://127.0.0.1:{port}"


def assert_healthy():
    findings = [line.split()[:2] for line in batchyard("doctor").splitlines() if not line.startswith(" ")]
    # The settings have no https address.
    assert [each for each in findings if each[0] not in ("ok", "off")] == [["warning", "settings"]]
    assert {pod["status"]["containerStatuses"][0]["restartCount"] for pod in parts()} == {0}
    entries = [json.loads(line.partition(" ")[2]) for line in logs_of_parts().splitlines()]
    assert [each for each in entries if each["level"] not in ("info", "warning")] == []


def test_the_chart_runs_jobs_with_the_image(cluster, start):
    helm("install", chart.CHART, "--values", "-")
    url = forward_port(start)
    assert b"<form" in urllib3.request("GET", url).data
    assert urllib3.request("GET", f"{url}/static/batchyard/base.css").status == 200
    api = Api(batchyard("manage", "create_token", "admin", "--admin").strip(), url)

    gang = api.submit(job("gang", "echo hello from $(hostname)", replicas=2, cpu="100m"))
    api.reaches(gang, "Completed")
    eventually(lambda: not any(pod["metadata"].get("finalizers") for pod in cluster.pods(gang)))
    kubectl("delete", "pods", "--namespace=default", "--all")  # so the logs must come from the claim
    assert [f"hello from gang-worker-{n}" in api.logs(gang) for n in range(2)] == [True] * 2

    api.ok("POST", "apply/", [flow(step("first"), step("then", "first"))])
    assert api.flow_ends(api.get("flows/")["results"][0]["id"])["phase"] == "Completed"  # by the worker

    chart.run("kubectl", "apply", "--filename=-", stdin=json.dumps(job("object", replicas=2)))
    chart.run("kubectl", "wait", "jobs.batchyard.io/object", "--for=condition=Completed", "--timeout=90s")

    lasting = api.submit(job("lasting", "echo up; sleep 3600", replicas=2))
    api.reaches(lasting, "Running")
    api.prints(lasting, "up")
    uids = [pod["metadata"]["uid"] for pod in cluster.pods(lasting)]
    assert_healthy()

    old = {pod["metadata"]["uid"] for pod in parts()}
    helm("upgrade", chart.CHART, "--values", "-", "--set", "config.reserveAfter=10s")
    # A part that ignored SIGTERM would stay for its grace period of 60 s.
    eventually(lambda: old.isdisjoint(pod["metadata"]["uid"] for pod in parts()), seconds=45)
    api.url = forward_port(start)
    api.reaches(api.submit(job("later")), "Completed")
    assert "hello from gang-worker-0" in api.logs(gang)
    assert_healthy()

    helm("uninstall")
    eventually(lambda: not parts(), seconds=45)
    left = cluster.live_pods(lasting)
    assert [pod["metadata"].get("finalizers") for pod in left] == [None] * 2
    assert [(pod["metadata"]["uid"], pod["status"]["phase"]) for pod in left] == [
        (u, "Running") for u in uids
    ]
