"""A release's whole life under the real Helm. It needs no image: the test plays the kubelet."""

import base64
import json
import socket
import subprocess

import pytest
import urllib3

from batchyard.cluster.labels import FINALIZER
from tests.support import chart
from tests.support.api import Api
from tests.support.kube import now
from tests.support.manifests import job, node
from tests.support.server import BATCHYARD, clean_environment
from tests.support.waiting import eventually

pytestmark = [pytest.mark.apiserver, pytest.mark.postgres]

NAME = "trial-batchyard"
OURS = f"namespaces/{chart.NAMESPACE}"
JOBS = f"/apis/batch/v1/{OURS}/jobs"


class Pod:
    """Its container is a process here, on loopback, with its mounts in a folder of its own."""

    def __init__(self, kube, spec, folder):
        [self.container], self.folder, self.process = spec["containers"], folder, None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        volumes = {each["name"]: each for each in spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            (place := folder / mount["mountPath"][1:]).mkdir(parents=True, exist_ok=True)
            if claim := volumes[mount["name"]].get("persistentVolumeClaim"):
                kube.call("GET", f"/api/v1/{OURS}/persistentvolumeclaims/{claim['claimName']}")
            if files := volumes[mount["name"]].get("configMap"):
                for name, text in kube.call("GET", f"/api/v1/{OURS}/configmaps/{files['name']}")[
                    "data"
                ].items():
                    (place / name).write_text(text)
        secret = kube.call(
            "GET", f"/api/v1/{OURS}/secrets/{self.container['envFrom'][0]['secretRef']['name']}"
        )
        self.environment = clean_environment()
        self.environment |= {key: base64.b64decode(text).decode() for key, text in secret["data"].items()}
        for each in self.container["env"]:
            value = each.get("value", "").replace("$(POD_IP)", "10.1.2.3")
            self.environment[each["name"]] = f"{folder}{value}" if value.startswith("/") else value
        if account := spec.get("serviceAccountName"):
            self.environment["BATCHYARD_KUBECONFIG"] = chart.log_in(account).config

    def start(self):
        arguments = [each.replace("0.0.0.0:8470", self.address) for each in self.container["args"]]
        self.process = subprocess.Popen([*BATCHYARD, *arguments], env=self.environment)
        return self.process

    def execute(self, *arguments):
        return subprocess.run(
            [*BATCHYARD, *arguments], env=self.environment, capture_output=True, text=True, timeout=120
        )

    def get(self, path, **headers):
        assert self.process.poll() is None
        try:
            headers |= {"Host": "10.1.2.3:8470"}
            return urllib3.request(
                "GET", f"http://{self.address}{path}", headers=headers, retries=False
            ).status
        except urllib3.exceptions.HTTPError:
            return None

    def await_probes(self):
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            path = self.container[probe]["httpGet"]["path"]
            eventually(lambda path=path: self.get(path), lambda status: status == 200, seconds=90)


class Release:
    def __init__(self, kube, folder):
        self.kube, self.folder, self.processes = kube, folder, []

    def helm(self, verb, values):
        """Returns the notes."""
        (file := self.folder / "values.json").write_text(json.dumps(values))
        # An earlier test may have installed the CRDs with kubectl.
        return self._with_hook("migrate", verb, [chart.CHART, "--values", file, "--take-ownership"])

    def uninstall(self, scheduler):
        """As in a cluster, the scheduler may still be stopping when the hook starts."""
        self._with_hook("uninstall", "uninstall", [], meanwhile=scheduler.process.terminate)

    def _with_hook(self, hook, verb, arguments, meanwhile=lambda: None):
        command, path = (
            ["helm", verb, "trial", *arguments, "--namespace", chart.NAMESPACE],
            f"{JOBS}/{NAME}-{hook}",
        )
        self.processes.append(helm := subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        eventually(lambda: self.kube.status("GET", path) == 200)
        pod = self.start(self.kube.call("GET", path), verb)
        meanwhile()
        assert pod.process.wait(120) == 0
        conditions = [{"type": each, "status": "True"} for each in ("SuccessCriteriaMet", "Complete")]
        status = {"startTime": now(), "completionTime": now(), "succeeded": 1, "conditions": conditions}
        self.kube.call("PATCH", f"{path}/status", {"status": status})
        notes, _ = helm.communicate(timeout=60)
        assert helm.returncode == 0
        return notes

    def deployment(self, part):
        return self.kube.call("GET", f"/apis/apps/v1/{OURS}/deployments/{NAME}-{part}")

    def start(self, workload, name):
        pod = Pod(self.kube, workload["spec"]["template"]["spec"], self.folder / name)
        self.processes.append(pod.start())
        return pod


@pytest.fixture
def release(kube, server, tmp_path):
    settings = {
        "BATCHYARD_SECRET_KEY": "0123456789" * 5,
        "BATCHYARD_DATABASE_URL": server.environment["BATCHYARD_DATABASE_URL"],
        "BATCHYARD_BROKER_URL": server.environment["BATCHYARD_BROKER_URL"].rpartition("/")[0] + "/9",
    }
    chart.apply([chart.namespace()])
    kube.create(f"/api/v1/{OURS}/secrets", {"metadata": {"name": "batchyard"}, "stringData": settings})
    yield (release := Release(kube, tmp_path))
    for process in release.processes:
        process.terminate()
    for process in release.processes:
        process.wait(60)


def test_install_run_a_job_upgrade_and_uninstall(kube, release):
    kube.add_nodes(node("n1"))
    values = {"publicUrl": "https://yard.example.com", "web": {"processes": 1}}
    assert f"exec deploy/{NAME}-web -- batchyard doctor" in release.helm("install", values)
    web, scheduler, worker = (
        release.start(release.deployment(each), each) for each in ("web", "scheduler", "worker")
    )
    for pod in (web, scheduler, worker):
        pod.await_probes()

    token = web.execute("manage", "create_token", "prometheus", "--scope", "metrics").stdout.strip()
    assert web.get("/api/v1/metrics/", Authorization=f"Bearer {token}") == 200
    api = Api(
        web.execute("manage", "create_token", "admin", "--admin").stdout.strip(), f"http://{web.address}"
    )
    kube.run(*kube.await_pods(job_id := api.submit(job(replicas=2)), 2))
    api.reaches(job_id, "Running")
    examined = web.execute("doctor")
    assert (examined.returncode, "warning" in examined.stdout) == (0, False), examined.stdout

    before = release.deployment("scheduler")["spec"]["template"]
    release.helm("upgrade", values | {"config": {"reserveAfter": "10s"}})
    assert release.deployment("scheduler")["spec"]["template"] != before, "a new file needs new pods"

    assert "a scheduler is running" in web.execute("manage", "release_pods").stderr
    assert [pod["metadata"]["finalizers"] for pod in kube.pods()] == [[FINALIZER]] * 2
    release.uninstall(scheduler)
    assert [pod["metadata"].get("finalizers") for pod in kube.live_pods()] == [None] * 2
    left = chart.run(
        "kubectl", "get", "clusterroles,clusterrolebindings,validatingadmissionpolicies", "-o", "name"
    )
    assert NAME not in left.stdout
    claim = f"/api/v1/{OURS}/persistentvolumeclaims/{NAME}-logs"
    assert "deletionTimestamp" not in kube.call("GET", claim)["metadata"]
    kube.call("PATCH", claim, {"metadata": {"finalizers": None}})
    kube.delete_later(claim)
    assert kube.status("GET", "/apis/batchyard.io/v1/jobs") == 200, "the CRDs outlive the release"
