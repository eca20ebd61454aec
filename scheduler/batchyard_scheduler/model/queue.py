from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from batchyard_scheduler.model.budget import Budget
from batchyard_scheduler.model.resources import Resources, raise_to, sum_of
from batchyard_scheduler.model.selectors import Term

ROOT = ""  # the cluster, as the parent of the top queues


@dataclass(frozen=True, slots=True)
class Queue:
    name: str
    capability: Resources = field(default_factory=dict)  # a missing resource has no ceiling
    guarantee: Resources = field(default_factory=dict)
    deserved: Resources = field(default_factory=dict)
    parent: str = ROOT
    weight: int = 1
    weights: Mapping[str, int] = field(default_factory=dict)  # in place of `weight`, by resource
    priority: int = 0
    reclaimable: bool = True
    closed: bool = False
    max_running_jobs: int | None = None
    max_running_jobs_per_user: int | None = None
    max_waiting_jobs: int | None = None
    max_waiting_jobs_per_user: int | None = None
    preempt_min_runtime: float | None = None  # None takes the parent's
    reclaim_min_runtime: float | None = None
    pool: Term = ()  # selects the nodes that this queue and those below it may use
    pool_preferences: Term = ()  # a node scores for each requirement that it meets
    # Quotas by `resource@model`. They are kept apart from the others, or a GPU would count twice in shares.
    model_capability: Resources = field(default_factory=dict)
    model_guarantee: Resources = field(default_factory=dict)
    model_deserved: Resources = field(default_factory=dict, metadata={"sparse": True})
    allows_admin_access: bool = field(default=False, metadata={"sparse": True})  # to devices, in DRA claims
    budget: Budget | None = field(default=None, metadata={"sparse": True})

    def weight_for(self, resource: str) -> int:
        return self.weights.get(resource, self.weight)


class QueueTree:
    """The queue hierarchy, oldest sibling first.

    A queue whose ancestors do not reach the root is left out.
    """

    def __init__(self, queues: Iterable[Queue] = ()) -> None:
        self.given = tuple(queues)
        self.children: dict[str, list[Queue]] = {ROOT: []}
        for queue in self.given:
            self.children.setdefault(queue.parent, []).append(queue)
        self.top_down = list(self.children[ROOT])
        self._paths: dict[str, tuple[Queue, ...]] = {}
        for queue in self.top_down:
            self._paths[queue.name] = (queue, *self.path(queue.parent))
            self.top_down += self.children.get(queue.name, ())
        # A parent's guarantee is at least the sum of its children's. Its `deserved` defaults to their sum.
        self.guarantee: dict[str, Resources] = {}
        self.deserved: dict[str, Resources] = {}
        for queue in reversed(self.top_down):
            below = [each.name for each in self.children.get(queue.name, ())]
            guarantee = sum_of((self.guarantee[name], 1) for name in below)
            raise_to(guarantee, queue.guarantee)
            deserved = sum_of((self.deserved[name], 1) for name in below) | dict(queue.deserved)
            raise_to(deserved, guarantee)
            self.guarantee[queue.name], self.deserved[queue.name] = guarantee, deserved
        self.guaranteed = [queue for queue in reversed(self.top_down) if self.guarantee[queue.name]]
        self.budgets = {queue.name: queue.budget for queue in self.top_down if queue.budget}
        # Each queue's node pools, with its ancestors'. Queues with equal values can share cached scores.
        self.pools = {
            name: tuple(
                (each.pool, each.pool_preferences) for each in path if each.pool or each.pool_preferences
            )
            for name, path in self._paths.items()
        }
        self.model_quotas = frozenset(
            name
            for queue in self.top_down
            for name in (*queue.model_capability, *queue.model_guarantee, *queue.model_deserved)
        )

    @cached_property
    def by_model(self) -> "QueueTree":
        """A copy of the tree whose only quotas are those on GPU models."""
        return QueueTree(
            Queue(
                queue.name, queue.model_capability, queue.model_guarantee, queue.model_deserved, queue.parent
            )
            for queue in self.given
        )

    @cached_property
    def families(self) -> list[tuple[str, list[Queue]]]:
        """Each parent with its children, from ROOT down."""
        parents = (ROOT, *(queue.name for queue in self.top_down))
        return [(name, self.children[name]) for name in parents if name in self.children]

    def __contains__(self, name: str) -> bool:
        return name in self._paths

    def __getitem__(self, name: str) -> Queue:
        return self._paths[name][0]

    def path(self, name: str) -> tuple[Queue, ...]:
        """The queue, then its ancestors."""
        return self._paths.get(name, ())

    @cached_property
    def lines(self) -> dict[str, tuple[str, ...]]:
        """The names on each queue's path, and the root's."""
        return {name: (*(each.name for each in path), ROOT) for name, path in self._paths.items()}

    @cached_property
    def unlimited_leaves(self) -> set[str]:
        """Those that take work, with no limit on how many jobs run."""
        return {
            name
            for name, path in self._paths.items()
            if not self.refusal(name)
            and all(each.max_running_jobs is None and each.max_running_jobs_per_user is None for each in path)
        }

    def leaves(self, name: str) -> list[str]:
        """The queues at or below this one that take jobs."""
        if name not in self.children:
            return [name] * (name in self)
        return [leaf for each in self.children[name] for leaf in self.leaves(each.name)]

    def pool_of(self, name: str) -> Term:
        return tuple([each for pool, _ in pools for each in pool]) if (pools := self.pools.get(name)) else ()

    def is_within(self, name: str, ancestor: str) -> bool:
        return ancestor == ROOT or any(queue.name == ancestor for queue in self.path(name))

    def below_fork(self, name: str, other: str) -> tuple[Queue, ...]:
        """The part of a queue's path that it does not share with the other's."""
        shared = self.lines.get(other, ())
        return tuple([queue for queue in self.path(name) if queue.name not in shared])

    def closed_by(self, name: str) -> str | None:
        return next((queue.name for queue in self.path(name) if queue.closed), None)

    def refusal(self, name: str) -> tuple[str, str] | None:
        """Why the queue takes no work: a code and a sentence."""
        if name not in self:
            return "QueueMissing", f"there is no queue {name}"
        if below := self.children.get(name):
            names = ", ".join(each.name for each in below[:5])
            return "QueueIsParent", f"queue {name} has queues below it ({names}), and jobs go in those"
        if closed := self.closed_by(name):
            return "QueueClosed", f"queue {closed} is closed"
        return None
