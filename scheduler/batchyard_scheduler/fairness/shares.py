"""Computes each queue's share of every resource, from the top of the queue tree down."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from batchyard_scheduler.fairness.division import QueueDemand, divide, scale_deserved, shrink_to_fit
from batchyard_scheduler.model.quantity import describe_amount, format_amount
from batchyard_scheduler.model.queue import ROOT, Queue, QueueTree
from batchyard_scheduler.model.resources import Resources

Usage = Mapping[str, Mapping[str, float]]  # by queue and resource, as a part of the cluster's past capacity


@dataclass(slots=True)
class Share:
    """One queue's share. A missing resource means zero. `guarantee` and `deserved` are scaled to fit."""

    guarantee: dict[str, int] = field(default_factory=dict)
    deserved: dict[str, int] = field(default_factory=dict)
    fair: dict[str, int] = field(default_factory=dict)
    ceiling: dict[str, int] = field(default_factory=dict)
    demand: dict[str, int] = field(default_factory=dict)

    def allowance(self, resource: str) -> int:
        """Returns what the queue may keep when other queues want their share."""
        due = max(self.deserved.get(resource, 0), self.fair.get(resource, 0))
        return min(due, self.ceiling.get(resource, 0))

    def saturation(self, resource: str, amount: int) -> float:
        allowed = self.allowance(resource)
        return amount / allowed if allowed else inf if amount else 0.0

    def beyond_fair(self, allocated: Resources, request: Resources) -> list[str]:
        """The resources in which `request` would take the queue past its fair share."""
        return [
            name
            for name, amount in request.items()
            if allocated.get(name, 0) + amount > self.fair.get(name, 0)
        ]

    def named(self, request: Resources) -> list[str]:
        return [name for name in request if self.deserved.get(name)]

    def entitles(self, allocated: Resources, request: Resources, times: int = 1) -> bool:
        """Whether the queue stays within `deserved` with the request added, for the resources named there."""
        is_named = False
        for name, deserved in self.deserved.items():
            if deserved and name in request:
                if allocated.get(name, 0) + request[name] * times > deserved:
                    return False
                is_named = True
        return is_named


Shares = Mapping[str, Share]


def work_out_shares(
    tree: QueueTree,
    total: Resources,
    demand: Mapping[str, Resources],
    usage: Usage | None = None,
    usage_weight: float = 1.0,
) -> dict[str, Share]:
    """Returns the shares by queue. `demand` is what each leaf uses plus what its jobs wait for."""
    shares = {queue.name: Share() for queue in tree.top_down}
    shares[ROOT] = Share(guarantee=dict(total), fair=dict(total), ceiling=dict(total))
    families = [(name, tree.children[name]) for name in shares if name == ROOT or name in tree.children]
    families.sort(key=lambda family: len(tree.path(family[0])))
    for resource in total:
        for parent, children in families:
            _set_bounds(tree, resource, shares[parent], children, shares)
        for queue in reversed(tree.top_down):
            share, children = shares[queue.name], tree.children.get(queue.name, [])
            # An idle guarantee is not lent, so a parent must be given it all the same.
            wanted = sum(_wants(shares[each.name], resource) for each in children)
            wanted = wanted if children else demand.get(queue.name, {}).get(resource, 0)
            _set(share.demand, resource, min(wanted, share.ceiling.get(resource, 0)))
        for parent, children in families:
            siblings = [
                _queue_demand(tree, each, resource, shares[each.name], usage or {}) for each in children
            ]
            pool = shares[parent].fair.get(resource, 0)
            results = zip(
                children, scale_deserved(pool, siblings), divide(pool, siblings, usage_weight), strict=True
            )
            for queue, entitled, fair in results:
                _set(shares[queue.name].deserved, resource, entitled)
                _set(shares[queue.name].fair, resource, fair)
    return shares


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
            if amount > (cap := queue.capability.get(resource, amount)):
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
        if sum(amounts) > there:
            text = (
                f"{words} add up to {describe_amount(resource, sum(amounts))}, but {whose} "
                f"{format_amount(resource, there)}, so they shrink in proportion"
            )
            promised = (each.name for each, amount in zip(children, amounts, strict=True) if amount)
            return [Overpromise(name, quota, resource, text) for name in promised]
    return []


def _set_bounds(tree: QueueTree, resource: str, parent: Share, children: list[Queue], shares: Shares) -> None:
    promised = [tree.guarantee[each.name].get(resource, 0) for each in children]
    guarantees = shrink_to_fit(parent.guarantee.get(resource, 0), promised)
    unreserved = max(0, parent.ceiling.get(resource, 0) - sum(guarantees))
    for queue, guarantee in zip(children, guarantees, strict=True):
        ceiling = unreserved + guarantee
        _set(shares[queue.name].guarantee, resource, guarantee)
        _set(shares[queue.name].ceiling, resource, min(ceiling, queue.capability.get(resource, ceiling)))


def _wants(share: Share, resource: str) -> int:
    return max(share.demand.get(resource, 0), share.guarantee.get(resource, 0))


def _queue_demand(tree: QueueTree, queue: Queue, resource: str, share: Share, usage: Usage) -> QueueDemand:
    deserved = tree.deserved[queue.name].get(resource, 0)
    return QueueDemand(
        demand=share.demand.get(resource, 0),
        deserved=min(deserved, queue.capability.get(resource, deserved)),
        weight=queue.weights.get(resource, queue.weight),
        priority=queue.priority,
        guarantee=share.guarantee.get(resource, 0),
        usage=usage.get(queue.name, {}).get(resource, 0.0),
    )


def _set(amounts: dict[str, int], resource: str, amount: int) -> None:
    if amount:
        amounts[resource] = amount
