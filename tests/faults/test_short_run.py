"""The fault suite as CI runs it, and outages that outlast every timeout."""

import math
import time
from contextlib import contextmanager

import pytest

from tests.faults import rig as rigs
from tests.faults.faults import KINDS
from tests.faults.invariants import breaches
from tests.faults.load import gang
from tests.faults.patience import wait_until
from tests.faults.runner import Runner

pytestmark = [pytest.mark.postgres, pytest.mark.apiserver, pytest.mark.xdist_group("the one rig")]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    logs = tmp_path_factory.mktemp("fault-logs")
    print(f"The processes' logs will be in {logs}.")
    with rigs.rig(nodes=4, lease=2, logs=logs) as rig:
        yield rig


@contextmanager
def ten_jobs_that_must_not_notice(rig):
    """Half of them have used a retry."""

    def state(name):
        job, pods = (rig.client.call("GET", f"jobs/{rig.load.jobs[name]}/{part}") for part in ("", "pods/"))
        rows = [(pod["name"], pod["phase"], pod["fate"], pod["dismissal"]) for pod in pods["results"]]
        running = {run.uid for run in rig.kubelet.runs_of(name) if not run.outcome}
        return {"phase": job["phase"], "retries": job["retries"], "rows": rows, "running": running}

    retries = {
        rig.load.submit(gang(seconds=math.inf, first_attempt=quirk, startTimeoutSeconds=1)): int(bool(quirk))
        for quirk in [None, "fails"] * 5
    }
    for name, used in retries.items():
        wanted = {"phase": "Running", "retries": used}.items()
        wait_until(f"{name} runs", lambda name=name, wanted=wanted: state(name).items() >= wanted)
    before = {name: state(name) for name in retries}
    assert [len(each["running"]) for each in before.values()] == [2] * 10

    yield

    newcomer = rig.load.submit(gang())
    wait_until("a new job completes", lambda: state(newcomer)["phase"] == "Completed")
    assert {name: state(name) for name in retries} == before
    for name in retries:
        rig.kubelet.finish(name)
    assert breaches(rig.settle()) == []


def test_running_jobs_outlast_an_hour_without_the_database(rig):
    with ten_jobs_that_must_not_notice(rig):
        rig.postgres.stop()
        rig.postgres.start(aside=True)
        rig.postgres.age("1 hour")
        time.sleep(rig.timeout_seconds + 1)  # for the timers that are in memory
        rig.postgres.stop(crash=False)
        rig.postgres.start()


def test_running_jobs_outlast_an_hour_without_the_api_server(rig):
    with ten_jobs_that_must_not_notice(rig):
        rig.control_plane.stop()
        wait_until(
            "it is noticed", lambda: "cannot be watched" in rig.client.call("GET", "status/")["problem"]
        )
        rig.postgres.age("1 hour")
        time.sleep(rig.timeout_seconds)
        rig.control_plane.start()


def test_every_kind_of_fault_breaks_no_invariant(rig):
    runner = Runner(rig, seed=1, faults=len(KINDS), jobs=100)
    records = runner.run()
    assert breaches(records) == []
    assert runner.struck.keys() == {kind.name for kind in KINDS}
    assert records.flows
    assert any(job["evictions"] for job in records.jobs)
