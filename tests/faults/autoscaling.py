"""A pool that a stand-in autoscaler grows from zero, with gangs that need it and one that is over quota."""

from itertools import count

from tests.faults.kube import NODES, PODS
from tests.faults.kubelet import NODE_GPUS
from tests.faults.load import gang
from tests.faults.patience import Stuck, wait_until
from tests.support import manifests
from tests.support.autoscaler import judge
from tests.support.manifests import GPU

_POOL = {"pool": "burst"}
_TAINT = {"key": "burst", "effect": "NoSchedule"}  # keeps the other queues' jobs off the pool
_PLACEHOLDERS, _POOL_PODS = "batchyard.io/placeholder-for", "batchyard.io/queue in (burst,frugal)"
_IDLE_ROUNDS = 2  # before a node is removed


class Autoscaling:
    def __init__(self, kube, kubelet, client, load):
        self.complaints = []
        self._kube, self._kubelet, self._client, self._load = kube, kubelet, client, load
        self._template = manifests.node("template", gpu=NODE_GPUS, labels=_POOL, taints=[_TAINT])
        self._idle_since, self._rounds = {}, count()
        self._over_quota, self._sizes = None, [0]
        self._set_quota("burst", 2 * NODE_GPUS)

    def run_gangs(self, over):
        """One at a time, each from a pool of zero. The job over quota gets its quota in the end."""
        self._set_quota("frugal", NODE_GPUS)
        frugal = self._submit("frugal")
        self._over_quota, last = self._load.jobs[frugal], self._submit("burst")
        while True:
            self._scale_until(f"{last} ends", lambda name=last: over.is_set() or self._has_ended(name))
            self._scale_until("the pool is empty", lambda: over.is_set() or not self._sizes[-1])
            if over.is_set():
                break
            last = self._submit("burst")
        self._over_quota = None
        self._set_quota("frugal", 2 * NODE_GPUS)
        self._scale_until(f"{last} and {frugal} end", lambda: all(map(self._has_ended, (last, frugal))))

    def _set_quota(self, queue, gpus):
        self._client.call(
            "POST", "apply/", [manifests.queue(queue, capability={GPU: gpus}, nodeSelector=_POOL)]
        )

    def _submit(self, queue):
        spec = gang(gpus=NODE_GPUS, queue=queue)
        spec["tasks"][0]["template"]["spec"]["tolerations"] = [{"key": _TAINT["key"], "operator": "Exists"}]
        return self._load.submit(spec)

    def _has_ended(self, name):
        job = self._client.try_once("GET", f"jobs/{self._load.jobs[name]}/")
        return job and job["finishedAt"]

    def _scale_until(self, what, is_so):
        def after_a_round():
            self._scale()
            return is_so()

        try:
            wait_until(what, after_a_round, 0.5)
        except Stuck as error:
            error.add_note(f"after the pool's sizes {self._sizes[-20:]}, with {self._describe_pods()}")
            raise

    def _describe_pods(self):
        pods = self._list(PODS, _PLACEHOLDERS) + self._list(PODS, _POOL_PODS)
        return {each["metadata"]["name"]: each["status"].get("conditions") for each in pods}

    def _scale(self):
        nodes = self._list(NODES, "pool%3Dburst")
        placeholders = self._list(PODS, _PLACEHOLDERS)
        pods = self._list(PODS, _POOL_PODS)
        for each in placeholders:
            if each["metadata"]["labels"]["batchyard.io/placeholder-for"] == self._over_quota:
                self.complaints.append(f"{each['metadata']['name']} stands for a job that is over quota")
        more, unneeded = judge(nodes, placeholders + pods, self._template)
        for _ in range(more):
            self._kubelet.add_node(labels=_POOL, taints=[_TAINT])
        now = next(self._rounds)
        self._idle_since = {name: self._idle_since.get(name, now) for name in unneeded}
        for name, since in self._idle_since.items():
            if now - since >= _IDLE_ROUNDS:
                self._kubelet.remove_node(name)
        if len(nodes) + more != self._sizes[-1]:
            self._sizes.append(len(nodes) + more)

    def _list(self, path, selector):
        return wait_until(
            f"{path} is listed", lambda: self._kube.do("GET", f"{path}?labelSelector={selector}")
        )["items"]
