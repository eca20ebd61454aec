"""Node manifests, which describe the local back end's cluster."""

from typing import Any

from batchyard.manifests.field import Field
from batchyard.manifests.kubernetes_schema import conform
from batchyard.manifests.metadata import dns_subdomain, read_metadata
from batchyard.manifests.metric_terms import check_metric_annotations
from batchyard.manifests.pod_placement import TAINT_EFFECTS
from batchyard.manifests.quantities import read_quantity
from batchyard_scheduler.model.quantity import parse_amount, whole_unit


def admit_node(manifest: Field) -> dict[str, Any]:
    manifest.only("apiVersion", "kind", "metadata", "spec", "status")
    metadata, status = manifest["metadata"], manifest["status"]
    spec = manifest["spec"].holding(conform(manifest["spec"], "V1NodeSpec"))
    for taint in spec["taints"].items():
        taint["effect"].required().choice(TAINT_EFFECTS)
    check_metric_annotations(metadata["annotations"])
    size = status["allocatable"] if status["allocatable"] or not status["capacity"] else status["capacity"]
    for name, entry in size.required().entries():
        if parse_amount(name, read_quantity(entry, name)) % whole_unit(name):
            entry.fail(f"must be a whole number, not {entry.value}")
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": read_metadata(metadata, dns_subdomain(metadata["name"])),
        "spec": {key: spec[key].value for key in ("taints", "unschedulable") if spec[key]},
        "status": {
            "allocatable": {name: read_quantity(entry, name) for name, entry in size.required().entries()},
            "conditions": [
                {
                    "type": "Ready",
                    "status": condition["status"].required().choice(("True", "False", "Unknown")),
                }
                for condition in status["conditions"].items()
                if condition["type"].text() == "Ready"
            ],
        },
    }
