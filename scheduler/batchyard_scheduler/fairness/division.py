"""Divides one resource among sibling queues, in whole units."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

_PRECISION = 10**9


class QueueDemand(NamedTuple):
    demand: int
    deserved: int = 0  # at least the guarantee
    weight: int = 1
    priority: int = 0
    guarantee: int = 0
    usage: float = 0.0  # the queue's past use, as a fraction of the cluster's capacity


def shrink_to_fit(total: int, amounts: Sequence[int]) -> list[int]:
    asked = sum(amounts)
    return list(amounts) if asked <= total else [amount * total // asked for amount in amounts]


def scale_deserved(total: int, siblings: Sequence[QueueDemand]) -> list[int]:
    """The deserved amounts, scaled to fit. The guarantees in them must fit already, and are kept whole."""
    left = max(0, total - sum(each.guarantee for each in siblings))
    above = shrink_to_fit(left, [max(0, each.deserved - each.guarantee) for each in siblings])
    return [each.guarantee + amount for each, amount in zip(siblings, above, strict=True)]


def divide(total: int, siblings: Sequence[QueueDemand], usage_weight: float = 1.0) -> list[int]:
    """Returns each queue's fair share: first what it deserves, then the rest by priority and weight.

    Ties go to the earlier queue.
    """
    shares = [
        max(each.guarantee, min(entitled, each.demand))
        for each, entitled in zip(siblings, scale_deserved(total, siblings), strict=True)
    ]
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
    some_needed_less = True
    while left > 0 and some_needed_less:
        wanting = [index for index in level if unmet(index) > 0 and siblings[index].weight]
        weights = _effective_weights([siblings[index] for index in wanting], usage_weight)
        pool, whole, some_needed_less = left, sum(weights), False
        for index, weight in zip(wanting, weights, strict=True):
            if not weight:
                continue
            amount, remainder = divmod(pool * weight, whole)
            if unmet(index) <= amount:
                amount, some_needed_less = unmet(index), True
            elif remainder:
                fractions[index] = remainder / whole
            shares[index] += amount
            left -= amount
    for index in sorted(fractions, key=lambda index: (-fractions[index], index)):
        if left > 0 and unmet(index) > 0:
            shares[index] += 1
            left -= 1


def _effective_weights(siblings: list[QueueDemand], usage_weight: float) -> list[int]:
    """Lowers the weight of a queue that has used more than its proportion, and raises that of the others."""
    if not any(each.usage for each in siblings):
        return [each.weight for each in siblings]
    whole = sum(each.weight for each in siblings)
    parts = [each.weight / whole + usage_weight * (each.weight / whole - each.usage) for each in siblings]
    return [max(0, round(part * _PRECISION)) for part in parts]
