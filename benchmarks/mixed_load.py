"""What becomes of GPU time on a cluster that stays full, and what it costs to schedule it.

    python benchmarks/mixed_load.py SCENARIO...

A scenario is a file for `batchyard simulate`. Each runs until its last job arrives.
"""

import sys
import time
from statistics import mean

import numpy as np

from batchyard.core.garbage_collection import collect_rarely
from batchyard.insights.scenarios import load_scenario
from batchyard_scheduler.simulation.report import report


def measure(file: str) -> dict[str, float]:
    began = time.process_time()
    simulation, _ = load_scenario(file, None)
    runs = simulation.runs.values()
    simulation.run(end := max(run.job.submitted_at for run in runs))
    seconds, highest = time.process_time() - began, max(run.job.priority for run in runs)
    waits = [
        (end if run.started_at is None else run.started_at) - run.job.submitted_at
        for run in runs
        if run.job.priority == highest
    ]
    return {
        **{f"{name} %": 100 * part for name, part in report(simulation)["gpuTime"].items()},
        "most evictions": max(len(run.evictions) for run in runs),
        "high priority's p95 wait": float(np.percentile(waits, 95)),
        "CPU s": seconds,
    }


def show(name: str, figures: dict[str, float]) -> None:
    print(f"{name}: {', '.join(f'{key} {value:.1f}' for key, value in figures.items())}", flush=True)


if __name__ == "__main__":
    collect_rarely()  # as `simulate` and the scheduler do
    results = []
    for file in sys.argv[1:]:
        results.append(measure(file))
        show(file, results[-1])
    show("mean", {key: mean(each[key] for each in results) for key in results[0]})
