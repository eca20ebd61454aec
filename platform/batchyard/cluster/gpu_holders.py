"""The pod that holds a shared GPU.

It asks the device plugin for one GPU, so that the kubelet gives that to no other pod, and reports which it
got. The pods with shares ask for none, and are told its name.
"""

import re
from collections.abc import Mapping
from hashlib import blake2b
from typing import NamedTuple

from batchyard.cluster.interface import STRATEGIC_MERGE, Cluster, Object, PodRef
from batchyard.cluster.labels import (
    GPU_ID_ANNOTATION,
    HOLDER_LABEL,
    INSTALLATION_LABEL,
    NO_SCALE_DOWN,
    SCHEDULER_NAME,
    SHARED_GPU_ANNOTATION,
)
from batchyard_scheduler.model.devices import GPU, node_of_shared_gpu

_NOBODY = 65534
_ONE_GPU = re.compile(r"(?!void$|none$|all$)[\w:-]{1,100}", re.ASCII)
# A kubelet gives a container the devices that its pod's init container had.
_REPORT = 'printf %s "$NVIDIA_VISIBLE_DEVICES" >/dev/termination-log'
_STAY = "trap exit TERM; while :; do sleep 86400 & wait; done"


class SharedGpu(NamedTuple):
    device: str  # the scheduler's name for it
    id: str  # the device plugin's, once that is known
    is_holder: bool


def read_shared_gpu(pod: Object, installation: str) -> SharedGpu | None:
    metadata = pod["metadata"]
    if not (device := (metadata.get("annotations") or {}).get(SHARED_GPU_ANNOTATION)):
        return None
    labels = metadata.get("labels") or {}
    if HOLDER_LABEL not in labels:
        return SharedGpu(device, metadata["annotations"].get(GPU_ID_ANNOTATION, ""), False)
    return (
        SharedGpu(device, reported_gpu(pod) or "", True)
        if labels.get(INSTALLATION_LABEL) == installation
        else None
    )


def reported_gpu(holder: Object) -> str | None:
    """None until the holder runs, and empty if the device plugin names its GPUs in some other way."""
    status = holder.get("status") or {}
    ends = [each.get("state", {}).get("terminated") for each in status.get("initContainerStatuses") or ()]
    if not (ends and ends[0]) or ends[0].get("exitCode"):
        return None
    return name if _ONE_GPU.fullmatch(name := ends[0].get("message", "")) else ""


def holder_ref(installation: str, namespace: str, device: str) -> PodRef:
    digest = blake2b(f"{installation} {device}".encode(), digest_size=8).hexdigest()
    return PodRef(namespace, f"batchyard-gpu-{digest}")


def holder_manifest(installation: str, ref: PodRef, device: str, image: str, owners: list[Object]) -> Object:
    def container(name: str, script: str) -> Object:
        # Requests of 0 keep a namespace's defaults from taking room that the scheduler has given to others.
        resources = {"limits": {GPU: "1"}, "requests": {"cpu": "0", "memory": "0"}}
        context = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        return {
            "name": name,
            "image": image,
            "command": ["sh", "-c", script],
            "resources": resources,
            "securityContext": context,
        }

    metadata = {
        "labels": {INSTALLATION_LABEL: installation, HOLDER_LABEL: "true"},
        "annotations": NO_SCALE_DOWN | {SHARED_GPU_ANNOTATION: device},
        "ownerReferences": owners,
    }
    spec = {
        "nodeName": node_of_shared_gpu(device),
        "schedulerName": SCHEDULER_NAME,
        "initContainers": [container("report", _REPORT)],
        "containers": [container("hold", _STAY)],
        "tolerations": [{"operator": "Exists"}],
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": ref._asdict() | metadata, "spec": spec}


async def name_gpu(cluster: Cluster, metadata: Object, annotations: Mapping[str, str]) -> Object:
    """Tells a sharer that exists already which GPU these annotations give it, and returns the pod."""
    notes = {key: annotations[key] for key in (SHARED_GPU_ANNOTATION, GPU_ID_ANNOTATION)}
    path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
    patch = {"metadata": {"uid": metadata["uid"], "annotations": notes}}
    return await cluster.request("PATCH", path, patch, STRATEGIC_MERGE)
