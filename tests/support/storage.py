"""Storage manifests with defaults, and what a cluster's controllers and provisioners would do with them."""

from batchyard_scheduler.model.storage import SELECTED_NODE
from tests.support.waiting import eventually

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
DRIVER = "disks.example.com"
CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
VOLUMES = "/api/v1/persistentvolumes"
BOUND = {"pv.kubernetes.io/bind-completed": "yes"}


def claim_spec(storage_class="late", size=1, mode="ReadWriteOnce", **spec):
    spec |= {"accessModes": [mode], "resources": {"requests": {"storage": f"{size}Gi"}}}
    return spec if storage_class is None else spec | {"storageClassName": storage_class}


def claim(name, storage_class="late", bound_to=None, annotations=None, namespace="default", **spec):
    annotations = (annotations or {}) | (BOUND if bound_to else {})
    return {
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": namespace, "annotations": annotations},
        "spec": claim_spec(storage_class, **spec) | ({"volumeName": bound_to} if bound_to else {}),
    }


def volume(name, storage_class="late", size=1, on=None, labels=None, modes=None, driver=DRIVER, **spec):
    """`on` gives the values that a node's labels may have."""
    if on:
        expressions = [{"key": key, "operator": "In", "values": values} for key, values in on.items()]
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": expressions}]}}
    if driver:
        spec["csi"] = {"driver": driver, "volumeHandle": name}
    spec["accessModes"] = modes or ["ReadWriteOnce", "ReadWriteMany"]
    return {
        "kind": "PersistentVolume",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": spec | {"storageClassName": storage_class, "capacity": {"storage": f"{size}Gi"}},
        "status": {"phase": "Available"},
    }


def storage_class(name="late", provisioner=DRIVER, waits=True, zones=None, is_default=False):
    marks = {"storageclass.kubernetes.io/is-default-class": "true"} if is_default else {}
    return {
        "kind": "StorageClass",
        "metadata": {"name": name, "annotations": marks},
        "provisioner": provisioner or "kubernetes.io/no-provisioner",
        "volumeBindingMode": "WaitForFirstConsumer" if waits else "Immediate",
        "allowedTopologies": zones and [{"matchLabelExpressions": [{"key": ZONE, "values": zones}]}],
    }


def csi_node(name, limit=None, keys=(), driver=DRIVER):
    entry = {"name": driver, "nodeID": name, "topologyKeys": list(keys), "allocatable": {"count": limit}}
    return {"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": [entry]}}


def using(*sources):
    """Part of a pod's spec. A source may be a claim's name."""
    written = [
        {"persistentVolumeClaim": {"claimName": each}} if isinstance(each, str) else each for each in sources
    ]
    return {"volumes": [{"name": f"v{number}"} | each for number, each in enumerate(written)]}


def ephemeral(storage_class="late", **spec):
    return {"ephemeral": {"volumeClaimTemplate": {"spec": claim_spec(storage_class, **spec)}}}


def collection_of(manifest):
    return {
        "PersistentVolumeClaim": CLAIMS.replace("default", manifest["metadata"].get("namespace", "")),
        "PersistentVolume": VOLUMES,
        "StorageClass": "/apis/storage.k8s.io/v1/storageclasses",
        "CSINode": "/apis/storage.k8s.io/v1/csinodes",
    }[manifest["kind"]]


class Storage:
    """For an API server that has no controllers."""

    def __init__(self, kube):
        self._kube = kube

    def add(self, *manifests):
        """Without finalizers, which nobody would take off again."""
        for each in manifests:
            path = f"{collection_of(each)}/{each['metadata']['name']}"
            if self._kube.create(collection_of(each), each)["metadata"].get("finalizers"):
                self._kube.call("PATCH", path, {"metadata": {"finalizers": None}})
            if "status" in each:
                self._kube.call("PATCH", f"{path}/status", {"status": each["status"]})

    def selected_node(self, name):
        """Once the claim has one."""

        def read():
            metadata = self._kube.call("GET", f"{CLAIMS}/{name}", allow=[404])["metadata"]
            return metadata.get("annotations", {}).get(SELECTED_NODE)

        return eventually(read)

    def provision(self, name, **fields):
        self.add(volume(f"for-{name}", claimRef={"namespace": "default", "name": name}, **fields))
        self.bind(name, f"for-{name}")

    def bind(self, name, to):
        patch = {"metadata": {"annotations": BOUND, "finalizers": None}, "spec": {"volumeName": to}}
        self._kube.call("PATCH", f"{CLAIMS}/{name}", patch)
