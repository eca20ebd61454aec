"""The nodes on which each pending pod could go: by the real kube-scheduler, and by our filters."""

import json
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import numpy as np

from batchyard.cluster.kubernetes.backend import KubernetesCluster
from batchyard.controller.informer.informer import Informer
from batchyard.core.io_loop import IoLoop
from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.model.job import Job, Task
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.shape import PodShape
from batchyard_scheduler.scheduler import Scheduler
from tests.support.waiting import eventually


class Diagnosis(NamedTuple):
    nodes: set[str]
    words: list[str]


def ask_kube_scheduler(kube, folder):
    """By pod name. It is started now, so that it has seen the whole cluster before its first decision."""
    with _recording_extender() as (url, offered), (folder / "kube-scheduler.log").open("w") as log:
        (folder / "kube-scheduler.json").write_text(json.dumps(_configuration(kube.admin_config, url)))
        command = ["kube-scheduler", "--config", folder / "kube-scheduler.json", "--secure-port", "0"]
        process = subprocess.Popen(command, stdout=log, stderr=log)

        def read():
            time.sleep(0.2)  # listing them all is not cheap
            assert process.poll() is None, (folder / "kube-scheduler.log").read_text()
            pods = kube.call("GET", "/api/v1/pods?fieldSelector=spec.nodeName%3D")["items"]
            return {pod["metadata"]["name"]: pod["status"].get("conditions") for pod in pods}

        try:
            conditions = eventually(read, lambda found: all(found.values()), seconds=120)
        finally:
            process.kill()
            process.wait()
    # The extender is not asked about a pod that fits nowhere. A fault must not pass for that.
    faults = [each for [each] in conditions.values() if each["reason"] != "Unschedulable"]
    assert not faults, faults[:3]
    return {
        name: Diagnosis(offered.get(name, set()), [each["message"]]) for name, [each] in conditions.items()
    }


def _configuration(kubeconfig, url):
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig, "qps": 1000, "burst": 1000},
        "leaderElection": {"leaderElect": False},
        "percentageOfNodesToScore": 100,
        "profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
        "extenders": [
            {"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True, "httpTimeout": "60s"}
        ],
    }


@contextmanager
def _recording_extender():
    """It refuses every node, so no pod is bound and all meet the same cluster."""
    offered = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            offered[asked["Pod"]["metadata"]["name"]] = set(asked["NodeNames"])
            refused = dict.fromkeys(asked["NodeNames"], "recorded")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"NodeNames": [], "FailedAndUnresolvableNodes": refused}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        # Its client is killed in mid-call; other faults show on the pod.
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", offered
        finally:
            server.shutdown()


class OurFilters:
    """Over the cluster as the product's own watches see it."""

    def __init__(self, kubeconfig):
        self._scheduler = Scheduler()
        self._scheduler.cache.set_queues([Queue("default")])
        loop, cluster = IoLoop(), KubernetesCluster(kubeconfig)
        informer = Informer(cluster, loop, "differential", self._scheduler.cache, threading.Event())
        try:
            eventually(lambda: informer.sync() or informer.cache.problem, lambda problem: not problem)
        finally:
            informer.close()
            loop.submit(cluster.close()).result()
            loop.close()

    def judge(self, pod):
        """The words are those of each filter that was alone in refusing some node."""
        metadata = pod["metadata"]
        task = Task("only", PodShape.from_spec(pod["spec"]), 1, 1, labels=metadata.get("labels", {}))
        job = Job("asking", metadata["name"], "default", (task,), 1, namespace=metadata["namespace"])
        session = self._scheduler.open_session(0)
        session.snapshot.jobs[job.id] = job
        with session.statement(job) as statement:
            cycle_state = statement.cycle_state(task)
            nodes = {
                cycle_state.nodes.nodes[column].name for column in np.flatnonzero(cycle_state.feasible())
            }
            words = (
                [cycle_state.refusal.message] if cycle_state.refusal else list(_lone_objections(cycle_state))
            )
            if reason := session.plugins.first(Plugin.pre_enqueue, session, job):
                return Diagnosis(set(), [reason.message])
            return Diagnosis(nodes, words)


def _lone_objections(cycle_state):
    answers = [
        (plugin, ask(plugin, cycle_state)) for plugin, ask in cycle_state.session.plugins.at(Plugin.filter)
    ]
    refusals = [(plugin, ~answer) for plugin, answer in answers if answer is not None]
    is_alone = np.sum([refused for _, refused in refusals], axis=0) == 1
    for plugin, refused in refusals:
        if (alone := refused & is_alone).any():
            yield from (phrase for count, phrase in plugin.explain(cycle_state, alone) if count)
