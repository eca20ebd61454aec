"""The throwaway cluster of tests/bin/with-cluster, and a proxy that makes it misbehave."""

import asyncio
import json
import os
import ssl
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from uuid import uuid4

import aiohttp
import pytest
import urllib3
from aiohttp import web

from batchyard.core.io_loop import IoLoop
from tests.support import chart
from tests.support.waiting import eventually

PODS = "/api/v1/namespaces/default/pods"
NODES = "/api/v1/nodes"
COMPANIONS = {
    **{
        kind: f"/api/v1/namespaces/default/{kind}"
        for kind in ("services", "configmaps", "secrets", "persistentvolumeclaims")
    },
    "networkpolicies": "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies",
}


class Kube:
    """It acts as the cluster's admin."""

    def __init__(self):
        self.admin_config = os.environ["KUBECONFIG"]
        self._pool = urllib3.PoolManager(ca_certs=os.environ["KUBE_CA"], maxsize=8)
        self._made = []

    @property
    def config(self):
        """For Batchyard: only the rights that the Helm chart gives it, with jobs in `default`."""
        return chart.service_account().config

    def allow_jobs_anywhere(self):
        """Gives Batchyard, until the test ends, what the chart adds for `rbac.jobNamespaces: ["*"]`."""
        binding = chart.render({"rbac": {"jobNamespaces": ["*"]}})["ClusterRoleBinding", chart.JOBS_ROLE]
        self.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding)
        chart.await_right(chart.service_account().config, "create", "pods", "--all-namespaces")

    def add_restricted_namespace(self):
        """A namespace for jobs that enforces the restricted Pod Security Standard. Returns its name."""
        self.add_job_namespace(name := f"restricted-{uuid4().hex[:8]}")
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.call("PATCH", f"/api/v1/namespaces/{name}", {"metadata": {"labels": labels}})
        account = {"metadata": {"name": "default"}, "automountServiceAccountToken": False}
        self.call("POST", f"/api/v1/namespaces/{name}/serviceaccounts", account, allow=[409])
        return name

    def add_job_namespace(self, name):
        """With the chart's RoleBinding. Returns a function that deletes that binding."""
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        binding = chart.render({"rbac": {"jobNamespaces": [name]}})["RoleBinding", chart.JOBS_ROLE]
        bindings = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{name}/rolebindings"
        probe = f"/api/v1/namespaces/{name}/pods/none"
        self.create(bindings, binding)
        eventually(lambda: self.as_batchyard("GET", probe) == 404)

        def revoke():
            self.call("DELETE", f"{bindings}/{chart.JOBS_ROLE}")
            eventually(lambda: self.as_batchyard("GET", probe) == 403)

        return revoke

    def as_batchyard(self, method, path, body=None):
        """The status of the answer."""
        return self._send(method, path, body, chart.service_account().token).status

    def call(self, method, path, body=None, allow=()):
        reply = self._send(method, path, body)
        assert reply.status < 300 or reply.status in allow, reply.data
        return reply.json()

    def status(self, method, path):
        return self._send(method, path, None).status

    def read(self, path):
        return self._send("GET", path, None).data

    def delete_later(self, path):
        self._made.append(path)

    def _send(self, method, path, body, token=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {token or os.environ['KUBE_TOKEN']}", "Content-Type": kind}
        data = None if body is None else json.dumps(body)
        return self._pool.request(method, os.environ["KUBE_URL"] + path, body=data, headers=headers)

    def create(self, path, manifest):
        """It is deleted when the test ends."""
        self._made.append(f"{path}/{manifest['metadata']['name']}")
        return self.call("POST", path, manifest)

    def add_nodes(self, *nodes):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda node: self.create(NODES, node), nodes))

    def pods(self, job_id=None):
        query = f"?labelSelector=batchyard.io/job-id%3D{job_id}" if job_id else ""
        return self.call("GET", f"/api/v1/pods{query}")["items"]

    def ours(self, path):
        """Objects by name, without those that only a controller would have to finish deleting."""
        found = self.call("GET", f"{path}?labelSelector=batchyard.io/installation")["items"]
        return {
            each["metadata"]["name"]: each for each in found if "deletionTimestamp" not in each["metadata"]
        }

    def live_pods(self, job_id=None):
        return [pod for pod in self.pods(job_id) if "deletionTimestamp" not in pod["metadata"]]

    def await_pods(self, job_id, count):
        return eventually(lambda: self.live_pods(job_id), lambda pods: len(pods) == count)

    def set_status(self, pod, **status):
        self.call("PATCH", f"{path_of(pod)}/status", {"status": status})

    def run(self, *pods):
        for pod in pods:
            self._set_state(pod, "Running", {"running": {"startedAt": now()}})

    def finish(self, *pods, code=0, at=None):
        for pod in pods:
            end = {"exitCode": code, "startedAt": now(), "finishedAt": at or now()}
            self._set_state(pod, "Failed" if code else "Succeeded", {"running": None, "terminated": end})

    def confirm_deletion(self, *pods):
        """What a kubelet does once the containers have stopped."""
        for pod in pods:
            self.call("DELETE", path_of(pod), {"gracePeriodSeconds": 0}, allow=[404])

    def clean(self, has_kubelet):
        def remove(pod):
            if pod["metadata"].get("finalizers"):
                self.call("PATCH", path_of(pod), {"metadata": {"finalizers": None}}, allow=[404])
            self.call("DELETE", path_of(pod), {"gracePeriodSeconds": int(has_kubelet)}, allow=[404])

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(remove, self.pods()))
            self._made += [f"{path}/{name}" for path in COMPANIONS.values() for name in self.ours(path)]
            list(pool.map(self._delete, self._made))
        eventually(lambda: not self.pods())

    def _delete(self, path):
        # By default a Job would wait for a garbage collector to orphan its pods.
        assert self._send("DELETE", path, {"propagationPolicy": "Background"}).status in (200, 202, 404)

    def _set_state(self, pod, phase, state):
        statuses = [
            {"name": each["name"], "image": each["image"], "imageID": "", "ready": phase == "Running"}
            | {"restartCount": 0, "state": {key: value for key, value in state.items() if value}}
            for each in pod["spec"]["containers"]
        ]
        ready = {"type": "Ready", "status": str(phase == "Running")}
        self.set_status(pod, phase=phase, containerStatuses=statuses, conditions=[ready])


def path_of(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Proxy:
    """`rule(request, body, forward)` may answer in the API server's place, or await `forward()`."""

    def __init__(self, folder):
        self.rule = None
        self.config = folder / "kubeconfig"
        self._streams = set()
        self._loop = IoLoop()
        port = self._loop.submit(self._start()).result()
        config = {
            "current-context": "it",
            "clusters": [{"name": "it", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
            "users": [{"name": "it", "user": {"token": chart.service_account().token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        self.config.write_text(json.dumps(config))

    def cut_watches(self):
        self._loop.call(lambda: [stream.abort() for stream in list(self._streams)])

    def close(self):
        self._loop.submit(self._runner.cleanup()).result()
        self._loop.submit(self._session.close()).result()
        self._loop.close()

    async def _start(self):
        tls = ssl.create_default_context(cafile=os.environ["KUBE_CA"])
        self._session = aiohttp.ClientSession(os.environ["KUBE_URL"], connector=aiohttp.TCPConnector(ssl=tls))
        self._runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return self._runner.addresses[0][1]

    async def _handle(self, request):
        body = await request.read()

        async def forward():
            headers = {
                name: request.headers[name]
                for name in ("Authorization", "Content-Type")
                if name in request.headers
            }
            async with self._session.request(
                request.method, request.path_qs, data=body, headers=headers
            ) as reply:
                if "watch" not in request.query:
                    return web.Response(status=reply.status, body=await reply.read())
                return await self._relay(request, reply)

        answer = await self.rule(request, json.loads(body or "null"), forward) if self.rule else None
        return await forward() if answer is None else answer

    async def _relay(self, request, reply):
        response, stream = web.StreamResponse(status=reply.status), request.transport
        await response.prepare(request)
        self._streams.add(stream)
        try:
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
        finally:
            self._streams.discard(stream)
        return response


def is_create(request):
    return request.method == "POST" and request.path.endswith("/pods") and "dryRun" not in request.query


def refusal(status, message="refused by the test", **headers):
    return web.json_response({"message": message}, status=status, headers=headers)


async def until(event):
    while not event.is_set():
        await asyncio.sleep(0.01)


@pytest.fixture
def kube():
    kube = Kube()
    yield kube
    kube.clean(has_kubelet="IN_CLUSTER_NAMESPACES" in os.environ)


@pytest.fixture
def proxy(kube, tmp_path):
    proxy = Proxy(tmp_path)
    yield proxy
    proxy.close()
