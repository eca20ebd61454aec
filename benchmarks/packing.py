"""How well each way of scoring packs Alibaba's trace cluster-trace-gpu-v2023 (Weng et al., USENIX ATC 2023).

    python benchmarks/packing.py FOLDER [SEEDS] [FIRST_SEED]

The pods arrive one at a time, in shuffled order, and never leave. A share of a GPU counts as a whole one.
A pod that does not fit when it arrives is dropped.
"""

import csv
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, stdev

import numpy as np

from batchyard_scheduler.config import Config
from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.model.job import Job, Task
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.node_table import Scores
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.selectors import Requirement
from batchyard_scheduler.model.shape import PodShape
from batchyard_scheduler.plugins import load_plugins
from batchyard_scheduler.scheduler import Scheduler
from batchyard_scheduler.simulation.engine import Run, Simulation

GPU = "nvidia.com/gpu"


class BestFit(BuiltIn):
    """The node with the least left over, each resource measured against the largest node's."""

    name = "best-fit"

    def score(self, cycle_state: CycleState) -> Scores:
        nodes = cycle_state.nodes
        left = [cycle_state.free[nodes.rows[name]] / nodes.largest[name] for name in ("cpu", "memory", GPU)]
        return 100 * (1 - np.mean(left, axis=0))


def schedulers(seed: int) -> Iterator[tuple[str, Scheduler]]:
    yield "default", Scheduler(Config(tie_seed=seed))
    yield "spread", Scheduler(Config(tie_seed=seed, scoring="spread"))
    bare = Config(tie_seed=seed, disabled_plugins=("binpack", "spare-gpus"))
    yield "best fit", Scheduler(bare, [BestFit(), *load_plugins(bare)])


def size(row: dict[str, str], gpus: str, pods: int) -> dict[str, int]:
    amounts = {"cpu": int(row["cpu_milli"]), "memory": int(row["memory_mib"]) << 20, GPU: int(row[gpus])}
    return {name: amount for name, amount in amounts.items() if amount} | {"pods": pods}


def read(folder: Path) -> tuple[list[Node], list[Job]]:
    with (folder / "nodes.csv").open() as node_file, (folder / "pods.csv").open() as pod_file:
        nodes = [
            Node(row["sn"], size(row, "gpu", 110), {"model": row["model"]})
            for row in csv.DictReader(node_file)
        ]
        jobs = []
        for row in csv.DictReader(pod_file):
            models = (
                (Requirement("model", "In", tuple(row["gpu_spec"].split("|"))),) if row["gpu_spec"] else ()
            )
            task = Task("main", PodShape(size(row, "num_gpu", 1), models), 1, 1)
            jobs.append(Job(row["name"], row["name"], "default", (task,), 1))
    return nodes, jobs


def replay(scheduler: Scheduler, nodes: list[Node], jobs: list[Job]) -> tuple[int, int]:
    """GPUs allocated, and 8-GPU pods placed."""
    simulation, placed = Simulation(scheduler), []
    scheduler.cache.set_queues([Queue("default")])
    for node in nodes:
        scheduler.cache.set_node(node)
    for job in jobs:
        run = simulation.runs[job.id] = Run(job)
        scheduler.cache.set_job(job)
        simulation.cycle()
        if run.pods:
            placed.append(job.tasks[0].shape.request.get(GPU, 0))
        else:
            simulation.finish(run, "Failed")
    return sum(placed), placed.count(8)


def main(folder: str, seeds: str = "10", first: str = "1") -> None:
    nodes, jobs = read(Path(folder))
    asked = [job.tasks[0].shape.request.get(GPU, 0) for job in jobs]
    total = sum(node.allocatable.get(GPU, 0) for node in nodes)
    print(f"{total:,} GPUs; {sum(asked):,} asked for; {asked.count(8)} 8-GPU pods")
    results: dict[str, list[tuple[int, int]]] = {}
    for seed in range(int(first), int(first) + int(seeds)):
        order = random.Random(seed).sample(jobs, len(jobs))
        for name, scheduler in schedulers(seed):
            results.setdefault(name, []).append(replay(scheduler, nodes, order))
        print(
            f"seed {seed}:",
            ", ".join(f"{name} {runs[-1]}" for name, runs in results.items()),
            file=sys.stderr,
        )
    print(f"{'scoring':10} {'GPUs allocated':>16} {'8-GPU pods':>14}")
    for name, runs in results.items():
        gpus, large = (
            f"{mean(each):,.1f} ± {stdev(each) if len(each) > 1 else 0:.1f}"
            for each in zip(*runs, strict=True)
        )
        print(f"{name:10} {gpus:>16} {large:>14}")


if __name__ == "__main__":
    main(*sys.argv[1:])
