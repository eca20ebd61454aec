"""Computes each queue's share of every resource, from the top of the queue tree down."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf

from batchyard_scheduler.fairness.by_class import Portion, divide_by_class
from batchyard_scheduler.fairness.division import (
    QueueDemand,
    Quota,
    keep_promises,
    shrink_to_fit,
    with_surplus,
)
from batchyard_scheduler.fairness.fleet import Classes, Fleet
from batchyard_scheduler.model.quantity import whole_unit
from batchyard_scheduler.model.queue import ROOT, Queue, QueueTree
from batchyard_scheduler.model.resources import UNLIMITED, Resources, is_device

Usage = Mapping[str, Mapping[str, float]]  # by queue and resource, as a part of the cluster's past capacity


@dataclass(slots=True)
class Share:
    """One queue's share. A missing resource means zero. `guarantee` and `deserved` are shrunk to fit."""

    guarantee: dict[str, int] = field(default_factory=dict)
    deserved: dict[str, int] = field(default_factory=dict)
    fair: dict[str, int] = field(default_factory=dict)
    ceiling: dict[str, int] = field(default_factory=dict)
    demand: dict[str, int] = field(default_factory=dict)
    unlimited: tuple[str, ...] = ()  # the resources of which it deserves all that it can get
    portions: dict[str, Portion] = field(default_factory=dict)  # by resource, where nodes fall into classes
    _parts: dict[Classes, "Share"] = field(default_factory=dict, compare=False, repr=False)

    def on(self, classes: Classes) -> "Share":
        """The part of the share on these classes. Every part has what is deserved but not in demand."""
        if classes not in self._parts:
            part = Share(self.guarantee, dict(self.deserved), {}, self.ceiling, self.demand, self.unlimited)
            for name, portion in self.portions.items():
                part.fair[name] = sum([portion.fair[each] for each in classes])
                if elsewhere := sum(
                    [amount for each, amount in portion.promised.items() if each not in classes]
                ):
                    part.deserved[name] -= elsewhere
            self._parts[classes] = part
        return self._parts[classes]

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
        """The resources by which the request is judged. Unlimited CPUs give no right to GPUs."""
        names = [name for name in request if self.deserved.get(name)]
        if self.unlimited and any(map(is_device, request)):
            return [name for name in names if is_device(name) or name not in self.unlimited]
        return names

    def entitles(self, allocated: Resources, request: Resources, times: int = 1) -> bool:
        """Whether the queue stays within `deserved` with the request added, for the resources named there."""
        is_named = False
        for name in self.named(request) if self.unlimited else self.deserved:
            if name in request and (deserved := self.deserved[name]):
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
    fleet: Fleet | None = None,
    splits_gpus: bool = False,
) -> dict[str, Share]:
    """Returns the shares by queue. `demand` is what each leaf uses plus what its jobs wait for.

    GPUs are divided whole, unless some job can use a part of one.
    """
    shares = {queue.name: Share() for queue in tree.top_down}
    shares[ROOT] = Share(guarantee=dict(total), fair=dict(total), ceiling=dict(total))
    for resource in total:
        _set_bounds(tree, resource, shares, fleet)
        unit = 1 if splits_gpus else whole_unit(resource)
        demands = _demands(tree, resource, shares, demand, usage or {}, unit)
        if fleet:
            for name, portion in divide_by_class(tree, fleet, resource, demands, usage_weight).items():
                shares[name].portions[resource] = portion
                if name != ROOT:
                    amounts = portion.promised.total(), portion.fair.total()
                    _set_share(shares[name], resource, demands[name], *amounts)
            continue
        for parent, children in tree.families:
            pool, siblings = shares[parent].fair.get(resource, 0), [demands[each.name] for each in children]
            promised = keep_promises(pool, siblings)
            fair = with_surplus(pool, siblings, promised, usage_weight)
            for index, queue in enumerate(children):
                _set_share(shares[queue.name], resource, siblings[index], promised[index], fair[index])
    return shares


def _set_bounds(tree: QueueTree, resource: str, shares: Shares, fleet: Fleet | None) -> None:
    written = (
        fleet.fitted_guarantees(tree, resource)
        if fleet
        else {each.name: tree.guarantee[each.name].get(resource, 0) for each in tree.guaranteed}
    )
    for name, children in tree.families:
        parent = shares[name]
        if not written:  # fast path
            most = parent.ceiling.get(resource, 0)
            for queue in children:
                _set(shares[queue.name].ceiling, resource, min(most, queue.capability.get(resource, most)))
            continue
        promised = [written.get(each.name, 0) for each in children]
        guarantees = shrink_to_fit(parent.guarantee.get(resource, 0), promised, whole_unit(resource))
        unreserved = max(0, parent.ceiling.get(resource, 0) - sum(guarantees))
        for queue, guarantee in zip(children, guarantees, strict=True):
            ceiling = unreserved + guarantee
            _set(shares[queue.name].guarantee, resource, guarantee)
            _set(shares[queue.name].ceiling, resource, min(ceiling, queue.capability.get(resource, ceiling)))


def _demands(
    tree: QueueTree, resource: str, shares: Shares, demand: Mapping[str, Resources], usage: Usage, unit: int
) -> dict[str, QueueDemand]:
    demands: dict[str, QueueDemand] = {}
    for queue in reversed(tree.top_down):
        share, quota = shares[queue.name], None
        if children := tree.children.get(queue.name):
            below = [demands[each.name] for each in children]
            # An idle guarantee is not lent, so a parent must be given it all the same.
            wanted = sum([max(each.demand, each.guarantee) for each in below])
            quota = _quota_below(queue, resource, below)
        else:
            wanted = demand.get(queue.name, {}).get(resource, 0)
        wanted = min(wanted, share.ceiling.get(resource, 0))
        _set(share.demand, resource, wanted)
        deserved = tree.deserved[queue.name].get(resource, 0)
        if deserved >= UNLIMITED:
            share.unlimited += (resource,)
        else:
            deserved = min(deserved, queue.capability.get(resource, deserved))
        demands[queue.name] = QueueDemand(
            wanted,
            deserved,
            queue.weight_for(resource),
            queue.priority,
            share.guarantee.get(resource, 0),
            usage[queue.name].get(resource, 0.0) if queue.name in usage else 0.0,
            quota and quota._replace(in_demand=min(quota.in_demand, wanted)),
            unit,
        )
    return demands


def _quota_below(parent: Queue, resource: str, children: list[QueueDemand]) -> Quota | None:
    if resource in parent.deserved:
        return None
    quotas = [each.quota or each.own_quota for each in children]
    return Quota(sum([each.written for each in quotas]), sum([each.in_demand for each in quotas]))


def _set_share(share: Share, resource: str, demand: QueueDemand, promised: int, fair: int) -> None:
    is_shrunk = promised < min(demand.deserved, demand.demand)
    whole = min(demand.deserved, share.ceiling.get(resource, 0))
    _set(share.deserved, resource, promised if is_shrunk else max(promised, whole))
    _set(share.fair, resource, fair)


def _set(amounts: dict[str, int], resource: str, amount: int) -> None:
    if amount:
        amounts[resource] = amount
