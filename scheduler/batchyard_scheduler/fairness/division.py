"""Divides one resource among sibling queues, in whole units."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import groupby
from operator import add
from typing import NamedTuple

from batchyard_scheduler.model.resources import UNLIMITED

_PRECISION = 10**9


class Quota(NamedTuple):
    written: int = 0
    in_demand: int = 0


class QueueDemand(NamedTuple):
    demand: int
    deserved: int = 0  # at least the guarantee
    weight: int = 1
    priority: int = 0
    guarantee: int = 0
    usage: float = 0.0  # the queue's past use, as a fraction of the cluster's capacity
    quota: Quota | None = None  # where `deserved` is only the sum of the children's: those that have demand
    unit: int = 1  # the amount in which the resource is given out, such as one GPU

    @property
    def own_quota(self) -> Quota:
        """An unlimited quota is served after those that name an amount, or it would crowd them out."""
        if self.deserved >= UNLIMITED or not self.demand:
            return Quota()
        return Quota(self.deserved, min(self.deserved, self.demand))


class Tier(NamedTuple):
    """Promises that shrink together, in proportion to `weights`. Amounts include the earlier tiers'."""

    weights: list[int]
    amounts: list[int]


def in_proportion(total: int, weights: Sequence[int], limits: Sequence[int], unit: int) -> list[int]:
    """Divides up to `total` by weight. What one's limit leaves goes to the others.

    The last units go to the largest remainders, and then to the earlier.
    """
    amounts = list(limits)
    if sum(amounts) <= total:
        return amounts
    wanting = [index for index, limit in enumerate(limits) if limit]
    wanting.sort(key=lambda index: Fraction(weights[index], limits[index]))
    whole = sum(weights[index] for index in wanting)
    while limits[wanting[-1]] * whole <= total * weights[wanting[-1]]:
        index = wanting.pop()
        total, whole = total - limits[index], whole - weights[index]
    remainders = {}
    for index in sorted(wanting):
        units, remainders[index] = divmod(total * weights[index], whole * unit)
        amounts[index] = units * unit
    left = total - sum(amounts[index] for index in wanting)
    for index in sorted(remainders, key=lambda index: -remainders[index]):
        more = min(unit, left, limits[index] - amounts[index])
        amounts[index], left = amounts[index] + more, left - more
    return amounts


def shrink_to_fit(total: int, amounts: Sequence[int], unit: int) -> list[int]:
    return in_proportion(total, amounts, amounts, unit)


def tiers_of(siblings: Sequence[QueueDemand]) -> list[Tier]:
    """Guarantees come first, then the quotas that are in demand, then whatever else `deserved` covers."""
    guarantees = [each.guarantee for each in siblings]
    own = [each.quota or each.own_quota for each in siblings]
    return [
        Tier(guarantees, guarantees),
        Tier([each.written for each in own], [each.in_demand for each in own]),
        Tier([each.deserved for each in siblings], [min(each.deserved, each.demand) for each in siblings]),
    ]


def keep_promises(total: int, siblings: Sequence[QueueDemand]) -> list[int]:
    """Returns each queue's guarantee, and as much of `deserved` as it has demand for and as fits."""
    kept = [max(each.guarantee, min(each.deserved, each.demand)) for each in siblings]
    if sum(kept) <= total:
        return kept
    kept = [0] * len(siblings)
    for tier in tiers_of(siblings):
        more = in_proportion(total - sum(kept), *beyond(tier, kept), siblings[0].unit)
        kept = list(map(add, kept, more))
    return kept


def beyond(tier: Tier, kept: Sequence[int]) -> Tier:
    return Tier(
        [max(1, weight - had) for weight, had in zip(tier.weights, kept, strict=True)],
        [max(0, amount - had) for amount, had in zip(tier.amounts, kept, strict=True)],
    )


def divide(total: int, siblings: Sequence[QueueDemand], usage_weight: float = 1.0) -> list[int]:
    """Returns each queue's fair share: first what it is promised, then the rest by priority and weight."""
    return with_surplus(total, siblings, keep_promises(total, siblings), usage_weight)


def with_surplus(
    total: int, siblings: Sequence[QueueDemand], promised: Sequence[int], usage_weight: float
) -> list[int]:
    """Ties go to the earlier queue."""
    shares = list(promised)
    ranked = sorted(range(len(siblings)), key=lambda index: -siblings[index].priority)
    for _, level in groupby(ranked, key=lambda index: siblings[index].priority):
        _divide_surplus(total - sum(shares), list(level), siblings, shares, usage_weight)
    return shares


def _divide_surplus(
    left: int, level: list[int], siblings: Sequence[QueueDemand], shares: list[int], usage_weight: float
) -> None:
    def unmet(index: int) -> int:
        return siblings[index].demand - shares[index]

    fractions: dict[int, float] = {}
    some_needed_less, unit = True, siblings[level[0]].unit
    while left > 0 and some_needed_less:
        wanting = [index for index in level if unmet(index) > 0 and siblings[index].weight]
        weights = _effective_weights([siblings[index] for index in wanting], usage_weight)
        pool, whole, some_needed_less = left, sum(weights), False
        for index, weight in zip(wanting, weights, strict=True):
            if not weight:
                continue
            amount, remainder = divmod(pool * weight, whole * unit)
            amount *= unit
            if unmet(index) * whole <= pool * weight:
                amount, some_needed_less = unmet(index), True
            elif remainder:
                fractions[index] = remainder / whole
            shares[index] += amount
            left -= amount
    for index in sorted(fractions, key=lambda index: (-fractions[index], index)):
        if (more := min(unit, left, unmet(index))) > 0:
            shares[index] += more
            left -= more


def _effective_weights(siblings: list[QueueDemand], usage_weight: float) -> list[int]:
    """Lowers the weight of a queue that has used more than its proportion, and raises that of the others."""
    if not any(each.usage for each in siblings):
        return [each.weight for each in siblings]
    whole = sum(each.weight for each in siblings)
    parts = [each.weight / whole + usage_weight * (each.weight / whole - each.usage) for each in siblings]
    return [max(0, round(part * _PRECISION)) for part in parts]
