"""Divides one resource among queues, class of nodes by class.

Promises are kept first, wherever a queue's work can use them. What is left of each class is then divided
among the queues that can use that class, so nodes that only one queue wants cost it nothing elsewhere.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from batchyard_scheduler.fairness.division import (
    QueueDemand,
    Tier,
    beyond,
    divide,
    in_proportion,
    keep_promises,
    tiers_of,
    with_surplus,
)
from batchyard_scheduler.fairness.fleet import Classes, Fleet
from batchyard_scheduler.fairness.flow import SINK, Network
from batchyard_scheduler.model.gpu_models import split_name
from batchyard_scheduler.model.queue import ROOT, QueueTree

_WAITING = -1
_FINE = 1024  # parts of a unit, in which rounding errors are carried from one class to the next


class _Place(NamedTuple):
    classes: Classes
    at: int = _WAITING


_Wants = Counter[_Place]
_Edge = tuple[Hashable, Hashable, int]


@dataclass(slots=True)
class Portion:
    """What one queue gets of each class."""

    promised: Counter[int] = field(default_factory=Counter)
    fair: Counter[int] = field(default_factory=Counter)


def divide_by_class(
    tree: QueueTree, fleet: Fleet, resource: str, demands: Mapping[str, QueueDemand], usage_weight: float
) -> dict[str, Portion]:
    capacity = Counter({each: amounts.get(resource, 0) for each, amounts in fleet.capacity.items()})
    demands = _within_ceilings(tree, fleet, resource, demands, usage_weight)
    wants = _wants_by_queue(tree, fleet, resource, demands)
    portions, wanted = {ROOT: Portion(fair=capacity)}, _by_class(wants[ROOT])
    for parent, children in tree.families:
        names = [each.name for each in children if wants[each.name]]
        portions |= {each.name: Portion() for each in children}
        family = _Family(
            portions[parent].fair, [demands[each] for each in names], [wants[each] for each in names], wanted
        )
        on_models = [
            (classes, [tree.by_model.deserved[each].get(quota, 0) for each in names])
            for quota, classes in fleet.models.items()
            if split_name(quota)[0] == resource
        ]
        portions.update(zip(names, family.divide(on_models, usage_weight), strict=True))
    return portions


def _within_ceilings(
    tree: QueueTree, fleet: Fleet, resource: str, demands: Mapping[str, QueueDemand], usage_weight: float
) -> dict[str, QueueDemand]:
    """A parent's ceiling spans all classes, so it is divided among the children before any class is."""
    capped = dict(demands)
    for parent, children in tree.families[1:]:
        siblings = [capped[each.name] for each in children]
        most = max(capped[parent].demand, capped[parent].guarantee)
        if sum(each.demand for each in siblings) > most:
            siblings = [
                each._replace(demand=min(each.demand, fleet.size(fleet.pools[queue.name][1], resource)))
                for queue, each in zip(children, siblings, strict=True)
            ]
            for queue, amount in zip(children, divide(most, siblings, usage_weight), strict=True):
                capped[queue.name] = capped[queue.name]._replace(demand=amount)
    return capped


def _wants_by_queue(
    tree: QueueTree, fleet: Fleet, resource: str, demands: Mapping[str, QueueDemand]
) -> dict[str, _Wants]:
    wants: dict[str, _Wants] = {name: Counter() for name in (ROOT, *demands)}
    stocked = frozenset(each for each, amounts in fleet.capacity.items() if amounts.get(resource))
    for queue in reversed(tree.top_down):
        own, demand = wants[queue.name], demands[queue.name]
        for request, classes, at in fleet.work.get(queue.name, ()):
            if amount := request.get(resource):
                own[_Place(classes & stocked, _WAITING if at is None else at)] += amount
        if (idle := demand.guarantee - own.total()) > 0:
            own[_Place(fleet.home(queue.name, resource) & stocked)] += idle
        left: dict[Classes, int] = {}  # of the queue's ceiling, for the work that can use the same classes
        for place, amount in sorted(own.items(), key=_narrowest):
            room = left.get(place.classes, max(demand.demand, demand.guarantee))
            own[place] = max(0, min(amount, room))
            left[place.classes] = room - own[place]
        wants[queue.parent].update(own)
    return wants


def _by_class(wants: _Wants) -> Counter[int]:
    """How much could use each class."""
    wanted = Counter[int]()
    for place, amount in wants.items():
        for each in place.classes | {place.at} - {_WAITING}:
            wanted[each] += amount
    return wanted


class _Family:
    """Sibling queues, and what is left to divide among them."""

    def __init__(
        self, pool: Counter[int], siblings: list[QueueDemand], wants: list[_Wants], wanted: Counter[int]
    ) -> None:
        own = list(map(_by_class, wants))
        self._pool = Counter({each: amount for each, amount in pool.items() if amount and wanted[each]})
        self._siblings = siblings
        self._unit = siblings[0].unit if siblings else 1
        self._wants = [Counter(dict(sorted(each.items(), key=_narrowest))) for each in wants]
        self._usable = own
        self._rivalry = [{each: wanted[each] - mine[each] for each in self._pool} for mine in own]
        self._portions = [Portion() for _ in siblings]
        # What all but the keenest queue want of a class says how contested it is.
        self._least_contested = sorted(
            self._pool,
            key=lambda each: (
                min((rivalry[each] for rivalry in self._rivalry), default=0) / pool[each],
                each,
            ),
        )

    def divide(self, on_models: list[tuple[Classes, list[int]]], usage_weight: float) -> list[Portion]:
        if len(self._pool) == 1 and not on_models:
            return self._divide_one(usage_weight)
        everywhere = frozenset(self._pool)
        for classes, amounts in on_models:
            self._promise(beyond(Tier(amounts, amounts), self._promised(classes)), classes)
        for tier in tiers_of(self._siblings):
            self._promise(beyond(tier, self._promised(everywhere)), everywhere)
        surplus, unmet = self._surplus([Counter() for _ in self._siblings], usage_weight)
        # Running work that is beyond its queue's share where it is asks for its other classes too.
        displaced = [
            Counter({place: amount for place, amount in each.items() if amount and _can_move(place)})
            for each in unmet
        ]
        if any(displaced):
            surplus, _ = self._surplus(displaced, usage_weight)
        for portion, more in zip(self._portions, surplus, strict=True):
            portion.fair = portion.promised + more
        return self._portions

    def _divide_one(self, usage_weight: float) -> list[Portion]:
        [(only, total)] = self._pool.items()
        siblings = [
            _limited(each, usable[only]) for each, usable in zip(self._siblings, self._usable, strict=True)
        ]
        promised = keep_promises(total, siblings)
        fair = with_surplus(total, siblings, promised, usage_weight)
        return [Portion(Counter({only: a}), Counter({only: b})) for a, b in zip(promised, fair, strict=True)]

    def _promised(self, classes: Classes) -> list[int]:
        return [sum([portion.promised[each] for each in classes]) for portion in self._portions]

    def _room(self, index: int) -> int:
        sibling = self._siblings[index]
        return max(sibling.demand, sibling.guarantee) - self._portions[index].promised.total()

    def _promise(self, tier: Tier, classes: Classes) -> None:
        rooms = ((index, min(amount, self._room(index))) for index, amount in enumerate(tier.amounts))
        if not (asked := {index: amount for index, amount in rooms if amount > 0}):
            return
        network, sent = self._route(asked, classes)
        if sent != asked:
            fitted: dict[int, int] = {}
            self._shrink(tier.weights, asked, sum(sent.values()), classes, fitted)
            network, _ = self._route(dict(sorted(fitted.items())), classes)
        for index in asked:
            for place in self._wants[index]:
                for each in self._options(place, classes):
                    amount = network.flow((index, place), (each,))
                    self._portions[index].promised[each] += amount
                    self._wants[index][place] -= amount
                    self._pool[each] -= amount

    def _shrink(
        self,
        weights: Sequence[int],
        asked: dict[int, int],
        total: int,
        classes: Classes,
        fitted: dict[int, int],
    ) -> None:
        """Divides `total`, which these queues can get together, as nearly by weight as classes allow."""
        amounts = in_proportion(total, [weights[index] for index in asked], list(asked.values()), self._unit)
        ideal = dict(zip(asked, amounts, strict=True))
        network, sent = self._route(fitted | ideal, classes, in_order=True)
        crowded = {index: amount for index, amount in asked.items() if network.is_cut_off(index)}
        if len(crowded) in (0, len(asked)):
            fitted.update({index: sent[index] for index in asked})
            return
        theirs = sum(sent[index] for index in crowded)
        self._shrink(weights, crowded, theirs, classes, fitted)
        others = {index: amount for index, amount in asked.items() if index not in crowded}
        self._shrink(weights, others, total - theirs, classes, fitted)

    def _route(
        self, amounts: dict[int, int], classes: Classes, in_order: bool = False
    ) -> tuple[Network, dict[int, int]]:
        """Finds classes for these amounts. With `in_order`, each queue comes wholly before the next."""
        network, sent = Network(), dict.fromkeys(amounts, 0)
        for each in classes & self._pool.keys():
            network.add((each,), SINK, self._pool[each])
        steps = list(zip(*(self._edges(index, classes) for index in amounts), strict=True))
        for step in [sum(steps, ())] if in_order else steps:
            for edges in step:
                for edge in edges:
                    network.add(*edge)
            for index, amount in amounts.items():
                sent[index] += network.push(index, amount - sent[index])
        return network, sent

    def _edges(self, index: int, classes: Classes) -> list[list[_Edge]]:
        """A promise covers, in this order: what runs on nodes that others want, what waits, what runs on
        nodes that nobody else wants, and last what would have to run elsewhere.
        """
        steps: list[list[_Edge]] = [[], [], [], []]
        contested, waiting, private, moved = steps
        rivalry = self._rivalry[index]
        for place, amount in self._wants[index].items():
            options = sorted(self._options(place, classes), key=lambda each: (-rivalry[each], each))
            vertex, wanted = (index, place), min(amount, rivalry.get(place.at, 0))
            if place.at == _WAITING:
                waiting += [(index, vertex, amount), *((vertex, (each,), amount) for each in options)]
                continue
            contested.append((index, vertex, wanted))
            private.append((index, vertex, amount - wanted))
            for each in options:
                (contested if each == place.at else moved).append((vertex, (each,), amount))
        return steps

    def _options(self, place: _Place, classes: Classes) -> Iterable[int]:
        return (place.classes | {place.at}) & classes & self._pool.keys()

    def _surplus(
        self, displaced: list[_Wants], usage_weight: float
    ) -> tuple[list[Counter[int]], list[_Wants]]:
        """Returns what each queue gets of each class beyond its promises, and the wants that remain."""
        wants, displaced = [each.copy() for each in self._wants], [each.copy() for each in displaced]
        granted = [Counter[int]() for _ in wants]
        owed = [0] * len(wants)
        for each in self._least_contested:
            offers = [_offered(*pair, each) for pair in zip(wants, displaced, strict=True)]
            asked = [
                min(sum(offer.values()), self._room(index) - granted[index].total())
                for index, offer in enumerate(offers)
            ]
            had = [a.total() + b.promised.total() for a, b in zip(granted, self._portions, strict=True)]
            for index, amount in enumerate(self._divide_evenly(each, asked, owed, had, usage_weight)):
                granted[index][each] = amount
                for place, offered in offers[index].items():
                    taken = min(amount, offered)
                    wants[index][place] -= taken
                    displaced[index][place] -= taken * (place.at not in (each, _WAITING))
                    amount -= taken
        return granted, wants

    def _divide_evenly(
        self, where: int, asked: list[int], owed: list[int], had: list[int], usage_weight: float
    ) -> list[int]:
        """The last units go to those who are `owed` most, or the oldest queue would get every class's."""
        siblings = [
            each._replace(demand=amount * _FINE, unit=self._unit)
            for each, amount in zip(self._siblings, asked, strict=True)
        ]
        exact = with_surplus(self._pool[where] * _FINE, siblings, [0] * len(asked), usage_weight)
        whole = _FINE * self._unit
        amounts = [each // whole * self._unit for each in exact]
        rounded, left = (
            [index for index, each in enumerate(exact) if each % whole],
            sum(exact) // _FINE - sum(amounts),
        )
        for index in rounded:
            owed[index] += exact[index] % whole
        for index in sorted(rounded, key=lambda index: (-owed[index], had[index])):
            more = min(self._unit, left, asked[index] - amounts[index])
            amounts[index], left = amounts[index] + more, left - more
            owed[index] -= more * _FINE
        return amounts


def _narrowest(want: tuple[_Place, int]) -> tuple[object, ...]:
    place = want[0]
    return place.at == _WAITING, len(place.classes), sorted(place.classes), place.at


def _can_move(place: _Place) -> bool:
    return place.at != _WAITING and bool(place.classes - {place.at})


def _limited(sibling: QueueDemand, most: int) -> QueueDemand:
    quota = sibling.quota and sibling.quota._replace(in_demand=min(sibling.quota.in_demand, most))
    return sibling._replace(
        demand=min(sibling.demand, most), guarantee=min(sibling.guarantee, most), quota=quota
    )


def _offered(wants: _Wants, displaced: _Wants, where: int) -> dict[_Place, int]:
    """What asks for this class, starting with what runs on it."""
    offered = {place: amount for place, amount in wants.items() if place.at == where}
    for place, amount in wants.items():
        if place.at != where and where in place.classes:
            offered[place] = amount if place.at == _WAITING else min(amount, displaced[place])
    return offered
