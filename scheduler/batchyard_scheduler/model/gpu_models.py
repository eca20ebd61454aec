"""Quotas on `resource@model`: so much of a device, counted on the nodes whose label names that model."""

from collections.abc import Container

from batchyard_scheduler.model.node_table import Mask, NodeTable
from batchyard_scheduler.model.resources import Resources

DEFAULT_MODEL_LABEL = "nvidia.com/gpu.product"


def names_model(name: str) -> bool:
    return "@" in name


def split_name(name: str) -> tuple[str, str]:
    resource, _, model = name.partition("@")
    return resource, model


def on_model(request: Resources, model: str, quotas: Container[str]) -> dict[str, int]:
    """What a request takes of these quotas, on a node of that model."""
    return {name: amount for each, amount in request.items() if (name := f"{each}@{model}") in quotas}


def models_of(nodes: NodeTable, label: str) -> dict[str, str]:
    return nodes.memo(
        ("models", label),
        lambda: {node.name: node.labels[label] for node in nodes.nodes if label in node.labels},
    )


def nodes_with(nodes: NodeTable, label: str, model: str) -> Mask:
    return nodes.memo(
        ("model", label, model), lambda: nodes.where(lambda node: node.labels.get(label) == model)
    )
