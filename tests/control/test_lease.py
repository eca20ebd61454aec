import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest
from django.db import Error as DatabaseError
from django.db import OperationalError, connections

from batchyard.controller.binder import operations
from batchyard.controller.leader import Leader
from batchyard.controller.reconciler import jobs
from batchyard.controller.service import SchedulerService
from batchyard.core.environment import SettingError
from batchyard.jobs import lifecycle, store
from batchyard.jobs.models import Job
from batchyard.jobs.state import AT_ONCE
from batchyard.leadership import lease
from batchyard.leadership.lease import LeaseRenewer
from batchyard.leadership.models import Lease
from batchyard.queues.models import Queue
from tests.support.manifests import job, node
from tests.support.waiting import eventually


def expire():
    Lease.objects.update(expires_at=datetime(2000, 1, 1, tzinfo=UTC))


@pytest.mark.django_db
def test_the_lease_has_one_holder_until_it_runs_out_or_is_released():
    first = lease.acquire("a")
    assert lease.acquire("b") is None
    expire()
    second = lease.acquire("b")
    assert second > first
    assert (lease.renew(first, ""), lease.renew(second, "")) == (False, True)
    lease.release(first)
    assert lease.acquire("a") is None
    lease.release(second)
    assert lease.acquire("a")


@pytest.mark.django_db
def test_a_deposed_leader_commits_nothing():
    epoch = lease.acquire("a")
    with pytest.raises(lease.Deposed), lease.fenced(epoch):
        Queue.objects.all().delete()
        expire()
        lease.acquire("b")
    assert Queue.objects.exists()


@pytest.mark.postgres
@pytest.mark.django_db(transaction=True)
def test_of_racing_standbys_one_gets_the_lease():
    together = threading.Barrier(8)

    def race(holder):
        with closing(connections["default"]):
            together.wait()
            return lease.acquire(holder)

    with ThreadPoolExecutor(8) as pool:
        assert len(list(filter(None, pool.map(race, "abcdefgh")))) == 1


def test_a_standby_decides_nothing_until_the_leader_stops(control, api):
    control.on_local_nodes(node("n1"))
    eventually(lambda: api.get("status/")["scheduling"])
    standby = SchedulerService(threading.Event())
    standby.start()
    try:
        api.reaches(api.submit(job("a")), "Completed")
        assert Lease.objects.get().holder == control.service.holder
        control.stop()
        api.reaches(api.submit(job("b")), "Completed")
        assert Lease.objects.get().holder == standby.holder
    finally:
        standby.stop()
    assert api.get("status/")["problem"] == "no scheduler is running"


def test_a_deposed_leader_stops_its_local_processes(control, api):
    control.settings.LEASE_SECONDS = 1
    control.on_local_nodes(node("n1"))
    job_id = api.submit(job(script="trap 'echo told; exit' TERM; echo up; sleep 999 & wait"))
    api.prints(job_id, "up")
    Lease.objects.update(holder="another", epoch=99, expires_at=datetime(2999, 1, 1, tzinfo=UTC))
    api.prints(job_id, "told")


def test_a_placement_whose_transaction_fails_is_made_again_and_runs_once(control, api, monkeypatch):
    save, failures = store.save, [OperationalError("the connection was lost")]

    def failing_save(changes):
        save(changes := list(changes))
        if failures and any(new.placements for _, new in changes):
            raise failures.pop()

    monkeypatch.setattr(store, "save", failing_save)
    control.on_local_nodes(node("n1", gpu=1))
    job_id = api.submit(job(script="echo ran", gpu=1))
    api.reaches(job_id, "Completed")
    assert (failures, api.logs(job_id), len(api.pods(job_id))) == ([], "ran\n", 1)


def raising(job, *others):
    return 1 / 0


def unstorable(job, now, step=lifecycle.step):
    job = step(job, now)
    job.message = None
    return job


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (lifecycle, "step", raising),
        (lifecycle, "step", unstorable),
        (lifecycle, "place", raising),
        (jobs, "for_scheduler", raising),
        (operations, "effects_for", raising),
    ],
)
def test_a_job_that_raises_is_requeued_and_the_rest_go_on(control, api, monkeypatch, owner, name, fault):
    bad, *good = api.apply(job("bad"), job("good"), job("fine"))
    sound, is_broken = getattr(owner, name), True

    def faulty(job, *others):
        return (fault if is_broken and job.name == "bad" else sound)(job, *others)

    monkeypatch.setattr(owner, name, faulty)
    control.on_local_nodes(node("n1"))
    for each in good:
        api.reaches(each, "Completed")
    assert "Error" in api.waits(bad, "InternalError")
    assert "SetAside" in [each["type"] for each in api.get(f"jobs/{bad}/events/")["results"]]

    is_broken = False
    eventually(lambda: Job.objects.filter(id=bad).update(due_at=AT_ONCE) and api.job(bad)["startedAt"])
    api.reaches(bad, "Completed")
    assert (api.job(bad)["retries"], len(api.pods(bad))) == (0, 1)


@pytest.mark.postgres
@pytest.mark.django_db(transaction=True)
def test_a_leader_frozen_with_the_lease_locked_is_cut_off_and_commits_nothing():
    epoch, frozen, woken = lease.acquire("a"), threading.Event(), threading.Event()
    expire()

    def freeze():
        with closing(connections["default"]), pytest.raises(DatabaseError), lease.fenced(epoch):
            Queue.objects.all().delete()
            Lease.objects.select_for_update().get()
            frozen.set()
            woken.wait(60)

    with ThreadPoolExecutor(1) as pool:
        old = pool.submit(freeze)
        assert frozen.wait(60)
        assert lease.acquire("b") == epoch + 1
        woken.set()
        old.result()
    assert Queue.objects.exists()


def test_a_leader_that_is_not_sure_of_its_lease_creates_no_pod(control, api, monkeypatch):
    is_sure = False
    monkeypatch.setattr(LeaseRenewer, "is_sure", lambda self: is_sure)
    control.on_local_nodes(node("n1"))
    job_id = api.submit(job())
    eventually(lambda: api.pods(job_id))
    control.idle()
    assert [pod["phase"] for pod in api.pods(job_id)] == ["Binding"]
    is_sure = True
    api.reaches(job_id, "Completed")


def test_a_leader_whose_loop_hangs_lets_the_lease_run_out(control, api, monkeypatch):
    control.settings.LEASE_SECONDS, freed = 1, threading.Event()
    control.on_local_nodes(node("n1"))
    eventually(lambda: api.get("status/")["scheduling"])
    assert control.service.is_alive()
    monkeypatch.setattr(lease, "_HUNG_SECONDS", 0.5)
    monkeypatch.setattr(Leader, "tick", lambda self: freed.wait(60))
    try:
        eventually(lambda: Lease.objects.get().holder and not lease.live().exists())
        assert not control.service.is_alive()
    finally:
        freed.set()


def test_unfinished_jobs_do_not_move_to_another_back_end(control, api):
    control.on_local_nodes(node("n1"))
    api.submit(job(gpu=1))
    control.stop()
    with pytest.raises(SettingError, match="cannot switch to kubernetes"):
        control.on_cluster("unread")
