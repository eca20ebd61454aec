"""Volcano's objects in the cluster of tests/bin/with-cluster, and what its controller would have left."""

from copy import deepcopy
from pathlib import Path

import pytest
import yaml

from batchyard.cluster.kinds import VOLCANO_GROUPS, VOLCANO_KINDS, VOLCANO_LEASE
from batchyard.controller.volcano.handlers import collection_path
from batchyard.controller.volcano.manifests import phase_of
from tests.support import chart
from tests.support.kube import PODS, now
from tests.support.manifests import job
from tests.support.operators import owned_by
from tests.support.waiting import eventually

RESOURCES = VOLCANO_KINDS | {"PodGroup": VOLCANO_GROUPS}
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"


def as_volcanos(kind, name, spec=None, **metadata):
    api_version = RESOURCES[kind].rpartition("/")[0]
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name} | metadata, "spec": spec}


def vcjob(name, script="true", owner=None, **fields):
    return as_volcanos("Job", name, job(name, script, **fields)["spec"], **owned_by(owner))


class Volcano:
    """Each method takes an object as `create` has returned it."""

    def __init__(self, kube, folder):
        self.kube, self.folder = kube, folder

    def examples(self, pattern):
        files = sorted((self.folder / "volcano").glob(pattern))
        return [each for file in files for each in yaml.safe_load_all(file.read_text()) if each]

    def collection(self, kind):
        return collection_path(RESOURCES[kind], "" if kind == "Queue" else "default")

    def path(self, item):
        return f"{self.collection(item['kind'])}/{item['metadata']['name']}"

    def create(self, manifest, phase=None, **status):
        item = self.kube.call("POST", self.collection(manifest["kind"]), manifest)
        if status := status | ({"state": {"phase": phase}} if phase else {}):
            item = self.kube.call("PATCH", f"{self.path(item)}/status", {"status": status})
        return item

    def get(self, item):
        return self.kube.call("GET", self.path(item))

    def status(self, item, **fields):
        return eventually(
            lambda: self.get(item).get("status", {}), lambda each: each and fields.items() <= each.items()
        )

    def reaches(self, item, phase, seconds=60):
        return eventually(lambda: self.get(item), lambda found: phase_of(found) == phase, seconds)["status"]

    def goes(self, item):
        eventually(lambda: self.kube.status("GET", self.path(item)) == 404)

    def command(self, action, target):
        [reference] = owned_by(target)["ownerReferences"]
        manifest = as_volcanos("Command", None, generateName="command-") | {
            "action": action,
            "target": reference,
        }
        self.goes(command := self.create(manifest))
        return command

    def pod(self, item, index=0, node=None, version=0):
        """As Volcano's controller makes it, and its scheduler binds it."""
        name, [task] = item["metadata"]["name"], item["spec"]["tasks"]
        labels = {"volcano.sh/job-name": name, "volcano.sh/job-namespace": "default"}
        annotations = {
            "scheduling.k8s.io/group-name": f"{name}-{item['metadata']['uid']}",
            "volcano.sh/job-version": str(version),
        }
        metadata = {"name": f"{name}-{task['name']}-{index}", "labels": labels, "annotations": annotations}
        spec = {"schedulerName": "volcano", "nodeName": node, "restartPolicy": "Never"}
        pod = {"metadata": metadata | owned_by(item), "spec": deepcopy(task["template"]["spec"]) | spec}
        return self.kube.call("POST", PODS, pod)

    def group(self, item, phase):
        name = "{name}-{uid}".format(**item["metadata"])
        return self.create(as_volcanos("PodGroup", name, {}, **owned_by(item)) | {"status": {"phase": phase}})

    def pods(self, name, count):
        """The live pods of the job of this name, once there are so many."""

        def read():
            pods = self.kube.live_pods()
            return [each for each in pods if each["metadata"]["labels"].get("volcano.sh/job-name") == name]

        return eventually(read, lambda pods: len(pods) == count)

    def start_controller(self):
        spec = {
            "holderIdentity": "it",
            "leaseDurationSeconds": 600,
            "renewTime": now().replace("Z", ".000000Z"),
        }
        self.kube.create(LEASES, {"metadata": {"name": VOLCANO_LEASE}, "spec": spec})

    def stop_controller(self):
        self.kube.call("DELETE", f"{LEASES}/{VOLCANO_LEASE}")


@pytest.fixture(scope="module")
def volcanos_crds(request):
    folder = Path(request.config.getoption("--foreign"))
    files = ("--filename", folder / "crds" / "volcano")
    chart.run("kubectl", "create", *files)
    chart.run("kubectl", "wait", "--for=condition=Established", *files)
    yield folder
    chart.run("kubectl", "delete", *files)


@pytest.fixture
def volcano(volcanos_crds, kube, settings, monkeypatch):
    settings.SERVE_VOLCANO = True
    monkeypatch.setattr("batchyard.controller.objects.cache.PAUSE_POLL_SECONDS", 0.1)
    monkeypatch.setattr("batchyard.controller.objects.admission.FORBIDDEN_GRACE_SECONDS", 0.2)
    yield (volcano := Volcano(kube, volcanos_crds))
    for kind in RESOURCES:
        kube.call("DELETE", volcano.collection(kind))
