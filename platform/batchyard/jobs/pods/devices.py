"""Gives a pod's containers the devices that the scheduler chose, and keeps them from all other GPUs."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from batchyard.cluster.interface import Object
from batchyard.cluster.labels import GPU_ID_ANNOTATION, SHARED_GPU_ANNOTATION
from batchyard.cluster.pod_spec import all_containers
from batchyard.manifests.gpu_shares import VISIBLE_DEVICES, is_share, reaches_gpus
from batchyard_scheduler.model.devices import EXTENDED, GPU, SHARE, DeviceUse, Uses, node_of_shared_gpu
from batchyard_scheduler.model.pod_size import is_sidecar
from batchyard_scheduler.model.quantity import GPU_MEMORY, format_amount, parse_amount, per_unit

SHARED_GPU_PATH = f"metadata.annotations['{GPU_ID_ANNOTATION}']"
SHARED_GPU_VARIABLE = {"name": VISIBLE_DEVICES, "valueFrom": {"fieldRef": {"fieldPath": SHARED_GPU_PATH}}}
# NVIDIA's images set the variable to `all`, which would show a container every GPU of its node.
_NO_GPU = {"name": VISIBLE_DEVICES, "value": "void"}
_GROUPS = ("requests", "limits")


class ContainerRequest(NamedTuple):
    """A container's part of the claim that stands for its pod's whole devices."""

    container: str
    resource: str
    request: str
    uses: Uses  # none for an init container, which borrows another's


def claim_name(pod: str, entry: str) -> str:
    return f"{pod}-{entry}"


def container_requests(spec: Object, uses: Uses) -> Iterator[ContainerRequest]:
    """The scheduler gives devices to the pod. Here they are divided among its containers."""
    lasting = [*filter(is_sidecar, spec.get("initContainers", ())), *spec["containers"]]
    brief = [each for each in all_containers(spec) if each not in lasting]
    for number, resource in enumerate(sorted({each.resource for each in uses if each.claim == EXTENDED})):
        left = iter([each for each in uses if (each.claim, each.resource) == (EXTENDED, resource)])
        given: list[ContainerRequest] = []
        for container in (*lasting, *brief):
            limit = container.get("resources", {}).get("limits", {}).get(resource, 0)
            if not (count := parse_amount(resource, limit) // per_unit(resource)):
                continue
            name = f"devices-{number}-{len(given)}"
            if own := tuple(each._replace(request=name) for each in islice(left, count)):
                given.append(ContainerRequest(container["name"], resource, name, own))
            else:
                given.append(ContainerRequest(container["name"], resource, given[0].request, ()))
        yield from given


def with_devices(spec: Object, annotations: dict[str, str], pod: str, uses: Uses, is_local: bool) -> Object:
    """Changes the containers, which must be the pod's own copies. `uses` is empty for a pod with no node."""
    share = next((each for each in uses if each.claim == SHARE), None)
    entries = [
        {
            "name": each["name"],
            "resourceClaimName": each.get("resourceClaimName") or claim_name(pod, each["name"]),
        }
        for each in spec.get("resourceClaims", ())
    ]
    if uses and (requests := list(container_requests(spec, uses))):
        entries.append({"name": EXTENDED, "resourceClaimName": claim_name(pod, EXTENDED)})
        _trade_limits_for_claim(spec, requests)
    for container in all_containers(spec):
        limits = container.get("resources", {}).get("limits", {})
        env = [each for each in container["env"] if not reaches_gpus(container, each)]
        if any(is_share(*each) for each in limits.items()):
            env = [each for each in env if each["name"] != VISIBLE_DEVICES] + _give_share(container, share)
        elif not (
            is_local or any(name.startswith("nvidia.com/") and each != "0" for name, each in limits.items())
        ):
            env += [] if any(each["name"] == VISIBLE_DEVICES for each in env) else [_NO_GPU]
        container["env"] = env
    for key in (SHARED_GPU_ANNOTATION, GPU_ID_ANNOTATION):
        annotations.pop(key, None)
    if share and node_of_shared_gpu(share.device):
        annotations[SHARED_GPU_ANNOTATION] = share.device
    elif share:
        name = share.shared_claim.partition("/")[2] or claim_name(pod, SHARE)
        entries.append({"name": SHARE, "resourceClaimName": name})
    return spec | {"resourceClaims": entries} if entries else spec


def _give_share(container: Object, share: DeviceUse | None) -> list[Object]:
    """Returns its variables."""
    resources = _without(container, {GPU, GPU_MEMORY})
    portion = [{"name": "GPU_PORTION", "value": format_amount(GPU, share.amount)}] if share else []
    if share is None or node_of_shared_gpu(share.device):
        # For a limit of 0 a cluster may add the GPU nodes' toleration. With DRA it cannot stay, since a
        # kubelet whose device plugin has gone refuses even that.
        resources["limits"][GPU] = "0"
        return [*portion, SHARED_GPU_VARIABLE]
    resources["claims"] = [*resources.get("claims", ()), {"name": SHARE}]
    return [*portion, _NO_GPU]


def _trade_limits_for_claim(spec: Object, requests: list[ContainerRequest]) -> None:
    for container in all_containers(spec):
        if own := [each for each in requests if each.container == container["name"]]:
            resources = _without(container, {each.resource for each in own})
            is_brief = container not in spec["containers"] and not is_sidecar(container)
            uses = (
                [{"name": EXTENDED}]
                if is_brief
                else [{"name": EXTENDED, "request": each.request} for each in own]
            )
            resources["claims"] = [*resources.get("claims", ()), *uses]


def _without(container: Object, names: set[str]) -> Object:
    """Gives the container resources of its own, without these, and returns them."""
    resources = container["resources"] = dict(container["resources"])
    for group in filter(resources.get, _GROUPS):
        resources[group] = {name: each for name, each in resources[group].items() if name not in names}
    return resources
