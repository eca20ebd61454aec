"""How much of a node a pod takes, by the kubelet's rule."""

from collections.abc import Mapping
from typing import Any

from batchyard_scheduler.model.resources import LARGEST_AMOUNT, PODS, add_to, parse_resources, raise_to


def pod_request(spec: Mapping[str, Any], status: Mapping[str, Any] | None = None) -> dict[str, int]:
    """With `status`, a container that is being resized counts at the larger of its two sizes."""
    granted = _granted(status or {})
    running: dict[str, int] = {}
    init_peak: dict[str, int] = {}
    for container in spec.get("initContainers") or ():
        request = _container_request(container, granted)
        if is_sidecar(container):
            add_to(running, request)
        else:
            add_to(request, running)  # the sidecars declared before it are already up
            raise_to(init_peak, request)
    for container in spec.get("containers") or ():
        add_to(running, _container_request(container, granted))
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
    running[PODS] = 1
    return {name: min(amount, LARGEST_AMOUNT) for name, amount in sorted(running.items()) if amount}


def is_sidecar(init_container: Mapping[str, Any]) -> bool:
    return init_container.get("restartPolicy") == "Always"


def _container_request(container: Mapping[str, Any], granted: Mapping[str, Any]) -> dict[str, int]:
    resources = container.get("resources") or {}
    request = parse_resources((resources.get("limits") or {}) | (resources.get("requests") or {}))
    if granted:
        raise_to(request, parse_resources(granted.get(container["name"])))
    return request


def _granted(status: Mapping[str, Any]) -> dict[str, Any]:
    return {
        container["name"]: (container.get("resources") or {}).get("requests")
        for group in ("initContainerStatuses", "containerStatuses")
        for container in status.get(group) or ()
    }
