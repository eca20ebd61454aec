"""Shares while reservations last: their room is set aside, the rest is divided, and their queues get both."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

from batchyard_scheduler.fairness.fleet import Fleet, Work
from batchyard_scheduler.fairness.shares import Share, Usage, work_out_shares
from batchyard_scheduler.model.queue import ROOT, QueueTree
from batchyard_scheduler.model.reservation import Reservation
from batchyard_scheduler.model.resources import UNLIMITED, Resources, add_to, sum_of


class SetAside(NamedTuple):
    """The part of a reservation's room that lies on one class of nodes."""

    reservation: Reservation
    at: int
    amounts: Resources


def shares_beside(
    rooms: Sequence[SetAside],
    tree: QueueTree,
    total: Resources,
    demand: Mapping[str, Resources],
    usage: Usage,
    usage_weight: float,
    fleet: Fleet | None,
    splits_gpus: bool = False,
) -> dict[str, Share]:
    """What a queue does not ask for of its room is divided with the rest, unless it is not to be lent."""
    if not rooms:
        return work_out_shares(tree, total, demand, usage, usage_weight, fleet, splits_gpus)
    left, wanted = dict(total), {name: dict(each) for name, each in demand.items()}
    capacity = {at: dict(each) for at, each in fleet.capacity.items()} if fleet else {0: dict(total)}
    work = {name: list(each) for name, each in fleet.work.items()} if fleet else {}
    lesser, given = copy(tree), list[tuple[str, int, Resources]]()
    lesser.deserved, lesser.guarantee = dict(tree.deserved), dict(tree.guarantee)
    for reservation, at, amounts in rooms:
        unused, taken = dict(amounts), list[tuple[str, Resources]]()
        for leaf in tree.leaves(reservation.queue) if reservation.queue else ():
            parts = work.get(leaf, []) if fleet else [Work(wanted.get(leaf, {}), frozenset([at]))]
            taken += [(leaf, each) for each in _take(parts, at, unused)]
        if not (reservation.queue and reservation.lends):
            taken.append((ROOT, unused))
        for leaf, asked in taken:
            part = {
                name: min(each, capacity[at].get(name, 0)) for name, each in asked.items() if name in left
            }
            for figures in (left, capacity[at], wanted.get(leaf, {})):
                figures.update({name: max(0, figures.get(name, 0) - each) for name, each in part.items()})
            _pay(lesser, reservation, part)
            given += [(leaf, at, part)] * bool(reservation.queue)
    rest = fleet and replace(fleet, capacity=capacity, work=work)
    shares = work_out_shares(lesser, left, wanted, usage, usage_weight, rest, splits_gpus)
    for leaf, at, got in given:
        for name in (*(each.name for each in tree.path(leaf)), ROOT):
            _add(shares[name], tree.deserved.get(name, {}), at, got)
    shares[ROOT].fair = sum_of([(shares[ROOT].fair, 1)])  # without what maintenance has taken whole
    for queue in tree.guaranteed:
        paid = sum_of([(tree.guarantee[queue.name], 1), (lesser.guarantee[queue.name], -1)])
        add_to(shares[queue.name].guarantee, paid)
    return shares


def _take(work: list[Work], at: int, unused: dict[str, int]) -> Iterator[Resources]:
    """Removes the work that the room serves, with the other resources that go with it, running work first."""
    for index in sorted(range(len(work)), key=lambda index: work[index].at is None):
        request, classes, runs_at = work[index]
        named = [name for name in unused if request.get(name)]
        if not named or runs_at not in (at, None) or at not in classes:
            continue
        part = min(1, *(unused[name] / request[name] for name in named))
        taken = {name: round(amount * part) for name, amount in request.items()}
        taken |= {name: min(unused[name], request[name]) for name in named}
        unused.update({name: unused[name] - taken[name] for name in named})
        work[index] = work[index]._replace(request=sum_of([(request, 1), (taken, -1)]))
        yield taken


def _pay(tree: QueueTree, reservation: Reservation, part: Resources) -> None:
    for queue in tree.path(reservation.within):
        for quotas in (tree.deserved, tree.guarantee):
            quotas[queue.name] = {
                name: amount if amount >= UNLIMITED else max(0, amount - part.get(name, 0))
                for name, amount in quotas[queue.name].items()
            }


def _add(share: Share, written: Resources, at: int, part: Resources) -> None:
    """`deserved` gains no new name, since a job must be within all that it names."""
    for figures in (share.fair, share.ceiling, share.demand):
        add_to(figures, part)
    add_to(share.deserved, {name: amount for name, amount in part.items() if written.get(name)})
    for name, amount in part.items():
        if portion := share.portions.get(name):
            portion.fair[at] += amount
            portion.promised[at] += amount * bool(written.get(name))
