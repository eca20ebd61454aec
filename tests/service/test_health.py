import threading
from types import SimpleNamespace

import pytest
from celery import signals

from batchyard.core.environment import SettingError
from batchyard.health import database, worker
from batchyard.health.server import Health, serve_probes


def test_a_hung_part_is_dead_unless_the_database_hangs_too(db, monkeypatch):
    health, thawed = Health(), threading.Event()
    health.fault = lambda: "it has hung"
    assert health.readiness() == "it has hung"
    monkeypatch.setattr(database, "migration_problem", lambda: thawed.wait() and "")
    assert health.liveness() == ""
    thawed.set()
    assert health.liveness() == "it has hung"


def test_a_task_that_never_ends_is_a_fault(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(worker, "time", clock)
    watch, faults = worker.TaskWatch(), []
    signals.task_prerun.send(None, task=SimpleNamespace(name="stuck"))
    for clock.now in (599, 601):
        faults.append(watch.fault())
    signals.task_postrun.send(None)
    assert [*faults, watch.fault()] == ["", "the task stuck has run for 601 s", ""]


@pytest.mark.parametrize("address", ["8471", "127.0.0.1:", "127.0.0.1:70000", "http://127.0.0.1:1"])
def test_a_bad_address_for_probes_is_named(address):
    with pytest.raises(SettingError, match="--health must be HOST:PORT"):
        serve_probes(address, Health())
