"""From a tenth of each size to the full size, one dimension at a time: the growth of time and memory."""

import multiprocessing
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import cycles
import psutil

DIMENSIONS: list[tuple[str, Callable[..., Any], str, int]] = [
    ("gangs", cycles.gangs, "count", 10_000),
    ("gangs", cycles.gangs, "nodes", 5000),
    ("gangs", cycles.gangs, "queues", 200),
    ("sizes", cycles.sizes, "count", 10_000),
    ("sizes", cycles.sizes, "nodes", 5000),
    ("reclaim", cycles.reclaim, "nodes", 5000),
    ("freed", cycles.freed, "waiting", 100_000),
    # 500 nodes do not divide among 200 queues, and queues with a node too many would lose jobs.
    ("freed", partial(cycles.freed, queues=100), "nodes", 5000),
    ("freed", cycles.freed, "queues", 200),
]


def measure(case: Callable[..., Any], size: dict[str, int]) -> tuple[float, int]:
    """In a process of its own, so that its memory is its own."""
    cycles.collect_rarely()
    before, prepared = psutil.Process().memory_info().rss, case(**size)
    return cycles.seconds(lambda: prepared), psutil.Process().memory_info().rss - before


def main() -> None:
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:
        for name, case, dimension, full in DIMENSIONS:
            (short, little), (long, much) = (
                map(
                    statistics.median,
                    zip(*pool.map(partial(measure, case), [{dimension: size}] * runs, 1), strict=True),
                )
                for size, runs in ((full // 10, 3), (full, 1))
            )
            print(
                f"{name}, {dimension} {full // 10:,} to {full:,}: time {long / short:.1f} times "
                f"({long:.2f} s), memory {much / little:.1f} times ({much / 2**20:.0f} MiB)",
                flush=True,
            )


if __name__ == "__main__":
    main()
