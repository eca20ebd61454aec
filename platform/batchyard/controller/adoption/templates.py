"""Another operator's pod, cut down to what bears on its place. Only this much of it is ever stored."""

from collections.abc import Iterable
from typing import Any

import orjson

from batchyard.cluster.interface import Object

_POD_FIELDS = (
    "nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "overhead", "resources",
    "hostNetwork", "resourceClaims", "runtimeClassName", "priorityClassName", "preemptionPolicy",
    "terminationGracePeriodSeconds",
)  # fmt: skip
_CONTAINER_FIELDS = ("name", "image", "resources", "ports", "restartPolicy")
_VOLUME_FIELDS = {
    "persistentVolumeClaim": ("claimName", "readOnly"),
    "csi": ("driver",),
    "awsElasticBlockStore": ("volumeID", "readOnly"),
    "azureDisk": ("diskName", "diskURI", "readOnly"),
    "cinder": ("volumeID", "readOnly"),
    "gcePersistentDisk": ("pdName", "readOnly"),
    "iscsi": ("iqn", "lun", "targetPortal", "readOnly"),
    "portworxVolume": ("volumeID", "readOnly"),
    "rbd": ("monitors", "pool", "image", "readOnly"),
    "vsphereVolume": ("volumePath",),
}
# These differ among pods that are otherwise alike, and would give each a task of its own.
_PER_POD_LABELS = frozenset(
    {
        "apps.kubernetes.io/pod-index",
        "batch.kubernetes.io/job-completion-index",
        "kueue.x-k8s.io/pod-group-pod-index",
        "leaderworkerset.sigs.k8s.io/worker-index",
        "ray.io/replica-host-index",
        "ray.io/worker-group-replica-index",
        "ray.io/worker-group-replica-name",
        "spark-exec-id",
        "statefulset.kubernetes.io/pod-name",
        "training.kubeflow.org/replica-index",
        "volcano.sh/task-index",
    }
)
# These differ among the Jobs of a JobSet, which matters only under exclusive placement.
_JOB_SET_KEY = "jobset.sigs.k8s.io/job-key"
_PER_JOB_LABELS = frozenset(
    {
        _JOB_SET_KEY,
        "batch.kubernetes.io/controller-uid",
        "batch.kubernetes.io/job-name",
        "controller-uid",
        "job-name",
        "jobset.sigs.k8s.io/job-global-index",
        "jobset.sigs.k8s.io/job-group-index",
        "jobset.sigs.k8s.io/job-index",
    }
)
EXCLUSIVE_TOPOLOGY = "alpha.jobset.sigs.k8s.io/exclusive-topology"


def template_of(pod: Object) -> Object:
    spec = pod["spec"]
    kept = _pick(spec, _POD_FIELDS)
    for group in ("initContainers", "containers"):
        if spec.get(group):
            kept[group] = [_pick(each, _CONTAINER_FIELDS) for each in spec[group]]
    if volumes := list(filter(None, map(_volume, spec.get("volumes") or ()))):
        kept["volumes"] = volumes
    metadata: Object = {"labels": _shared_labels(pod["metadata"], spec)}
    if any("ephemeral" in each for each in volumes):
        metadata["name"] = pod["metadata"]["name"]  # ephemeral claims are named after the pod
    return {"metadata": metadata, "spec": kept}


def _shared_labels(metadata: Object, spec: Object) -> dict[str, str]:
    """A label that differs loses only its value, since another pod's rule may ask whether it exists."""
    labels, differing = metadata.get("labels") or {}, _PER_POD_LABELS
    if _JOB_SET_KEY in labels and EXCLUSIVE_TOPOLOGY not in (metadata.get("annotations") or ()):
        differing |= _PER_JOB_LABELS
    rules = orjson.dumps([spec.get("affinity"), spec.get("topologySpreadConstraints")]).decode()
    return {key: "" if key in differing and key not in rules else value for key, value in labels.items()}


def _volume(volume: Object) -> Object | None:
    if "ephemeral" in volume:
        claim = (volume["ephemeral"].get("volumeClaimTemplate") or {}).get("spec") or {}
        return {"name": volume["name"], "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}
    kind = next((each for each in volume if each in _VOLUME_FIELDS), None)
    return {"name": volume["name"], kind: _pick(volume[kind], _VOLUME_FIELDS[kind])} if kind else None


def _pick(source: Object, keys: Iterable[str]) -> dict[str, Any]:
    return {key: source[key] for key in keys if key in source}
