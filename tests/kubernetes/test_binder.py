"""Creating pods on a real API server, through a proxy that fails on cue."""

import threading
import time

import pytest

from batchyard.jobs.models import BindRequest
from tests.support.kube import is_create, refusal, until
from tests.support.manifests import job, node
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver


@pytest.fixture(autouse=True)
def cluster(kube, proxy, control):
    kube.add_nodes(node("n1", gpu=8))
    control.on_cluster(proxy.config)


def attempts(api, job_id):
    return [pod["attempt"] for pod in api.pods(job_id)]


def test_a_started_pod_costs_one_write(kube, proxy, control, api):
    writes = []

    async def count(request, body, forward):
        if request.method != "GET":
            writes.append("create" if is_create(request) else "dry run")

    proxy.rule = count
    for name in "ab":
        kube.run(*kube.await_pods(job_id := api.submit(job(name, replicas=4)), 4))
        api.reaches(job_id, "Running")
    assert (writes, BindRequest.objects.count()) == (["dry run"] + ["create"] * 8, 0)


def test_a_429_is_not_tried_again_before_its_retry_after(kube, proxy, api):
    tries = []

    async def throttle(request, body, forward):
        if is_create(request):
            tries.append(time.monotonic())
            return refusal(429, **{"Retry-After": "1"}) if len(tries) == 1 else None
        return None

    proxy.rule = throttle
    kube.await_pods(job_id := api.submit(job()), 1)
    assert tries[1] - tries[0] >= 1
    assert attempts(api, job_id) == [1]


def test_a_create_that_succeeds_but_seems_to_fail_makes_one_pod(kube, proxy, control, api):
    answers = []

    async def lose_the_first_answer(request, body, forward):
        if not is_create(request):
            return None
        answers.append(await forward())
        return refusal(504) if len(answers) == 1 else answers[-1]

    proxy.rule = lose_the_first_answer
    job_id = api.submit(job())
    eventually(lambda: [each.status for each in answers] == [201, 409])
    control.idle()
    assert (attempts(api, job_id), len(kube.live_pods())) == ([1], 1)


def test_a_gang_whose_third_pod_a_quota_refuses_is_taken_back_and_starts_later(kube, api):
    quotas = "/api/v1/namespaces/default/resourcequotas"
    kube.create(quotas, {"metadata": {"name": "two"}, "spec": {"hard": {"pods": "2"}}})
    kube.call("PATCH", f"{quotas}/two/status", {"status": {"hard": {"pods": "2"}, "used": {"pods": "0"}}})
    job_id = api.submit(job(replicas=3, gpu=2))
    assert "exceeded quota" in api.waits(job_id, "ClusterRefused")
    kube.await_pods(job_id, 0)
    kube.confirm_deletion(*kube.pods())
    kube.call("PATCH", f"{quotas}/two/status", {"status": {"used": {"pods": "0"}}})
    eventually(lambda: "ResourceQuota two allows 2 pods: 0 in use, 3 asked" in api.job(job_id)["reason"])
    assert len(api.pods(job_id)) == 3
    kube.call("DELETE", f"{quotas}/two")
    kube.run(*kube.await_pods(job_id, 3))
    assert api.reaches(job_id, "Running")["retries"] == 0
    assert "TakenBack" in api.events(job_id)


def test_a_placement_that_keeps_failing_is_forgotten_and_its_space_goes_to_another(kube, proxy, control, api):
    control.settings.BIND_TIMEOUT_SECONDS = 0.3

    async def fail_one_pod(request, body, forward):
        return (
            refusal(500, "etcd is full")
            if is_create(request) and "unlucky" in body["metadata"]["name"]
            else None
        )

    proxy.rule = fail_one_pod
    unlucky, other = api.apply(job("unlucky", gpu=8), job("other", gpu=8))
    kube.await_pods(other, 1)
    assert (
        api.pods(unlucky)[0].items() >= {"fate": "Refused", "message": "etcd is full", "gone": True}.items()
    )


def test_a_template_that_the_cluster_calls_invalid_fails_the_job_before_any_placement(kube, api):
    job_id = api.submit(job(pod={"dnsPolicy": "Sometimes"}))
    assert "spec.dnsPolicy: Unsupported value" in api.reaches(job_id, "Failed")["message"]
    assert (api.pods(job_id), kube.pods()) == ([], [])


def test_a_job_waits_for_its_namespace(kube, api):
    kube.allow_jobs_anywhere()
    api.allow(namespaces=["later"])
    job_id = api.submit(job(namespace="later"))
    assert 'namespaces "later" not found' in api.waits(job_id, "ClusterRefused")
    kube.call("POST", "/api/v1/namespaces", {"metadata": {"name": "later"}})
    kube.await_pods(job_id, 1)


def test_the_next_leader_carries_out_a_stored_placement(kube, proxy, control, api):
    async def hang(request, body, forward):
        if is_create(request):
            await until(threading.Event())

    proxy.rule = hang
    job_id = api.submit(job(replicas=2))
    eventually(lambda: BindRequest.objects.count() == 2)
    control.stop()
    proxy.rule = None
    control.start()
    kube.await_pods(job_id, 2)
    assert attempts(api, job_id) == [1, 1]


def test_a_job_cancelled_while_its_pod_is_being_created_leaves_none_running(kube, proxy, control, api):
    arrived, may_go_on = threading.Event(), threading.Event()

    async def hold(request, body, forward):
        if is_create(request):
            arrived.set()
            await until(may_go_on)

    proxy.rule = hold
    job_id = api.submit(job())
    assert arrived.wait(30)
    api.cancel(job_id)
    control.idle()
    may_go_on.set()
    kube.confirm_deletion(*eventually(kube.pods, lambda pods: pods and not kube.live_pods()))
    api.reaches(job_id, "Terminated")
    assert kube.pods() == []
