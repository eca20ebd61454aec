"""What must hold after any faults. Each check yields a sentence for each breach."""

import math
from collections import Counter, defaultdict
from itertools import pairwise

from tests.faults.records import Outcome

PARTIAL_SECONDS = 120  # several outages in a row, during which nobody can mend a gang


def breaches(records):
    return [*records.complaints, *(breach for check in _CHECKS for breach in check(records))]


def longest_partial_spells(records):
    """By job, the longest time for which some of its pods ran while a replica was missing."""
    spells = {}
    for job, runs in _grouped(_started(records), lambda run: run.job).items():
        running, succeeded, since, spells[job] = Counter(), set(), None, 0
        for at, change, run in _timeline(runs):
            running[run.index] += change
            if change < 0 and run.outcome == Outcome.SUCCEEDED:
                succeeded.add(run.index)
            if since is not None:
                spells[job] = max(spells[job], at - since)
            is_partial = +running and len(succeeded.union(+running)) < run.gang
            since = None if not is_partial else at if since is None else since
        if since is not None:
            spells[job] = math.inf
    return spells


def _accepted_work_is_there_once_and_completes(records):
    expected_jobs = records.accepted_jobs | dict.fromkeys(records.steps)
    for accepted, listed in ((expected_jobs, records.jobs), (records.accepted_flows, records.flows)):
        found = _grouped(listed, lambda each: each["name"])
        for name in found.keys() - accepted.keys():
            yield f"{name} exists, but nobody asked for it"
        for name, key in accepted.items():
            if len(found[name]) != 1:
                yield f"{name} was accepted once, and is there {len(found[name])} times"
            elif key not in (None, (only := found[name][0])["id"]):
                yield f"{name} has another id than it was accepted with"
            elif only["phase"] != "Completed":
                yield f"{name} is {only['phase']}: {only.get('reason') or only['message']}"


def _completed_jobs_did_their_work(records):
    runs = _grouped(records.runs, lambda run: run.job)
    for name in (job["name"] for job in records.jobs if job["phase"] == "Completed"):
        succeeded = {run.index for run in runs[name] if run.outcome == Outcome.SUCCEEDED}
        if not succeeded or len(succeeded) < runs[name][0].gang:
            yield f"{name} is Completed, but only {len(succeeded)} of its pods succeeded"


def _no_attempt_runs_twice(records):
    for (job, index), runs in _grouped(_started(records), lambda run: (run.job, run.index)).items():
        for attempt, times in Counter(run.attempt for run in runs).items():
            if times > 1:
                yield f"attempt {attempt} at pod {index} of {job} ran {times} times"
        for earlier, later in pairwise(sorted(runs, key=lambda run: run.started)):
            if later.started < _end(earlier):
                yield f"attempts {earlier.attempt} and {later.attempt} at pod {index} of {job} ran at once"


def _no_gang_stays_partial(records):
    for job, seconds in longest_partial_spells(records).items():
        if seconds > PARTIAL_SECONDS:
            yield f"{job} stayed partial for {'good' if seconds == math.inf else f'{seconds:.0f} s'}"


def _nothing_is_overfilled(records):
    runs = _started(records)
    by_node = _grouped(runs, lambda run: run.node)
    limits = [(f"node {name}", records.node_gpus, its) for name, its in by_node.items()]
    for queues, ceiling in records.ceilings.items():
        limits.append(
            (f"queue {' and '.join(queues)}", ceiling, [run for run in runs if run.queue in queues])
        )
    for what, limit, its_runs in limits:
        used = 0
        for _, change, run in _timeline(its_runs):
            if (used := used + change * run.gpus) > limit:
                yield f"{what} held {used} GPUs of {limit} once pod {run.index} of {run.job} started"
                break


def _no_retry_is_charged_for_our_faults(records):
    """Only a planned failure or a removed node may cost one."""
    costly = (run for run in records.runs if run.outcome in (Outcome.FAILED, Outcome.LOST))
    causes = Counter(job for job, *_ in {(run.job, run.attempt, run.node, run.outcome) for run in costly})
    for job in records.jobs:
        if job["retries"] > causes[job["name"]]:
            yield f"{job['name']} was charged {job['retries']} retries for {causes[job['name']]} failures"


def _steps_run_in_order(records):
    runs = _grouped(_started(records), lambda run: run.job)
    for step, dependencies in records.steps.items():
        for dependency in dependencies if runs[step] else ():
            ended = max(map(_end, runs[dependency]), default=math.inf)
            if min(run.started for run in runs[step]) < ended:
                yield f"{step} started before {dependency} had ended"


def _kept_nodes_run_nothing_else(records):
    runs = _grouped(_started(records), lambda run: run.node)
    for window in records.windows:
        for run in runs[window.node]:
            if run.queue != window.queue and run.started < window.end and _end(run) > window.start:
                yield f"pod {run.index} of {run.job} ran on {run.node} during {window.name}"


def _nothing_is_left_behind(records):
    return (f"left behind: {each}" for each in records.leftovers)


_CHECKS = (
    _accepted_work_is_there_once_and_completes,
    _completed_jobs_did_their_work,
    _no_attempt_runs_twice,
    _no_gang_stays_partial,
    _nothing_is_overfilled,
    _no_retry_is_charged_for_our_faults,
    _steps_run_in_order,
    _kept_nodes_run_nothing_else,
    _nothing_is_left_behind,
)


def _started(records):
    return [run for run in records.runs if run.started is not None]


def _end(run):
    return math.inf if run.ended is None else run.ended


def _timeline(runs):
    starts = [(run.started, 1, run) for run in runs]
    ends = [(run.ended, -1, run) for run in runs if run.ended is not None]
    return sorted(starts + ends, key=lambda event: event[:2])


def _grouped(things, key):
    groups = defaultdict(list)
    for each in things:
        groups[key(each)].append(each)
    return groups
