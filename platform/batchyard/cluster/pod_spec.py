"""Reading a pod's spec."""

from batchyard.cluster.interface import Object


def all_containers(spec: Object) -> list[Object]:
    """In the order in which they start."""
    return [*spec.get("initContainers", ()), *spec["containers"]]


def grace_seconds(spec: Object) -> int:
    return int(spec.get("terminationGracePeriodSeconds", 30))


def termination_path(container: Object) -> str:
    return str(container.get("terminationMessagePath") or "/dev/termination-log")
