"""GPU models: the names by which jobs ask for them, and quotas on `resource@model`.

A node's model is the value of its model label.
"""

import re
from collections.abc import Container, Iterable, Sequence
from functools import lru_cache

import numpy as np

from batchyard_scheduler.model.node_table import Mask, NodeTable
from batchyard_scheduler.model.resources import Resources

DEFAULT_MODEL_LABEL = "nvidia.com/gpu.product"

_WORD = re.compile(r"[a-z0-9]+")
_PIECE = re.compile(r"[a-z]+|[0-9]+")
# GPU Feature Discovery adds these to the model of a node that offers only parts of its GPUs.
_PARTIAL = frozenset({"mig", "shared"})
_MOST_LISTED = 20


@lru_cache(maxsize=4096)
def means(name: str, model: str) -> bool:
    """Whether each word of the name is in the model, in order, and whole.

    So `A100` and `a100-80gb` mean NVIDIA-A100-SXM4-80GB, and `A10` does not. `RTX4090` means RTX-4090.
    """
    wanted, words = _WORD.findall(name.lower()), _WORD.findall(model.lower())
    if not wanted or _PARTIAL.intersection(words).difference(wanted):
        return False
    text, position = f" {' '.join(words)} ", 0
    for word in wanted:
        if not (found := re.compile(f" {' ?'.join(_PIECE.findall(word))}(?= )").search(text, position)):
            return False
        position = found.end()
    return True


def models_meant(names: Sequence[str], models: Iterable[str]) -> tuple[str, ...]:
    return tuple(model for model in models if any(means(name, model) for name in names))


def no_such_model(names: Sequence[str], models: Sequence[str], label: str) -> str:
    """Says that no node has any of these names, and lists the models that nodes do have."""
    more = f" and {len(models) - _MOST_LISTED} more" * (len(models) > _MOST_LISTED)
    known = f"there are {', '.join(models[:_MOST_LISTED])}{more}" if models else f"none has the label {label}"
    return f"no node has the GPU model {' or '.join(names)}: {known}"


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


def nodes_meant(nodes: NodeTable, label: str, names: tuple[str, ...]) -> Mask:
    """The nodes whose model is meant by any of the names."""

    def compute() -> Mask:
        domains = nodes.domains(label)
        is_meant = [bool(models_meant(names, [model])) for model in domains.names]
        mask: Mask = np.array([*is_meant, False])[domains.codes]
        return mask

    return nodes.memo(("models meant", label, names), compute)


def nodes_with(nodes: NodeTable, label: str, model: str) -> Mask:
    return nodes.memo(
        ("model", label, model), lambda: nodes.where(lambda node: node.labels.get(label) == model)
    )
