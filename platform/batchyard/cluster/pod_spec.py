"""Reading a pod's spec."""

from batchyard.cluster.interface import Object


def all_containers(spec: Object) -> list[Object]:
    """The pod's containers, in the order in which they start."""
    return [*spec.get("initContainers", ()), *spec["containers"]]


def grace_seconds(spec: Object) -> int:
    return int(spec.get("terminationGracePeriodSeconds", 30))


def scheduling_gates(spec: Object) -> tuple[str, ...]:
    return tuple(each["name"] for each in spec.get("schedulingGates") or ())


def termination_path(container: Object) -> str:
    return str(container.get("terminationMessagePath") or "/dev/termination-log")


def termination_limit(spec: Object) -> int:
    """The bytes of a container's termination message that a kubelet keeps: 4 KiB, and 12 KiB for the pod."""
    return min(4096, 12 * 1024 // (len(all_containers(spec)) + len(spec.get("ephemeralContainers", ()))))
