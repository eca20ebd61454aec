"""Assured shares: what each queue would keep if every queue wanted everything.

Jobs that cannot be evicted must fit within their queue's assured share.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from fractions import Fraction

from batchyard_scheduler.fairness.fleet import Classes, Fleet, Work
from batchyard_scheduler.fairness.shares import work_out_shares
from batchyard_scheduler.model.quantity import whole_unit
from batchyard_scheduler.model.queue import ROOT, Queue, QueueTree
from batchyard_scheduler.model.resources import UNLIMITED, Resources


class AssuredShares:
    """Assured shares depend only on the queues and the cluster's size, so no job can change them."""

    def __init__(self, tree: QueueTree, total: Resources) -> None:
        self._tree, self._total = tree, total
        leaves = [queue.name for queue in tree.top_down if queue.name not in tree.children]
        # A closed queue starts nothing, but it must find what it deserves when it opens again.
        demand = {name: tree.deserved[name] if tree.closed_by(name) else total for name in leaves}
        self._shares = work_out_shares(tree, total, demand)
        self._assured: dict[str, Resources] = {ROOT: total}
        self._quotas: dict[str, Resources] = {}
        self._proportional: dict[str, Resources] = {}
        for parent in (ROOT, *(queue.name for queue in tree.top_down)):
            self._divide(parent, tree.children.get(parent, []))
        self._reserved = {name: self._reserved_for(name) for name in leaves if self._quotas[name]}

    def has_quota(self, queue: str, resources: Collection[str]) -> bool:
        """Whether the queue, or one above it, deserves some of these."""
        return any(self._quotas.get(queue, {}).get(name) for name in resources)

    def limit(self, queue: str, resource: str, uses_quota: bool) -> int:
        """Returns the most that the queue's unevictable jobs may use.

        Jobs that use a quota of GPUs may also have the same fraction of the cluster's CPUs.
        """
        assured = self._assured[queue].get(resource, 0)
        return max(assured, self._proportional[queue].get(resource, 0)) if uses_quota else assured

    def ceiling(self, queue: str, resource: str) -> int:
        return self._shares[queue].ceiling.get(resource, 0)

    def reserved(self, leaf: str, resource: str) -> int:
        """Returns the part of a leaf's assured share that no other queue's proportional part may take."""
        return self._reserved.get(leaf, {}).get(resource, 0)

    def reserved_below(self, parent: str, resource: str, but: str, held: Callable[[str], Resources]) -> int:
        """Returns what is reserved but unused in the leaves below `parent`, except `but`."""
        return sum(
            max(0, reserved.get(resource, 0) - held(leaf).get(resource, 0))
            for leaf, reserved in self._reserved.items()
            if leaf != but and self._tree.is_within(leaf, parent)
        )

    def _divide(self, parent: str, children: list[Queue]) -> None:
        # What nobody is due, under weights of 0 say, is kept by whoever has it.
        unclaimed = {
            name: amount - sum(self._shares[each.name].fair.get(name, 0) for each in children)
            for name, amount in self._assured[parent].items()
        }
        for queue in children:
            self._assured[queue.name] = {
                name: min(self._shares[queue.name].fair.get(name, 0) + left, self.ceiling(queue.name, name))
                for name, left in unclaimed.items()
            }
            self._quotas[queue.name] = self._quotas_of(queue)
            self._proportional[queue.name] = self._proportional_to_quotas(queue.name)

    def _quotas_of(self, queue: Queue) -> Resources:
        """Returns the queue's `deserved`, or else an ancestor's, capped at the queue's assured share."""
        written: dict[str, int] = {}
        for above in reversed(self._tree.path(queue.parent)):
            written |= above.deserved
        written |= self._tree.deserved[queue.name]
        assured = self._assured[queue.name]
        return {
            name: min(amount, assured[name])
            for name, amount in written.items()
            if name in assured and amount < UNLIMITED
        }

    def _proportional_to_quotas(self, queue: str) -> Resources:
        quotas = self._quotas[queue]
        part = max((Fraction(amount, self._total[name]) for name, amount in quotas.items()), default=0)
        return {
            name: min(amount * part // whole_unit(name) * whole_unit(name), self.ceiling(queue, name))
            for name, amount in self._total.items()
            if name not in quotas
        }

    def _reserved_for(self, leaf: str) -> Resources:
        amounts = {**self._proportional[leaf], **self._quotas[leaf]}
        return {name: min(amount, self._shares[leaf].fair.get(name, 0)) for name, amount in amounts.items()}


def assured_on(tree: QueueTree, fleet: Fleet, leaf: str, classes: Classes, resource: str) -> int:
    """What the leaf would keep of these classes, if every queue wanted all of its pool."""
    total = {resource: fleet.size(fleet.capacity, resource)}
    leaves = [queue.name for queue in tree.top_down if queue.name not in tree.children]
    demand = {name: tree.deserved[name] if tree.closed_by(name) else total for name in leaves}
    work = {
        name: [Work(demand[name], classes if name == leaf else fleet.home(name, resource))] for name in leaves
    }
    shares = work_out_shares(tree, total, demand, fleet=replace(fleet, work=work))
    others = (shares[name].on(classes).fair[resource] for name in leaves if name != leaf)
    return fleet.size(classes, resource) - sum(others)
