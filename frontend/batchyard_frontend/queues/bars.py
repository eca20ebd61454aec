"""A queue's figures for one resource, as numbers and as lengths."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from batchyard_scheduler.model.gpu_models import names_model
from batchyard_scheduler.model.quantity import format_amount, is_bytes, parse_amount
from batchyard_scheduler.model.queue import QueueTree

FIGURES = ("guarantee", "deserved", "fairShare", "used", "demand", "ceiling")
_MODEL_FIGURES = ("guarantee", "used", "ceiling")

Amounts = dict[str, int]  # by figure


class Figure(NamedTuple):
    text: str
    length: str  # a percentage


def in_order(resources: Iterable[str]) -> list[str]:
    """Lists accelerators first, since they are the scarce resource."""
    return sorted(
        set(resources),
        key=lambda name: ("/" not in name, names_model(name), name not in ("cpu", "memory"), name),
    )


def resources_in(tree: QueueTree, statuses: Mapping[str, Mapping[str, Any]]) -> list[str]:
    measured = [each for status in statuses.values() for key in FIGURES for each in status.get(key, ())]
    declared = [
        each
        for quotas in (tree, tree.by_model)
        for name in statuses
        for each in (*quotas.deserved[name], *quotas[name].capability)
    ]
    return in_order(measured + declared)


def amounts_of(tree: QueueTree, name: str, status: Mapping[str, Any], resource: str) -> Amounts:
    """Until a scheduler has seen the queue, there is only what was declared."""
    tree, figures = (tree.by_model, _MODEL_FIGURES) if names_model(resource) else (tree, FIGURES)
    if "fairShare" in status:
        return {key: parse_amount(resource, status[key].get(resource, "0")) for key in figures}
    declared = {
        "guarantee": tree.guarantee[name],
        "deserved": tree.deserved[name],
        "ceiling": tree[name].capability,
    }
    return {key: each[resource] for key, each in declared.items() if resource in each and key in figures}


def bars(resource: str, rows: list[Amounts]) -> list[dict[str, Figure]]:
    """Returns bars on one scale, so that rows can be compared."""
    scale = max((amount for row in rows for amount in row.values()), default=0) or 1
    return [
        {
            key: Figure(rounded(resource, row[key]) if key in row else "—", f"{row.get(key, 0) / scale:.2%}")
            for key in FIGURES
        }
        for row in rows
    ]


def rounded(resource: str, amount: int) -> str:
    """Rounds for display, since a share of memory is rarely a round number of bytes."""
    for unit, size in (("Pi", 2**50), ("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20)):
        if is_bytes(resource) and amount >= size:
            return f"{amount / size:.4g}{unit}"
    return format_amount(resource, amount)
