"""Errors are classed by their Status and never by their text, and no clean-up is given up."""

import pytest
from aiohttp import web

from batchyard.cluster import connect
from batchyard.cluster.interface import ClusterError, PodRef
from batchyard.cluster.kubernetes.backend import KubernetesCluster
from batchyard.controller.binder import binder
from batchyard.core.io_loop import IoLoop
from tests.support.kube import COMPANIONS, PODS
from tests.support.manifests import container, job, node, priority_class
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

ADMISSION = "/apis/admissionregistration.k8s.io/v1"


@pytest.fixture
def cluster(kube, proxy, control):
    kube.add_nodes(node("n1", gpu=1))
    control.on_cluster(proxy.config)


def status(code, message, **more):
    return web.json_response({"kind": "Status", "code": code, "message": message} | more, status=code)


def test_a_conflict_is_tried_again_whatever_the_pod_is_called(kube, proxy, cluster, api):
    refused = set()

    async def conflict_once(request, body, forward):
        call = request.method, request.path
        if "/pods/fluid-" not in request.path or request.method == "GET" or call in refused:
            return None
        refused.add(call)
        message = 'Operation cannot be fulfilled on pods "fluid-0": the object has been modified'
        return status(409, message, reason="Conflict")

    proxy.rule = conflict_once
    api.apply(priority_class("high", 50))
    kube.run(*kube.await_pods(victim := api.submit(job("fluid", gpu=1)), 1))
    api.reaches(victim, "Running")
    api.submit(job("urgent", gpu=1, spec={"priorityClassName": "high"}))
    kube.await_pods(victim, 0)
    kube.await_pods(cancelled := api.submit(job("fluid-too")), 1)
    api.cancel(cancelled)
    kube.await_pods(cancelled, 0)
    kube.confirm_deletion(*kube.pods(victim), *kube.pods(cancelled))
    eventually(lambda: not kube.pods(victim) and not kube.pods(cancelled))
    assert {method for method, _ in refused} == {"POST", "DELETE", "PATCH"}


def test_an_unexpected_error_in_a_clean_up_is_tried_again(kube, cluster, api, monkeypatch):
    failed = set()

    def failing_once(name):
        call = getattr(KubernetesCluster, name)

        async def fail(*arguments, **options):
            if name not in failed:
                failed.add(name)
                raise RuntimeError("unexpected")
            return await call(*arguments, **options)

        return fail

    names = {"delete_pod", "release_pod", "delete_object", "write_object"}
    for name in names:
        monkeypatch.setattr(KubernetesCluster, name, failing_once(name))
    monkeypatch.setattr(binder, "_FIRST_RETRY_SECONDS", 0.01, raising=False)
    pods = kube.await_pods(job_id := api.submit(job(spec={"plugins": {"svc": []}})), 1)
    api.cancel(job_id)
    kube.await_pods(job_id, 0)
    kube.confirm_deletion(*pods)
    eventually(lambda: not kube.pods() and not kube.ours(COMPANIONS["services"]))
    assert failed == names


def test_only_a_template_that_is_itself_invalid_fails_its_job(kube, proxy, cluster, api):
    async def webhook(request, body, forward):
        if "dryRun" in request.query and body["metadata"]["name"].startswith("hooked"):
            return status(400, 'admission webhook "a.example.com" says: not now', status="Failure")
        return None

    proxy.rule = webhook
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "!object.metadata.name.startsWith('barred')"}],
    }
    binding = {"policyName": "bar", "validationActions": ["Deny"]}
    kube.create(f"{ADMISSION}/validatingadmissionpolicies", {"metadata": {"name": "bar"}, "spec": policy})
    kube.create(
        f"{ADMISSION}/validatingadmissionpolicybindings", {"metadata": {"name": "bar"}, "spec": binding}
    )
    probe = {"metadata": {"name": "barred"}, "spec": {"containers": [container()]}}
    eventually(lambda: kube.call("POST", f"{PODS}?dryRun=All", probe, allow=[422])["kind"] == "Status")

    invalid, barred, hooked = api.apply(
        job("invalid", pod={"dnsPolicy": "is denied here"}), job("barred", "a"), job("hooked", "b")
    )
    assert "Unsupported value" in api.reaches(invalid, "Failed")["message"]
    assert "ValidatingAdmissionPolicy" in api.waits(barred, "ClusterRefused")
    assert "not now" in api.waits(hooked, "ClusterRefused")


def test_a_call_for_a_pod_whose_name_another_has_taken_is_given_up(kube, settings):
    settings.CLUSTER, settings.KUBECONFIG = "kubernetes", str(kube.config)
    kube.run(kube.create(PODS, {"metadata": {"name": "new"}, "spec": {"containers": [container()]}}))
    cluster, loop = connect(), IoLoop()
    try:
        for call in (cluster.delete_pod, cluster.evict_pod, cluster.release_pod):
            with pytest.raises(ClusterError) as raised:
                loop.submit(binder.on_same_pod(cluster, call, PodRef("default", "new"), "old")).result()
            assert raised.value.status == 404
    finally:
        loop.submit(cluster.close()).result()
        loop.close()
    assert len(kube.live_pods()) == 1
