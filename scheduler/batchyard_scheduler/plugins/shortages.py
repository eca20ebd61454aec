"""The arithmetic of ceilings and guarantees, which is the same for resources and for GPU models."""

from typing import NamedTuple

from batchyard_scheduler.cache.queue_usage import QueueUsage
from batchyard_scheduler.fairness.shares import Shares
from batchyard_scheduler.framework.plugin import QuotaRequest
from batchyard_scheduler.model.gpu_models import split_name
from batchyard_scheduler.model.quantity import describe_amount, format_amount
from batchyard_scheduler.model.queue import ROOT, QueueTree
from batchyard_scheduler.model.reason import Reason, lack_of_room


class Shortage(NamedTuple):
    code: str
    queue: str
    resource: str
    limit: int
    used: int
    asked: int
    kept: int = 0
    kept_for: str = ""

    @property
    def message(self) -> str:
        name = self.resource
        whose = "the cluster has" if self.queue == ROOT else f"queue {self.queue} allows"
        kept = f"{format_amount(name, self.kept)} {self.kept_for}, " if self.kept else ""
        return (
            f"{whose} {describe_amount(name, self.limit)}: {format_amount(name, self.used)} in use, "
            f"{kept}{format_amount(name, self.asked)} asked"
        )

    def reason(self) -> Reason:
        return lack_of_room(self.code, self.message, (self.queue, split_name(self.resource)[0]))


def over_capability(tree: QueueTree, queue_usage: QueueUsage, request: QuotaRequest) -> Shortage | None:
    for queue in tree.path(request.job.queue):
        for name, ceiling in queue.capability.items():
            asked = request.resources.get(name)
            if asked and (used := queue_usage.in_use(queue.name, name, request.pipelined)) + asked > ceiling:
                return Shortage("QueueCapability", queue.name, name, ceiling, used, asked)
    return None


def into_guarantees(
    tree: QueueTree, queue_usage: QueueUsage, shares: Shares, request: QuotaRequest, brings_nodes: bool
) -> Shortage | None:
    """A job that brings its own nodes is held to its ancestors' ceilings, but not to the cluster's size."""
    if not tree.guaranteed:
        return None
    leaf = request.job.queue
    for name, asked in request.resources.items():
        idle = idle_guarantees(tree, queue_usage, shares, name, leaf, asked).below
        bounds = [(queue.name, queue.capability.get(name)) for queue in tree.path(leaf)]
        for queue, limit in [*bounds, (ROOT, None if brings_nodes else shares[ROOT].fair.get(name, 0))]:
            if limit is None or not idle.get(queue):
                continue
            used = queue_usage.in_use(queue, name, request.pipelined)
            # A queue may always use its own guarantee, even if other queues have exceeded theirs.
            is_own = (
                idle[queue] + asked <= idle_guarantees(tree, queue_usage, shares, name, leaf, 0).below[queue]
            )
            if used + asked + idle[queue] > limit and not is_own:
                kept = idle[queue], "guaranteed to other queues"
                return Shortage("GuaranteedToOthers", queue, name, limit, used, asked, *kept)
    return None


class IdleGuarantees(NamedTuple):
    own: dict[str, int]  # by queue, without its children's
    below: dict[str, int]  # by parent


def idle_guarantees(
    tree: QueueTree, queue_usage: QueueUsage, shares: Shares, resource: str, leaf: str, asked: int
) -> IdleGuarantees:
    """The guarantees that would still be unused, if the leaf got what it asks for."""
    path = {queue.name for queue in tree.path(leaf)}
    own, below = idle = IdleGuarantees({}, {})
    for queue in tree.guaranteed:
        allocated = queue_usage.allocated(queue.name).get(resource, 0) + asked * (queue.name in path)
        children = below.get(queue.name, 0)
        own[queue.name] = max(0, shares[queue.name].guarantee.get(resource, 0) - allocated - children)
        below[queue.parent] = below.get(queue.parent, 0) + own[queue.name] + children
    return idle
