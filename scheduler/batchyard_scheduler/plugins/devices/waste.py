"""How much of a part-used GPU is likely to stay unused, given how often each size of share comes."""

import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from batchyard_scheduler.model.node_table import RoughScores
from batchyard_scheduler.model.quantity import ONE_GPU

_MOST_SIZES = 64
_TRIES = 32  # the shares that are offered a remainder, before it counts as left for good


def expected_waste(sizes: Mapping[int, int]) -> RoughScores:
    """Returns the part of a GPU that is left in the end, by the thousandths that are free now.

    Frequencies are rounded to powers of two, so that the table is seldom worked out anew.
    """
    common = sorted(sizes.items(), key=lambda each: (-each[1], each[0]))[:_MOST_SIZES]
    return _table(tuple(sorted((size, round(math.log2(common[0][1] / count))) for size, count in common)))


@lru_cache(maxsize=64)
def _table(rarities: tuple[tuple[int, int], ...]) -> RoughScores:
    sizes = np.array([size for size, _ in rarities], np.intp)
    weights = np.array([0.5**rarity for _, rarity in rarities])
    fitting = np.cumsum(weights)
    waste = np.arange(ONE_GPU + 1) / ONE_GPU
    for free in range(min(sizes, default=ONE_GPU + 1), ONE_GPU + 1):
        count = int(np.searchsorted(sizes, free, "right"))
        if_filled = waste[free - sizes[:count]] @ weights[:count] / fitting[count - 1]
        waste[free] = if_filled + (waste[free] - if_filled) * (1 - fitting[count - 1] / fitting[-1]) ** _TRIES
    return waste.astype(np.float32)
