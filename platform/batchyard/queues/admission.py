from typing import Any

from batchyard.manifests.field import INT32_MAX, Field
from batchyard.manifests.kinds import API_VERSION
from batchyard.manifests.metadata import MAX_LABEL, dns_subdomain, read_metadata
from batchyard.manifests.quantities import read_quantities

DEFAULT_QUEUE = "default"
_NOT_ACTED_ON = (
    "weight", "guarantee", "deserved", "reclaimable", "priority", "parent", "affinity", "dequeueStrategy",
    "type", "extendClusters",
)  # fmt: skip


def queue_name(field: Field, default: str = "") -> str:
    return dns_subdomain(field, default, MAX_LABEL)  # it becomes a label's value


def admit_queue(manifest: Field) -> dict[str, Any]:
    manifest.only("apiVersion", "kind", "metadata", "spec", "status")
    spec = manifest["spec"].only("capability", *_NOT_ACTED_ON)
    for key in _NOT_ACTED_ON:
        if spec[key]:
            spec[key].warn("has no effect: Batchyard does not act on this field")
    return {
        "apiVersion": API_VERSION,
        "kind": "Queue",
        "metadata": read_metadata(manifest["metadata"], queue_name(manifest["metadata"]["name"])),
        "spec": {"capability": read_quantities(spec["capability"])},
    }


def admit_priority_class(manifest: Field) -> dict[str, Any]:
    manifest.only(
        "apiVersion", "kind", "metadata", "value", "globalDefault", "description", "preemptionPolicy"
    )
    if manifest["preemptionPolicy"]:
        manifest["preemptionPolicy"].warn("has no effect: Batchyard does not act on this field")
    return {
        "apiVersion": API_VERSION,
        "kind": "PriorityClass",
        "metadata": read_metadata(manifest["metadata"], dns_subdomain(manifest["metadata"]["name"])),
        "value": manifest["value"].required().integer(low=-INT32_MAX - 1),
        "globalDefault": manifest["globalDefault"].boolean(),
        "description": manifest["description"].text(),
    }
