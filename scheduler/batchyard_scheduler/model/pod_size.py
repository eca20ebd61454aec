"""How much of a node a pod takes, by the kubelet's rule."""

from collections.abc import Mapping
from typing import Any

from batchyard_scheduler.model.devices import GPU, mig_gpus
from batchyard_scheduler.model.resources import LARGEST_AMOUNT, PODS, add_to, parse_resources, raise_to


def pod_request(spec: Mapping[str, Any], status: Mapping[str, Any] | None = None) -> dict[str, int]:
    """With `status`, a pod that is being resized counts as it does for kube-scheduler.

    A MIG device also counts as its part of a GPU.
    """
    status = status or {}
    statuses, is_infeasible = _container_statuses(status), _is_resize_infeasible(status)

    def resized(container: Mapping[str, Any]) -> dict[str, int]:
        return _resized(_container_request(container), statuses.get(container.get("name")), is_infeasible)

    running: dict[str, int] = {}
    init_peak: dict[str, int] = {}
    for container in spec.get("initContainers") or ():
        if is_sidecar(container):
            add_to(running, resized(container))
        else:
            request = _container_request(container)
            add_to(request, running)  # the sidecars declared before it are already up
            raise_to(init_peak, request)
    for container in spec.get("containers") or ():
        add_to(running, resized(container))
    raise_to(running, init_peak)

    if pod_level := spec.get("resources"):
        # A pod-level limit stands in for a request only where no container asks for that resource.
        limits = parse_resources(pod_level.get("limits"))
        running |= {
            name: amount
            for name, amount in limits.items()
            if name not in running or name.startswith("hugepages-")
        }
        running |= parse_resources(pod_level.get("requests"))
    add_to(running, parse_resources(spec.get("overhead")))
    if pod_level:  # the sizes in the pod's own status include its overhead
        whole = _resized(running, status, is_infeasible)
        running |= {name: whole[name] for name in pod_level.get("requests") or () if name in whole}
    running[PODS] = 1
    if parts := mig_gpus(running):
        add_to(running, {GPU: parts})
    return {name: min(amount, LARGEST_AMOUNT) for name, amount in sorted(running.items()) if amount}


def is_sidecar(init_container: Mapping[str, Any]) -> bool:
    return init_container.get("restartPolicy") == "Always"


def _container_request(container: Mapping[str, Any]) -> dict[str, int]:
    resources = container.get("resources") or {}
    return parse_resources((resources.get("limits") or {}) | (resources.get("requests") or {}))


def _resized(wanted: dict[str, int], status: Mapping[str, Any] | None, is_infeasible: bool) -> dict[str, int]:
    """Returns the largest of the desired, allocated and actual requests. An infeasible resize is ignored."""
    if not status or ("resources" not in status and "allocatedResources" not in status):
        return wanted
    size = parse_resources((status.get("resources") or {}).get("requests"))
    raise_to(size, parse_resources(status.get("allocatedResources")))
    if not is_infeasible:
        raise_to(size, wanted)
    return size


def _container_statuses(status: Mapping[str, Any]) -> dict[str | None, Any]:
    return {
        container["name"]: container
        for group in ("initContainerStatuses", "containerStatuses")
        for container in status.get(group) or ()
    }


def _is_resize_infeasible(status: Mapping[str, Any]) -> bool:
    """Before Kubernetes 1.33, the field `resize` said so."""
    for condition in status.get("conditions") or ():
        if condition["type"] == "PodResizePending":
            return bool(condition.get("reason") == "Infeasible")
    return status.get("resize") == "Infeasible"
