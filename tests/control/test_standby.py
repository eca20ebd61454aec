"""A standby keeps its cache warm, and takes over without listing or loading anything again."""

import threading
from datetime import UTC, datetime

import pytest

from batchyard.controller import standby as warm
from batchyard.controller.informer.informer import Informer
from batchyard.controller.reconciler.jobs import Reconciler
from batchyard.controller.service import SchedulerService
from batchyard.leadership import lease
from batchyard.leadership.models import Lease
from tests.support.manifests import job, node
from tests.support.waiting import eventually


@pytest.fixture
def standby(kube, control, api):
    kube.add_nodes(node("n1", gpu=2))
    control.on_cluster(kube.config)
    eventually(lambda: api.get("status/")["scheduling"])
    service = SchedulerService(threading.Event())
    service.start()
    eventually(lambda: service._standby and service._standby._revisions is not None)
    yield service
    service.stop()


@pytest.mark.apiserver
def test_it_takes_over_warm_and_sees_what_happened_in_between(kube, control, api, standby, monkeypatch):
    first, second, third = (api.submit(job(name, gpu=1)) for name in ("first", "second", "third"))
    for each in (first, second):
        kube.run(*eventually(lambda each=each: kube.pods(each)))
        api.reaches(each, "Running")
    api.waits(third, "NoNodeFits")
    eventually(lambda: len(standby._standby.scheduler.cache.state.jobs) == 3)
    monkeypatch.setattr(Reconciler, "load_backlog", lambda self: pytest.fail("it began cold"))
    control.stop()
    kube.finish(*kube.pods(first))
    api.reaches(first, "Completed")
    eventually(lambda: kube.pods(third))
    assert (Lease.objects.get().holder, len(api.pods(second))) == (standby.holder, 1)
    api.cancel(second)


@pytest.mark.apiserver
def test_a_standby_whose_watch_lags_takes_no_pod_for_lost(kube, control, api, standby, monkeypatch):
    behind, sync = standby._standby.informer, Informer.sync
    monkeypatch.setattr(Informer, "sync", lambda self: self is behind or sync(self))
    monkeypatch.setattr(warm, "_SECONDS_TO_AGREE", 0.3)
    key = api.submit(job("running", gpu=1))
    kube.run(*eventually(lambda: kube.pods(key)))
    api.reaches(key, "Running")
    control.stop()
    later = api.submit(job("later", gpu=1))
    eventually(lambda: kube.pods(later))
    assert ([pod["phase"] for pod in api.pods(key)], api.job(key)["phase"]) == (["Running"], "Running")


@pytest.mark.apiserver
def test_a_job_that_no_leader_has_seen_is_found_at_the_takeover(kube, control, api, standby, monkeypatch):
    control.idle()
    monkeypatch.setattr(lease, "acquire", lambda holder: None)
    control.stop()
    eventually(lambda: standby._standby._commits == lease.commits())
    key = api.submit(job("unseen", gpu=1))
    monkeypatch.undo()
    eventually(lambda: kube.pods(key))


@pytest.mark.apiserver
def test_a_relist_at_the_takeover_is_waited_for(kube, control, api, standby, monkeypatch):
    monkeypatch.setattr(Reconciler, "load_backlog", lambda self: pytest.fail("it began cold"))
    warm_one = standby._standby
    warm_one._seconds_to_load = 60
    warm_one.informer.watch_lost("priorityclasses", "the watch broke")
    control.stop()
    eventually(lambda: Lease.objects.get().holder == standby.holder)
    warm_one.informer.synced("priorityclasses")
    key = api.submit(job("later", gpu=1))
    eventually(lambda: kube.pods(key))


@pytest.mark.postgres
@pytest.mark.django_db(transaction=True)
def test_a_lease_is_taken_early_only_from_a_holder_that_is_gone_and_sure_no_more():
    epoch, past = lease.acquire("a"), datetime(2000, 1, 1, tzinfo=UTC)
    for change in ({"backend_pid": 0}, {"sure_until": past}):
        lease.renew(epoch, "")
        Lease.objects.update(**change)
        assert lease.acquire("b") is None
    Lease.objects.update(backend_pid=0)
    assert (lease.acquire("b"), lease.acquire("c")) == (epoch + 1, None)
