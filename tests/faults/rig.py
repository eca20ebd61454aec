"""A whole installation on a cluster of its own, with everything that a run needs to disturb and judge it."""

import json
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from batchyard.core.io_loop import IoLoop
from tests.faults import devices
from tests.faults.autoscaling import Autoscaling
from tests.faults.children import Children
from tests.faults.kube import PODS, Kube
from tests.faults.kubelet import NODE_GPUS, Kubelet
from tests.faults.load import Client, Load
from tests.faults.objects import Objects
from tests.faults.patience import Stuck, wait_until
from tests.faults.planning import Planning
from tests.faults.processes import Processes
from tests.faults.proxy import Proxy
from tests.faults.records import Records
from tests.faults.services import ControlPlane, Postgres, Redis

_OUR_OBJECTS = (
    PODS,
    *(f"/api/v1/{kind}" for kind in ("services", "configmaps", "secrets", "persistentvolumeclaims")),
    "/apis/networking.k8s.io/v1/networkpolicies",
    devices.CLAIMS,
)
_UNFINISHED_JOBS = "jobs_job WHERE finished_at IS NULL"
_UNSETTLED_ROWS = {
    "unfinished jobs": _UNFINISHED_JOBS,
    "unfinished flows": "batchyard_jobflow_flow WHERE finished_at IS NULL",
    "jobs with auxiliary resources": "jobs_job WHERE companions <> ''",
    "jobs with nominations": "jobs_job WHERE nominations <> '[]'",
    "pod rows that are not gone": "jobs_pod WHERE NOT gone",
    "BindRequests": "jobs_bindrequest",
    "records of objects": "custom_resources_customobject",
    "changes for objects": "custom_resources_targetchange",
    "Notices": "jobs_notice",
}


class Rig:
    def __init__(self, stack, folder, nodes, lease):
        self.folder, self.lease_seconds = folder, lease
        self.timeout_seconds = 2 * lease  # for binding, stale gangs and stuck pods
        # Held while the web server or the database is down, and by whoever relies on their being up.
        self.front_door = threading.Lock()

        def own(thing):
            return stack.enter_context(closing(thing))

        children = own(Children(folder))
        self.control_plane = ControlPlane(children)
        background = stack.enter_context(ThreadPoolExecutor(1))
        cluster_is_up = background.submit(self.control_plane.start)
        self.postgres, self.redis = Postgres(children), Redis(children)
        self.postgres.start()
        own(self.postgres)
        self.redis.start()
        self.processes = own(Processes(children, self.postgres, self._settings()))
        self.processes.manage("migrate")
        token = background.submit(self.processes.manage, "create_token", "admin", "--admin")
        cluster_is_up.result()
        self.kube = own(Kube(self.control_plane, own(IoLoop())))
        self.objects = Objects(self.kube)
        devices.install(self.kube)
        self.proxy = own(Proxy(self.kube))
        (folder / "kubeconfig").write_text(json.dumps(self.proxy.kubeconfig()))
        self.processes.start()
        self.kubelet = own(Kubelet(self.kube, nodes))
        self.client = Client(self.processes.address, token.result().split()[-1])
        self.load = Load(self.client, self.kubelet, self.objects, nodes * NODE_GPUS)
        self.autoscaling = Autoscaling(self.kube, self.kubelet, self.client, self.load)
        self.planning, self.nodes = Planning(self.client, self.kubelet, self.load), nodes
        self.processes.standbys()

    def settle(self):
        """Waits until nothing is left, or no job has ended for long. Gives the records."""
        self.objects.await_requests()
        with suppress(Stuck):  # the records will show what is stuck
            while waiting := self._count(_UNFINISHED_JOBS):
                wait_until("a job ends", lambda: self._count(_UNFINISHED_JOBS) != waiting, 0.5)
            self.objects.close_all()
            wait_until("nothing is left", lambda: not self._leftovers(), 0.5)
        jobs = self.client.every("jobs")
        return Records(
            runs=list(self.kubelet.runs),
            accepted_jobs=self.load.jobs,
            accepted_flows=self.load.flows,
            steps=self.load.steps,
            jobs=[each for each in jobs if each["name"] not in self.objects.deleted],
            flows=self.client.every("flows"),
            leftovers=self._leftovers(),
            node_gpus=NODE_GPUS,
            ceilings=self.load.ceilings,
            windows=self.planning.windows,
            complaints=[
                *self.planning.complaints,
                *self.kubelet.errors,
                *set(self.autoscaling.complaints),
                *self.objects.breaches(jobs),
            ],
        )

    def _count(self, rows):
        return self.postgres.sure_rows(f"SELECT count(*) FROM {rows}")[0][0]

    def _leftovers(self):
        found = self.objects.leftovers()
        for what, rows in _UNSETTLED_ROWS.items():
            if number := self._count(rows):
                found.append(f"{what}: {number}")
        for path in _OUR_OBJECTS:
            for each in self.kube.do("GET", f"{path}?labelSelector=batchyard.io/installation")["items"]:
                finalizers = each["metadata"].get("finalizers", "")
                found.append(f"{path.rpartition('/')[2]}/{each['metadata']['name']} {finalizers}".strip())
        return found

    def _settings(self):
        timeouts = dict.fromkeys(("staleGangAfter", "stuckPodAfter"), f"{self.timeout_seconds}s")
        (self.folder / "config.json").write_text(json.dumps(timeouts))
        return {
            "STATE": self.folder / "state",
            "SECRET_KEY": "for the fault suite",
            "DATABASE_URL": self.postgres.url,
            "BROKER_URL": self.redis.url,
            "CLUSTER": "kubernetes",
            "AUTOSCALING": "on",
            "KUBECONFIG": self.folder / "kubeconfig",
            "CONFIG": self.folder / "config.json",
            "LEASE_SECONDS": self.lease_seconds,
            "BIND_TIMEOUT_SECONDS": self.timeout_seconds,
            "WEB_WORKERS": 1,
            "FINISHED_POD_SECONDS": 1,
        }


@contextmanager
def rig(nodes, lease, logs):
    """Every process's output is copied to the folder `logs` in the end."""
    with tempfile.TemporaryDirectory(prefix="batchyard-faults-") as name:
        (folder := Path(name)).chmod(0o711)  # PostgreSQL may run as another user
        try:
            with ExitStack() as stack:
                yield Rig(stack, folder, nodes, lease)
        finally:
            for log in folder.glob("*.log"):
                shutil.copy(log, logs)
