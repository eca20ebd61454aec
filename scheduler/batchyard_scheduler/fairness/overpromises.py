"""Finds the quotas that cannot all be met."""

from collections.abc import Iterator
from typing import NamedTuple

from batchyard_scheduler.model.quantity import describe_amount, format_amount
from batchyard_scheduler.model.queue import ROOT, Queue, QueueTree
from batchyard_scheduler.model.resources import UNLIMITED, Resources


class Overpromise(NamedTuple):
    queue: str
    quota: str  # guarantee or deserved
    resource: str
    message: str


def overpromises(tree: QueueTree, total: Resources | None) -> dict[str, list[str]]:
    """Returns warnings about quotas that cannot be met, by queue."""
    warnings: dict[str, list[str]] = {}
    for each in find_overpromises(tree, total):
        warnings.setdefault(each.queue, []).append(each.message)
    return warnings


def find_overpromises(tree: QueueTree, total: Resources | None) -> Iterator[Overpromise]:
    """Without `total`, it finds only those that are true on any cluster."""
    for queue in tree.top_down:
        for resource, amount in queue.deserved.items():
            if UNLIMITED > amount > (cap := queue.capability.get(resource, amount)):
                text = (
                    f"queue {queue.name} deserves {describe_amount(resource, amount)}, "
                    f"but its capability holds it to {format_amount(resource, cap)}"
                )
                yield Overpromise(queue.name, "deserved", resource, text)
    for parent, children in tree.children.items():
        if parent in tree or (parent == ROOT and total is not None):
            for resource in sorted({name for each in children for name in tree.deserved[each.name]}):
                yield from _family_warnings(tree, parent, children, resource, total or {})


def _family_warnings(
    tree: QueueTree, parent: str, children: list[Queue], resource: str, total: Resources
) -> list[Overpromise]:
    if parent == ROOT:
        there, whose = total.get(resource, 0), "the cluster has"
    else:
        there = tree.deserved[parent].get(resource, 0)
        there, whose = min(there, tree[parent].capability.get(resource, there)), f"queue {parent} has"
    for quota, words in (("guarantee", "guarantees"), ("deserved", "deserved amounts")):
        amounts = [getattr(tree, quota)[each.name].get(resource, 0) for each in children]
        amounts = [amount * (amount < UNLIMITED) for amount in amounts]
        if sum(amounts) > there:
            text = (
                f"{words} add up to {describe_amount(resource, sum(amounts))}, but {whose} "
                f"{format_amount(resource, there)}, so they shrink in proportion"
            )
            promised = (each.name for each, amount in zip(children, amounts, strict=True) if amount)
            return [Overpromise(name, quota, resource, text) for name in promised]
    return []
