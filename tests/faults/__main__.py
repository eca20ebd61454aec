"""The long fault run: tests/bin/with-cluster python -m tests.faults"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

from tests.faults.faults import KINDS
from tests.faults.invariants import breaches, longest_partial_spells
from tests.faults.rig import rig
from tests.faults.runner import Runner

_DEFAULT_LEASE = 10
_FAILOVER_MARGIN = 5  # seconds beyond the lease


def main():
    options, began = _read_options(), time.monotonic()
    logs = Path(tempfile.mkdtemp(prefix="batchyard-fault-logs-"))
    print(f"Seed {options.seed}. The processes' logs will be in {logs}.", flush=True)
    with rig(options.nodes, options.lease, logs) as installation:
        runner = Runner(installation, options.seed, options.faults, options.jobs, partial(print, flush=True))
        records = runner.run()
        crashes, found = installation.processes.crashes(), breaches(records)
        _print_histories(installation.client, records.jobs, found)
    _print_figures(runner, records)
    print(
        f"Windows: {len(records.windows)}. Times the budget was spent: {installation.planning.budgets_spent}."
    )
    print(f"Processes that ended with an error of their own: {crashes}")
    limit = options.lease + _FAILOVER_MARGIN
    found += [
        f"a failover took {seconds:.1f} s, and the limit is {limit} s: {name}"
        for name, seconds in runner.failovers
        if seconds > limit
    ]
    print("", *found, sep="\n")
    result = f"FAILED: {len(found)} breaches" if found else "PASSED: no invariant was broken"
    extent = (
        f"{runner.struck.total()} faults over {len(records.jobs)} jobs in {time.monotonic() - began:.0f} s"
    )
    print(f"{result}, with {extent}.")
    return bool(found)


def _read_options():
    parser = argparse.ArgumentParser(
        "python -m tests.faults", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=1, help="of the faults and the jobs")
    parser.add_argument("--faults", type=_at_least(1), default=200, help="how many")
    parser.add_argument("--jobs", type=_at_least(1), default=2000, help="at least so many")
    parser.add_argument("--nodes", type=_at_least(2), default=16, help="of 8 GPUs each")
    parser.add_argument("--lease", type=_at_least(1), default=_DEFAULT_LEASE, help="in seconds")
    options = parser.parse_args()
    if missing := [name for name in ("etcd", "kube-apiserver", "redis-server") if not shutil.which(name)]:
        parser.error(f"{', '.join(missing)} must be on the PATH; tests/bin/with-cluster brings Kubernetes")
    return options


def _at_least(least):
    def number(text):
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return number


def _print_histories(client, jobs, found):
    """Of the jobs that the breaches name, since the database goes with the run."""
    words = {word for breach in found if not breach.startswith("left") for word in breach.split()}
    for job in [each for each in jobs if each["name"] in words][:10]:
        for event in client.every(f"jobs/{job['id']}/events"):
            print(job["name"], *event.values())


def _print_figures(runner, records):
    print(f"\n{'Fault':48}Times  Failovers, in seconds")
    for kind in KINDS:
        times = " ".join(f"{seconds:.1f}" for name, seconds in runner.failovers if name == kind.name)
        print(f"{kind.name:48}{runner.struck[kind.name]:5}  {times}".rstrip())
    if times := [seconds for name, seconds in runner.failovers if not name.startswith("terminate")]:
        median = statistics.median(times)
        print(f"\nFailover after a kill or a pause: median {median:.1f} s, at most {max(times):.1f} s")
    outcomes = Counter(run.outcome or "Running" for run in records.runs).most_common()
    print(f"Pods: {len(records.runs)} ({', '.join(f'{number} {name}' for name, number in outcomes)})")
    evictions, retries = (sum(job[key] for job in records.jobs) for key in ("evictions", "retries"))
    print(f"Flows: {len(records.flows)}. Evictions: {evictions}. Retries: {retries}.")
    spell = max(longest_partial_spells(records).values(), default=0)
    print(f"The longest that a gang was partial: {spell:.1f} s")


if __name__ == "__main__":
    sys.exit(main())
