"""How well each way of scoring packs Alibaba's trace cluster-trace-gpu-v2023 (Weng et al., USENIX ATC 2023).

    python benchmarks/packing.py FOLDER [--seeds N] [--first SEED] [--only NAME...]

It follows the paper's method. The cluster is the nodes that have GPUs. Pods are drawn from the trace and
added to it until they ask for 130% of the GPUs. They arrive one at a time, in shuffled order, and never
leave. A pod that does not fit when it arrives is dropped.
"""

import argparse
import csv
import random
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import mean, stdev

import numpy as np

from batchyard.core.garbage_collection import collect_rarely
from batchyard_scheduler.config import Config
from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.devices import GPU
from batchyard_scheduler.model.job import Job, Task
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.node_table import RoughScores
from batchyard_scheduler.model.quantity import ONE_GPU
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.shape import PodShape
from batchyard_scheduler.plugins import load_plugins
from batchyard_scheduler.plugins.devices.shares import GpuShares
from batchyard_scheduler.scheduler import Scheduler
from batchyard_scheduler.simulation.engine import Run, Simulation

ASKED = 1.3
PUBLISHED = {"FGD, as published": 95.39, "best fit, as published": 93.08}


class BestFit(GpuShares):
    """The node with the least left over, measured against the largest node, and on it the fullest GPU."""

    def open_session(self, session: Session) -> None:
        session.plugin_state[self.name] = np.sqrt(np.arange(ONE_GPU + 1, dtype=np.float32) / ONE_GPU) / 2

    def score(self, cycle_state: CycleState) -> RoughScores:
        nodes, idle = cycle_state.nodes, cycle_state.session.snapshot.idle()[:, cycle_state.columns]
        left = [idle[nodes.rows[name]] / nodes.largest[name] for name in ("cpu", GPU)]
        return (100 * (1 - np.mean(left, axis=0))).astype(np.float32)


def best_fit(seed: int) -> Scheduler:
    bare = Config(tie_seed=seed, disabled_plugins=("binpack", "spare-gpus"))
    return Scheduler(
        bare, [BestFit() if isinstance(each, GpuShares) else each for each in load_plugins(bare)]
    )


SCHEDULERS: dict[str, Callable[[int], Scheduler]] = {
    "default": lambda seed: Scheduler(Config(tie_seed=seed)),
    "best-fit": best_fit,
}


def size(row: dict[str, str], gpus: int, pods: int) -> dict[str, int]:
    amounts = {"cpu": int(row["cpu_milli"]), "memory": int(row["memory_mib"]) << 20, GPU: gpus}
    return {name: amount for name, amount in amounts.items() if amount} | {"pods": pods}


def read(folder: Path) -> tuple[list[Node], list[PodShape]]:
    with (folder / "nodes.csv").open() as node_file, (folder / "pods.csv").open() as pod_file:
        rows = [row for row in csv.DictReader(node_file) if int(row["gpu"])]
        nodes = [Node(row["sn"], size(row, int(row["gpu"]) * ONE_GPU, 110)) for row in rows]
        shapes = []
        for row in csv.DictReader(pod_file):
            gpus = int(row["num_gpu"]) * int(row["gpu_milli"])
            shape = PodShape(size(row, gpus, 1))
            shapes.append(replace(shape, share=gpus, device_request={GPU: gpus}) if gpus % ONE_GPU else shape)
    return nodes, shapes


def gpus_of(shape: PodShape) -> int:
    return shape.request.get(GPU, 0)


def arrivals(shapes: list[PodShape], total: int, seed: int) -> list[PodShape]:
    chance, drawn, asked = random.Random(seed), list(shapes), sum(map(gpus_of, shapes))
    while (asked := asked + gpus_of(more := chance.choice(shapes))) <= ASKED * total:
        drawn.append(more)
    return chance.sample(drawn, len(drawn))


def replay(scheduler: Scheduler, nodes: list[Node], shapes: list[PodShape]) -> list[int]:
    """The GPUs of each pod that was placed, in thousandths."""
    simulation, placed = Simulation(scheduler), []
    scheduler.cache.set_queues([Queue("default")])
    for node in nodes:
        scheduler.cache.set_node(node)
    for number, shape in enumerate(shapes):
        job = Job(f"j{number}", f"j{number}", "default", (Task("main", shape, 1, 1),), 1, may_evict=False)
        run = simulation.runs[job.id] = Run(job)
        scheduler.cache.set_job(job)
        simulation.cycle()
        if run.pods:
            placed.append(gpus_of(shape))
        else:
            simulation.finish(run, "Failed")
    return placed


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first", type=int, default=1)
    parser.add_argument("--only", nargs="+", default=list(SCHEDULERS), choices=SCHEDULERS)
    arguments = parser.parse_args()
    collect_rarely()
    nodes, shapes = read(arguments.folder)
    total = sum(node.allocatable[GPU] for node in nodes)
    print(f"{len(nodes):,} nodes with {total // ONE_GPU:,} GPUs")
    print(f"{'scoring':24} {'% of GPUs allocated':>20} {'8-GPU pods':>14}")
    for name in arguments.only:
        runs = []
        for seed in range(arguments.first, arguments.first + arguments.seeds):
            placed = replay(SCHEDULERS[name](seed), nodes, arrivals(shapes, total, seed))
            runs.append((100 * sum(placed) / total, placed.count(8 * ONE_GPU)))
            print(f"{name}, seed {seed}: {runs[-1][0]:.2f}%, {runs[-1][1]}", file=sys.stderr)
        gpus, large = (
            f"{mean(each):.2f} ± {stdev(each) if len(each) > 1 else 0:.2f}"
            for each in zip(*runs, strict=True)
        )
        print(f"{name:24} {gpus:>20} {large:>14}", flush=True)
    for name, figure in PUBLISHED.items():
        print(f"{name:24} {figure:>13.2f}")


if __name__ == "__main__":
    main()
