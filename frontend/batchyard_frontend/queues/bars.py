"""A queue's figures for one resource, as numbers and as lengths."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from batchyard.manifests.quantities import UNLIMITED_WORD
from batchyard_scheduler.fairness.entitlements import Entitlement, entitlements
from batchyard_scheduler.model.gpu_models import names_model
from batchyard_scheduler.model.quantity import format_amount, is_bytes, parse_amount
from batchyard_scheduler.model.queue import QueueTree
from batchyard_scheduler.model.resources import UNLIMITED

FIGURES = ("guarantee", "deserved", "fairShare", "used", "demand", "ceiling")

Status = Mapping[str, Any]


class Figure(NamedTuple):
    text: str
    length: str  # a percentage
    note: str = ""  # what applies, if that is not what was saved


def in_order(resources: Iterable[str]) -> list[str]:
    """Lists accelerators first, since they are the scarce resource."""
    return sorted(
        set(resources),
        key=lambda name: ("/" not in name, names_model(name), name not in ("cpu", "memory"), name),
    )


def resources_in(tree: QueueTree, statuses: Mapping[str, Status]) -> list[str]:
    measured = [each for status in statuses.values() for key in FIGURES for each in status.get(key, ())]
    declared = [
        each
        for quotas in (tree, tree.by_model)
        for name in statuses
        for each in (*quotas.deserved[name], *quotas[name].capability)
    ]
    return in_order(measured + declared)


def bars(
    tree: QueueTree, resource: str, statuses: Mapping[str, Status], cluster: Status
) -> list[dict[str, Figure]]:
    """Returns each queue's figures, as bars on one scale, so that rows can be compared.

    What the quotas come to is worked out here, since the scheduler's figures lag behind a save.
    """
    tree = tree.by_model if names_model(resource) else tree
    fitted = None
    if "ceiling" in cluster:
        fitted = entitlements(tree, {resource: parse_amount(resource, cluster["ceiling"].get(resource, "0"))})
    rows = [_amounts(tree, name, status, resource, fitted) for name, status in statuses.items()]
    scale = max((amount for row in rows for _, amount in row.values()), default=0) or 1
    return [{key: _figure(resource, row.get(key), scale) for key in FIGURES} for row in rows]


def _amounts(
    tree: QueueTree, name: str, status: Status, resource: str, fitted: Mapping[str, Entitlement] | None
) -> dict[str, tuple[int, int]]:
    """By figure, the amount as it was saved and as it applies. Without a scheduler, only quotas are known."""
    amounts = {}
    if "fairShare" in status:
        for key in ("used", "ceiling", "fairShare", *(() if names_model(resource) else ("demand",))):
            amount = parse_amount(resource, status[key].get(resource, "0"))
            amounts[key] = amount, amount
    elif (ceiling := tree[name].capability.get(resource)) is not None:
        amounts["ceiling"] = ceiling, ceiling
    for key in ("guarantee", "deserved"):
        promised = getattr(tree, key)[name].get(resource, 0)  # with those of the queues below
        applies = getattr(fitted[name], key).get(resource, 0) if fitted else promised * (promised < UNLIMITED)
        amounts[key] = getattr(tree[name], key).get(resource, promised), applies
    return amounts


def _figure(resource: str, amounts: tuple[int, int] | None, scale: int) -> Figure:
    if amounts is None:
        return Figure("—", "0.00%")
    saved, applies = amounts
    note = f"{'shrunk' if applies < saved else 'raised'} to {rounded(resource, applies)}"
    return Figure(
        rounded(resource, saved), f"{applies / scale:.2%}", note if applies != saved < UNLIMITED else ""
    )


def rounded(resource: str, amount: int) -> str:
    """Rounds for display, since a share of memory is rarely a round number of bytes."""
    if amount >= UNLIMITED:
        return UNLIMITED_WORD
    for unit, size in (("Pi", 2**50), ("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20)):
        if is_bytes(resource) and amount >= size:
            return f"{amount / size:.4g}{unit}"
    return format_amount(resource, amount)
