"""Evictions through a real Eviction API. With no kubelet, a pod stops only when the test says so."""

import threading
from datetime import timedelta

import pytest
from django.db.models import F

from batchyard.jobs.models import Job
from batchyard.leadership.models import Installation
from tests.support.kube import NODES, is_create, path_of, refusal, until
from tests.support.manifests import job, node, priority_class
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
HIGH = {"priorityClassName": "high"}


@pytest.fixture
def lows(kube, proxy, control, api):
    """Two full nodes. The job on n1 is the newer, so it is the first choice of victim."""
    kube.add_nodes(node("n1", gpu=8), node("n2", gpu=8))
    control.configure(stuckPodAfter=0)
    control.on_cluster(proxy.config)
    api.apply(priority_class("high", 10))
    api.allow(allow=["nodeName"])
    ids = {}
    for name in ("n2", "n1"):
        ids[name] = api.submit(
            job(f"on-{name}", gpu=8, pod={"nodeName": name, "terminationGracePeriodSeconds": 3})
        )
        kube.run(*kube.await_pods(ids[name], 1))
        api.reaches(ids[name], "Running")
    return ids


def protect(kube, name):
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"batchyard.io/job": name}}}
    kube.create(BUDGETS, {"metadata": {"name": "keep"}, "spec": spec})
    status = {"observedGeneration": 1, "disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1}
    kube.call("PATCH", f"{BUDGETS}/keep/status", {"status": status})


def outcomes(api, job_id):
    return [each["outcome"] for each in api.get(f"jobs/{job_id}/why/")["evictions"]]


def test_freed_space_stays_with_its_claimant_across_a_restart(kube, control, api, lows):
    control.configure(stuckPodAfter=600)
    control.restart()
    high = api.submit(job("high", gpu=8, spec=HIGH))
    api.waits(high, "Nominated")
    kube.await_pods(lows["n1"], 0)
    control.stop()
    api.apply(priority_class("top", 99, preemptionPolicy="Never"))
    top = api.submit(job("top", gpu=8, spec={"priorityClassName": "top"}))
    kube.confirm_deletion(*kube.pods(lows["n1"]))
    control.start()
    assert kube.await_pods(high, 1)[0]["spec"]["nodeName"] == "n1"
    assert (kube.pods(top), api.job(lows["n1"])["evictions"], outcomes(api, lows["n2"])) == ([], 1, [])


def test_a_budget_that_is_seen_steers_the_choice_of_victim(kube, control, api, lows):
    protect(kube, "on-n1")
    control.idle()
    api.submit(job("high", gpu=8, spec=HIGH))
    kube.await_pods(lows["n2"], 0)
    assert outcomes(api, lows["n1"]) == []


def test_a_refusal_by_the_eviction_api_means_another_plan(kube, proxy, control, api, lows):
    async def hide_budgets(request, body, forward):
        return refusal(403) if "poddisruptionbudgets" in request.path else None

    proxy.rule = hide_budgets
    control.restart()
    protect(kube, "on-n1")
    high = api.submit(job("high", gpu=8, spec=HIGH))
    kube.await_pods(lows["n2"], 0)
    kube.confirm_deletion(*kube.pods(lows["n2"]))
    assert kube.await_pods(high, 1)[0]["spec"]["nodeName"] == "n2"
    assert (outcomes(api, lows["n1"]), len(kube.live_pods(lows["n1"]))) == (["Refused"], 1)
    assert api.job(lows["n1"]).items() >= {"phase": "Running", "evictions": 0}.items()


def test_a_creation_that_seems_to_fail_during_an_eviction_is_not_its_refusal(kube, proxy, control, api):
    may_answer, is_evicting, may_evict = (threading.Event() for _ in range(3))

    async def lose_the_answer(request, body, forward):
        if request.path.endswith("/eviction"):
            is_evicting.set()
            await until(may_evict)
        elif is_create(request) and not may_answer.is_set():
            await forward()
            await until(may_answer)
            return refusal(504)
        return None

    proxy.rule = lose_the_answer
    kube.add_nodes(node("n1", gpu=8))
    control.on_cluster(proxy.config)
    api.apply(priority_class("high", 10))
    low = api.submit(job("low", gpu=8, spec={"policies": [{"event": "PodEvicted", "action": "RestartJob"}]}))
    kube.run(*kube.await_pods(low, 1))
    api.reaches(low, "Running")
    api.waits(api.submit(job("high", gpu=8, spec=HIGH)), "Nominated")
    may_answer.set()
    eventually(is_evicting.is_set)
    control.idle()
    may_evict.set()
    eventually(lambda: api.pods(low)[0]["dismissal"])
    assert api.job(low).items() >= {"retries": 0, "evictions": 1}.items()
    assert "EvictionRefused" not in api.events(low)


def test_a_victim_that_never_exits_is_flagged_and_planned_around(kube, api, lows):
    high = api.submit(job("high", gpu=8, spec=HIGH))
    kube.await_pods(lows["n2"], 0)
    [stuck], [second] = api.pods(lows["n1"]), api.get(f"jobs/{lows['n2']}/why/")["evictions"]
    assert second["at"] >= stuck["stuckSince"]
    assert ("PodStuck" in api.events(lows["n1"]), kube.pods(high)) == (True, [])
    kube.confirm_deletion(*kube.pods(lows["n2"]))
    assert kube.await_pods(high, 1)[0]["spec"]["nodeName"] == "n2"


def test_a_gang_timeout_counts_on_through_a_restart(kube, control, api):
    def pass_minutes(minutes):
        control.stop()
        Job.objects.update(waiting_since=F("waiting_since") - timedelta(minutes=minutes))
        control.start()
        eventually(lambda: api.get("status/")["scheduling"])
        control.idle()

    kube.add_nodes(node("n1", gpu=1), node("n2", gpu=1))
    control.configure(staleGangAfter="10m")
    control.on_cluster(kube.config)
    job_id = api.submit(job(replicas=2, gpu=1))
    lost, _ = pods = kube.await_pods(job_id, 2)
    kube.run(*pods)
    api.reaches(job_id, "Running")
    kube.call("PATCH", f"{NODES}/{lost['spec']['nodeName']}", {"spec": {"unschedulable": True}})
    control.idle()
    kube.call("DELETE", path_of(lost), {"gracePeriodSeconds": 0})
    api.reaches(job_id, "Pending")
    pass_minutes(8)
    assert len(kube.live_pods(job_id)) == 1
    pass_minutes(2)
    kube.await_pods(job_id, 0)
    assert "StaleGang" in api.events(job_id)


def test_pods_on_another_cluster_are_not_taken_for_lost(control, api, lows):
    control.stop()
    Installation.objects.update(cluster_id="another")
    control.start()
    eventually(lambda: "pods (2) on another cluster" in api.get("status/")["problem"])
    Installation.objects.update(cluster_id="")
    eventually(lambda: api.get("status/")["scheduling"])
