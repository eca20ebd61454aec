"""What other operators make: pods that name us as their scheduler, their owners, and PodGroups."""

from tests.support.kube import PODS
from tests.support.manifests import container
from tests.support.waiting import eventually

VOLCANO = "scheduling.volcano.sh/v1beta1"
KAI = "scheduling.run.ai/v2alpha2"
COSCHEDULING = "scheduling.x-k8s.io/v1alpha1"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def external_pod(name, owner=None, labels=None, annotations=None, spec=None, **container_fields):
    metadata = {"name": name, "namespace": "default", "labels": labels, "annotations": annotations}
    return {
        "metadata": metadata | owned_by(owner),
        "spec": {"schedulerName": "batchyard", "containers": [container(**container_fields)]} | (spec or {}),
    }


def owned_by(owner):
    if owner is None:
        return {}
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    return {"ownerReferences": [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]}


def path_for(api_version, kind):
    return f"/apis/{api_version}/namespaces/default/{kind.lower()}s"


class Operators:
    def __init__(self, kube, api):
        self.kube, self.api = kube, api

    def install(self, *kinds):
        """Each an apiVersion and a kind."""
        for api_version, kind in kinds:
            (group, version), plural = api_version.split("/"), f"{kind.lower()}s"
            schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
            spec = {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
            }
            crd = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
            # An earlier test's may still be on its way out.
            eventually(lambda crd=crd: self.kube.call("POST", CRDS, crd, allow=[409])["kind"] != "Status")
            self.kube.delete_later(f"{CRDS}/{plural}.{group}")
        for each in kinds:
            path = path_for(*each)
            eventually(lambda path=path: self.kube.status("GET", path) == 200)

    def make(self, api_version, kind, name, spec, owner=None, **metadata):
        metadata |= {"name": name} | owned_by(owner)
        manifest = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
        return self.kube.create(path_for(api_version, kind), manifest)

    def batch_job(self, name, owner=None, metadata=None, pod=None, **spec):
        template = {"spec": (pod or external_pod(name))["spec"] | {"restartPolicy": "Never"}}
        return self.make("batch/v1", "Job", name, spec | {"template": template}, owner, **metadata or {})

    def add(self, *pods):
        return [self.kube.call("POST", PODS, pod) for pod in pods]

    def pod(self, name):
        return self.kube.call("GET", f"{PODS}/{name}")

    def nodes(self):
        return {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in self.kube.live_pods()}

    def bound(self, *names):
        eventually(self.nodes, lambda nodes: all(map(nodes.get, names)))
        return [self.pod(name) for name in names]

    def job(self, name):
        return eventually(lambda: self.api.get(f"jobs/?name={name}")["results"])[0]["id"]

    def told(self, name, reason):
        """The message of the pod's PodScheduled condition, once that has this reason."""

        def read():
            conditions = self.pod(name)["status"].get("conditions", ())
            return next((each for each in conditions if each["type"] == "PodScheduled"), {})

        condition = eventually(read, lambda each: each.get("reason") == reason)
        assert condition["status"] == "False"
        return condition["message"]

    def events(self, pod):
        query = f"fieldSelector=involvedObject.uid%3D{pod['metadata']['uid']}"
        found = self.kube.call("GET", f"/api/v1/namespaces/default/events?{query}")["items"]
        return sorted(each["reason"] for each in found if each["source"].get("component") == "batchyard")

    def used(self, queue):
        return self.api.get(f"queues/{queue}/")["status"].get("used", {})
