"""What the written quotas come to on a cluster of a given size, whatever the queues ask for."""

from typing import NamedTuple

from batchyard_scheduler.fairness.division import QueueDemand, keep_promises
from batchyard_scheduler.fairness.shares import work_out_shares
from batchyard_scheduler.model.quantity import whole_unit
from batchyard_scheduler.model.queue import ROOT, QueueTree
from batchyard_scheduler.model.resources import LARGEST_AMOUNT, Resources


class Entitlement(NamedTuple):
    """A missing resource means zero."""

    guarantee: dict[str, int]
    deserved: dict[str, int]
    ceiling: dict[str, int]


def entitlements(tree: QueueTree, total: Resources) -> dict[str, Entitlement]:
    """A `Share` shrinks `deserved` only for the quotas that are in demand. Here all of them are."""
    shares = work_out_shares(tree, total, {})
    found = {name: Entitlement(share.guarantee, {}, share.ceiling) for name, share in shares.items()}
    for parent in (ROOT, *(each.name for each in tree.top_down)):
        children = tree.children.get(parent, [])
        for resource, there in (found[parent].deserved if parent else total).items():
            siblings = [
                QueueDemand(
                    demand=LARGEST_AMOUNT,
                    deserved=min(
                        tree.deserved[each.name].get(resource, 0),
                        each.capability.get(resource, LARGEST_AMOUNT),
                    ),
                    guarantee=found[each.name].guarantee.get(resource, 0),
                    unit=whole_unit(resource),
                )
                for each in children
            ]
            for queue, amount in zip(children, keep_promises(there, siblings), strict=True):
                if amount:
                    found[queue.name].deserved[resource] = amount
    return found
