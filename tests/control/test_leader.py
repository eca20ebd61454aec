"""The leader and its informer, stepped by the test on a clock of its own."""

import json
import threading
from contextlib import closing
from datetime import timedelta

import pytest

from batchyard.cluster import connect
from batchyard.controller.clock import Clock
from batchyard.controller.informer.informer import Informer
from batchyard.controller.leader import Leader
from batchyard.core.io_loop import IoLoop
from batchyard.jobs import lifecycle
from batchyard.leadership import lease
from batchyard_scheduler.scheduler import Scheduler
from tests.support.manifests import job, node
from tests.support.waiting import eventually


class SteppedClock(Clock):
    def __init__(self):
        self.start, self.seconds = super().now(), 0

    def now(self):
        return self.start + timedelta(seconds=self.seconds)

    def monotonic(self):
        return self.seconds


@pytest.fixture
def scheduler():
    return Scheduler()


@pytest.fixture
def informer(scheduler, settings, tmp_path):
    (nodes := tmp_path / "nodes.json").write_text(json.dumps([node("n1")]))
    settings.STATE, settings.NODES_FILE = tmp_path, str(nodes)
    cluster = connect()
    with closing(IoLoop()) as loop:
        with closing(Informer(cluster, loop, "test", scheduler.cache, threading.Event())) as informer:
            eventually(lambda: informer.sync() or not informer.cache.problem)
            yield informer
        loop.submit(cluster.close()).result()


def test_a_relist_drops_what_it_does_not_confirm_without_a_lease_or_a_database(informer, scheduler):
    def relist(kind, *items):
        informer.watch_lost(kind, "the watch broke")
        informer.sync()
        assert informer.cache.problem == "the watch broke"
        for item in items:
            informer.see(kind, item)
        informer.synced(kind)
        informer.sync()
        assert not informer.cache.problem

    def claim(name):
        return {"metadata": {"namespace": "team", "name": name, "uid": name}, "spec": {}}

    relist("nodes", node("n2"))
    relist("persistentvolumeclaims", claim("kept"), claim("gone"))
    relist("persistentvolumeclaims", claim("kept"))
    state = scheduler.cache.state
    assert (list(state.nodes.columns), list(state.cluster_objects.claims)) == (["n2"], ["team/kept"])


def test_a_job_that_raises_is_requeued_for_30_seconds(control, api, informer, scheduler, monkeypatch):
    job_id, clock = api.submit(job()), SteppedClock()
    step, tries = lifecycle.step, []

    def failing_step(job, now):
        tries.append(clock.seconds)
        return step(job, now) if clock.seconds else 1 / 0

    monkeypatch.setattr(lifecycle, "step", failing_step)
    with closing(Leader(lease.Term(lease.acquire("test")), scheduler, informer, clock)) as leader:
        for clock.seconds in (0, 29, 30):
            leader.tick()
    assert sorted(set(tries)) == [0, 30]
    assert len(api.pods(job_id)) == 1
