"""Custom resources in the cluster of tests/bin/with-cluster."""

import json

import pytest

from batchyard.manifests.crds import DEFINITIONS
from tests.support import chart
from tests.support.waiting import eventually


def collection(kind, namespace="default"):
    definition = DEFINITIONS[kind]
    return f"/apis/batchyard.io/v1{f'/namespaces/{namespace}' * definition.is_namespaced}/{definition.plural}"


def conditions(status):
    return {each["type"]: each["status"] == "True" for each in status.get("conditions", ())}


class Objects:
    """Each method takes an object as `create` has returned it."""

    def __init__(self, kube):
        self.kube = kube

    def create(self, manifest):
        path = collection(manifest["kind"], manifest["metadata"].get("namespace") or "default")
        return self.kube.call("POST", path, manifest)

    def get(self, item):
        return self.kube.call("GET", self.path(item))

    def edit(self, item, **spec):
        return self.kube.call("PATCH", self.path(item), {"spec": spec})

    def delete(self, item):
        self.kube.call("DELETE", self.path(item))

    def path(self, item):
        return f"{collection(item['kind'], item['metadata'].get('namespace'))}/{item['metadata']['name']}"

    def status(self, item, test=bool, **state):
        """The status of its present generation, once that passes the test and has this state."""

        def read():
            found = self.get(item)
            status = found.get("status", {})
            return status.get("observedGeneration") == found["metadata"]["generation"] and status

        return eventually(
            read, lambda status: status and state.items() <= status["state"].items() and test(status)
        )

    def events(self, item, count=1):
        path = f"/api/v1/events?fieldSelector=involvedObject.uid%3D{item['metadata']['uid']}"
        found = eventually(lambda: self.kube.call("GET", path)["items"], lambda items: len(items) >= count)
        return sorted((each["reason"], each["message"]) for each in found)

    def clean(self):
        for definition in DEFINITIONS.values():
            listing = self.kube.call("GET", f"/apis/batchyard.io/v1/{definition.plural}")
            for path in {self.path(each).rpartition("/")[0] for each in listing["items"]}:
                self.kube.call("DELETE", path)


def kubectl(*arguments, manifests=None, check=True):
    listing = manifests and json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
    return chart.run("kubectl", *arguments, stdin=listing, check=check)


@pytest.fixture
def objects(kube, monkeypatch):
    chart.install_crds()
    monkeypatch.setattr("batchyard.controller.objects.admission.FORBIDDEN_GRACE_SECONDS", 0.2)
    yield (objects := Objects(kube))
    objects.clean()
