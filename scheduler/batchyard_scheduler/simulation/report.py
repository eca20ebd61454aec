"""The results of a simulation, as JSON data."""

from statistics import fmean
from typing import Any

from batchyard_scheduler.fairness.overpromises import overpromises
from batchyard_scheduler.model.job import SchedulingState
from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.model.resources import format_resources
from batchyard_scheduler.simulation.engine import Run, Simulation


def report(simulation: Simulation) -> dict[str, Any]:
    tree, total = simulation.cache.state.queues, simulation.scheduler.shares()[ROOT].fair
    runs = list(simulation.runs.values())
    names = [run.job.name for run in runs]
    qualify = len(set(names)) < len(names)
    return {
        "time": simulation.now - simulation.began_at,
        "jobs": {
            f"{run.job.namespace}/{run.job.name}" if qualify else run.job.name: _job(simulation, run)
            for run in runs
        },
        "queues": {queue.name: _queue(simulation, queue.name) for queue in tree.top_down},
        "gpuTime": _gpu_time(simulation.gpu_seconds),
        "warnings": list(
            dict.fromkeys(text for texts in overpromises(tree, total).values() for text in texts)
        ),
    }


def _gpu_time(seconds: dict[str, float]) -> dict[str, float]:
    parts = {"useful": seconds["held"] - seconds["lost"], "lost": seconds["lost"], "idle": seconds["idle"]}
    return {name: round(amount / (seconds["all"] or 1), 4) for name, amount in parts.items()}


def _job(simulation: Simulation, run: Run) -> dict[str, Any]:
    return {
        "phase": run.phase,
        "queue": run.job.queue,
        "startedAt": None if run.started_at is None else run.started_at - simulation.began_at,
        "finishedAt": None if run.finished_at is None else run.finished_at - simulation.began_at,
        "evictions": len(run.evictions),
        "evictedFor": [each.message for _, each in run.evictions],
        "reason": simulation.reason(run),
        "nodes": sorted(pod.node for pod in run.pods_in(SchedulingState.ACTIVE)),
    }


def _queue(simulation: Simulation, name: str) -> dict[str, Any]:
    state, share = simulation.cache.state, simulation.scheduler.shares()[name]
    runs = [
        run
        for run in simulation.runs.values()
        if run.job.submitted_at <= simulation.now and state.queues.is_within(run.job.queue, name)
    ]
    waits = [_first_wait(simulation, run) for run in runs]
    capacity = simulation.use.get(ROOT, {})
    return {
        "jobs": len(runs),
        "started": sum(run.started_at is not None for run in runs),
        "evictions": sum(len(run.evictions) for run in runs),
        "meanWait": round(fmean(waits), 3) if waits else None,
        "longestWait": max(waits, default=None),
        "utilisation": {
            resource: round(used / capacity[resource], 4)
            for resource, used in sorted(simulation.use.get(name, {}).items())
            if capacity.get(resource)
        },
        "used": format_resources(state.queue_usage.held(name)),
        "fairShare": format_resources(share.fair),
        "ceiling": format_resources(share.ceiling),
    }


def _first_wait(simulation: Simulation, run: Run) -> float:
    """Returns the wait for the first start, or the wait so far if the job has not started."""
    ends = (run.started_at, run.finished_at, simulation.now)
    return max(0.0, next(each for each in ends if each is not None) - run.job.submitted_at)
