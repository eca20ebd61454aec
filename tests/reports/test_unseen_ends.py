"""A pod whose end nobody saw is charged only for as long as it was known to run."""

from datetime import datetime, timedelta

import pytest
from django.conf import settings
from django.utils import timezone

from batchyard.leadership.models import Installation, Lease
from batchyard.reports.metering import roll_up
from batchyard.reports.models import DAY, Bucket
from tests.support.kube import path_of
from tests.support.manifests import GPU, job, node
from tests.support.waiting import eventually

GAP = timedelta(hours=10)


def skip_ahead(monkeypatch):
    now = timezone.now
    monkeypatch.setattr(timezone, "now", lambda: now() + GAP)


def check_gap_is_free(api, job_id, running_at, stopped_at):
    ended = eventually(lambda: api.pods(job_id)[0]["finishedAt"])
    last_renewal = running_at - timedelta(seconds=settings.LEASE_SECONDS)
    assert last_renewal <= datetime.fromisoformat(ended) <= stopped_at
    roll_up()
    assert sum(each.gpu for each in Bucket.objects.filter(grain=DAY)) < 3_600_000


@pytest.mark.parametrize("is_killed", [False, True])
def test_local_pods_are_not_charged_while_batchyard_is_down(api, control, monkeypatch, is_killed):
    control.on_local_nodes(node("n1", gpu=4))
    api.reaches(job_id := api.submit(job(script="sleep 99", gpu=4)), "Running")
    roll_up()
    running_at = timezone.now()
    with monkeypatch.context() as patch:
        if is_killed:  # then it writes nothing on its way out
            patch.setattr("batchyard.leadership.lease.release", lambda epoch: None)
        control.stop()
    stopped_at = timezone.now()
    Lease.objects.update(expires_at=None)  # as it is by the end of the gap
    skip_ahead(monkeypatch)
    control.on_local_nodes(node("n1"))  # a second attempt would start by the real clock, ten hours "ago"
    check_gap_is_free(api, job_id, running_at, stopped_at)


def test_a_queues_past_usage_leaves_out_the_time_that_batchyard_was_down(api, control):
    control.configure(usageHalfLife="24h")
    control.on_local_nodes(node("n1", gpu=4)).idle(2)
    control.stop()
    then = (timezone.now() - GAP).timestamp()
    stored = Installation.objects.get().usage
    rates = {name: {GPU: 4} for name in (*stored["rates"], "default")}
    Installation.objects.update(usage=stored | {"at": then, "rates": rates, "next_step_at": 0})
    Lease.objects.update(watched_at=timezone.now() - GAP)
    control.start().idle(2)
    assert Installation.objects.get().usage["totals"]["default"].get(GPU, 0) < 3_600_000


@pytest.mark.apiserver
def test_a_pod_that_vanished_while_no_scheduler_ran_ended_when_it_was_last_seen(
    api, kube, control, monkeypatch
):
    kube.add_nodes(node("n1", gpu=4))
    control.on_cluster(kube.config)
    [pod] = kube.await_pods(job_id := api.submit(job(gpu=4)), 1)
    kube.run(pod)
    api.reaches(job_id, "Running")
    running_at = timezone.now()
    control.stop()
    stopped_at = timezone.now()
    kube.call("PATCH", path_of(pod), {"metadata": {"finalizers": None}})
    kube.confirm_deletion(pod)
    skip_ahead(monkeypatch)
    control.start()
    check_gap_is_free(api, job_id, running_at, stopped_at)
