"""The rules for when one queue may reclaim from another.

Two leaves are compared by their sides. A leaf's side is its ancestor (or itself) just below the lowest
ancestor that the two have in common.
"""

from collections.abc import Collection
from enum import IntEnum
from typing import NamedTuple

from batchyard_scheduler.fairness.shares import Share
from batchyard_scheduler.model.resources import Resources


class QueueStatus(NamedTuple):
    share: Share
    allocated: Resources

    def above_allowance(self, resources: Collection[str]) -> list[str]:
        return [name for name in resources if self.allocated.get(name, 0) > self.share.allowance(name)]

    def above_deserved(self, resources: Collection[str]) -> list[str]:
        return [name for name in resources if self.allocated.get(name, 0) > self.share.deserved.get(name, 0)]

    def saturation(self, resources: Collection[str]) -> float:
        """The dominant share among these resources, measured against the allowance."""
        return max([0.0, *[self.share.saturation(name, self.allocated.get(name, 0)) for name in resources]])


class Entitlement(IntEnum):
    """How strong a leaf queue's right to some pods is."""

    BORROWED = 0
    FAIR = 1  # within its fair share of the pods' dominant resource
    ENTITLED = 2  # within `deserved`, for each resource that `deserved` names


def entitlement(leaf: QueueStatus, request: Resources, dominant: str, is_held: bool = False) -> Entitlement:
    if leaf.share.entitles(leaf.allocated, request, times=0 if is_held else 1):
        return Entitlement.ENTITLED
    beyond = leaf.share.beyond_fair(leaf.allocated, {dominant: 0 if is_held else request[dominant]})
    return Entitlement.BORROWED if beyond else Entitlement.FAIR


class ReclaimRequest(NamedTuple):
    """A request for which a leaf queue may reclaim."""

    request: Resources
    entitlement: Entitlement
    beyond: Collection[str]  # the resources in which the request exceeds the leaf's fair share
    at_stake: Collection[str]  # the resources in which a victim's queue must exceed its share

    def outranks(self, victim: Entitlement) -> bool:
        """Whether this request may evict pods that have the entitlement `victim`.

        A request that exceeds its fair share needs a strictly higher entitlement. Otherwise two queues that
        are short of different resources would take turns evicting each other.
        """
        return self.entitlement > victim if self.beyond else self.entitlement >= victim


def request_reclaim(
    leaf: QueueStatus, request: Resources, scarce: Collection[str], dominant: str
) -> ReclaimRequest | None:
    """Returns None if the leaf may not reclaim for this request. It may up to its fair share.

    Each resource is divided on its own, so a backlog can shrink a share of CPUs that nobody is short of. A
    queue is therefore not denied GPUs because of the resources that merely go with them: those that its
    `deserved` does not name, or that are neither scarce nor dominant in the request.
    """
    beyond, own = leaf.share.beyond_fair(leaf.allocated, request), entitlement(leaf, request, dominant)
    if not beyond:
        return ReclaimRequest(request, own, (), list(request))
    if own is Entitlement.ENTITLED:
        return ReclaimRequest(request, own, beyond, leaf.share.named(request))
    return (
        ReclaimRequest(request, own, beyond, scarce)
        if own and scarce and not set(scarce) & set(beyond)
        else None
    )


def may_take(reclaim: ReclaimRequest, reclaimer: QueueStatus, victim: QueueStatus, unit: Resources) -> bool:
    """Whether `unit` may be taken from the victim's side, which still holds it."""
    if victim.above_allowance([name for name in reclaim.at_stake if name in unit]):
        return True
    return (
        not reclaim.beyond
        and reclaimer.share.entitles(reclaimer.allocated, reclaim.request)
        and not victim.share.entitles(victim.allocated, unit, times=0)
        and bool(
            victim.above_deserved([name for name in reclaimer.share.named(reclaim.request) if name in unit])
        )
    )


def is_left_worse_off(reclaimer: QueueStatus, sibling: QueueStatus, resources: Collection[str]) -> bool:
    """Whether the reclaimer's side ends up above its share, and at least as far above as the sibling."""
    for name in resources:
        ours, our_share = reclaimer.allocated.get(name, 0), reclaimer.share.fair.get(name, 0)
        theirs, their_share = sibling.allocated.get(name, 0), sibling.share.fair.get(name, 0)
        if ours > our_share and their_share and ours * their_share >= theirs * our_share:
            return True
    return False
