"""A cluster whose nodes fall into classes, because not all work can use all of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from batchyard_scheduler.fairness.division import shrink_to_fit
from batchyard_scheduler.model.quantity import whole_unit
from batchyard_scheduler.model.queue import QueueTree
from batchyard_scheduler.model.resources import Resources

Classes = frozenset[int]


class Work(NamedTuple):
    """Pods of one queue that can use the same classes."""

    request: Resources
    classes: Classes
    at: int | None = None  # the class on which they run


@dataclass(frozen=True, slots=True)
class Fleet:
    capacity: Mapping[int, Resources]
    work: Mapping[str, list[Work]]  # by leaf queue
    pools: Mapping[str, tuple[Classes, Classes]]  # by queue: its pool without the tainted nodes, and whole
    models: Mapping[str, Classes]  # by the `resource@model` that some quota names

    def size(self, classes: Iterable[int], resource: str) -> int:
        return sum([self.capacity[each].get(resource, 0) for each in classes])

    def home(self, queue: str, resource: str) -> Classes:
        """The classes that the queue's future jobs are sure to be able to use, if any has the resource."""
        untainted, whole = self.pools[queue]
        return untainted if self.size(untainted, resource) else whole

    def guarantee_bounds(self, tree: QueueTree, resource: str) -> list[Classes]:
        """The sets of classes into which some guarantees must fit together, smallest first."""
        guaranteed = (each.name for each in tree.guaranteed if tree.guarantee[each.name].get(resource))
        homes = sorted({self.home(name, resource) for name in guaranteed}, key=sorted)
        joined: list[Classes] = []
        for home in homes:
            overlapping = [each for each in joined if each & home]
            joined = [*(each for each in joined if not each & home), home.union(*overlapping)]
        return sorted(dict.fromkeys([*homes, *joined]), key=len)

    def fitted_guarantees(self, tree: QueueTree, resource: str) -> dict[str, int]:
        """Each queue's guarantee, shrunk to what the nodes that it can use have."""
        written = {each.name: tree.guarantee[each.name].get(resource, 0) for each in tree.guaranteed}
        fitted = {
            name: amount - sum(written.get(each.name, 0) for each in tree.children.get(name, ()))
            for name, amount in written.items()
        }
        for bound in self.guarantee_bounds(tree, resource):
            inside = [name for name in reversed(fitted) if self.home(name, resource) <= bound]
            amounts = shrink_to_fit(
                self.size(bound, resource), [fitted[name] for name in inside], whole_unit(resource)
            )
            fitted.update(zip(inside, amounts, strict=True))
        for queue in tree.guaranteed:
            if queue.parent in fitted:
                fitted[queue.parent] += fitted[queue.name]
        return fitted
