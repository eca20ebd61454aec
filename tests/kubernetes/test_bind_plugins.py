"""A Bind plugin that has someone else bind our pods, as an extender does."""

import asyncio
import threading

import pytest

from batchyard.controller.binder import binder
from batchyard.jobs.models import BindRequest, Job
from batchyard_scheduler.framework.plugin import Plugin, Plugins
from tests.support.kube import path_of, until
from tests.support.manifests import job, node
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver


class Delegate(Plugin):
    name = "delegate"

    def __init__(self, kube):
        self.kube, self.conduct = kube, "bind"

    async def bind(self, binding):
        pod = await binding.pending()
        assert (await binding.pending())["metadata"]["uid"] == pod["metadata"]["uid"]
        if self.conduct == "hang":
            await until(threading.Event())
        if self.conduct == "raise" and "worker-1" in pod["metadata"]["name"]:
            raise RuntimeError("the extender is down")
        if self.conduct == "bind":
            body = {"metadata": pod["metadata"], "target": {"name": binding.node}}
            await asyncio.to_thread(self.kube.call, "POST", f"{path_of(pod)}/binding", body)
        return self.conduct != "decline"


@pytest.fixture
def delegate(kube, control, monkeypatch):
    plugin = Delegate(kube)
    monkeypatch.setattr(binder, "Plugins", lambda plugins: Plugins([plugin, *plugins]))
    kube.add_nodes(node("n1", gpu=8))
    control.on_cluster(kube.config)
    return plugin


def await_bound(kube, job_id, count):
    return eventually(
        lambda: [pod for pod in kube.live_pods(job_id) if pod["spec"].get("nodeName") == "n1"],
        lambda pods: len(pods) == count,
    )


def test_a_pod_is_bound_by_the_plugin_or_after_its_leader_has_died(kube, control, api, delegate):
    kube.run(*await_bound(kube, first := api.submit(job("first", replicas=2)), 2))
    api.reaches(first, "Running")

    delegate.conduct = "hang"
    unbound = kube.await_pods(second := api.submit(job("second", replicas=2, gpu=4)), 2)
    control.idle()
    assert [pod["spec"].get("nodeName") for pod in unbound] == [None, None]
    assert ([pod["phase"] for pod in api.pods(second)], Job.objects.count()) == (["Binding"] * 2, 2)
    api.waits(api.submit(job("third", gpu=1)), "NoNodeFits")
    delegate.conduct = "decline"
    control.restart()
    bound = await_bound(kube, second, 2)
    assert [pod["metadata"]["uid"] for pod in bound] == [pod["metadata"]["uid"] for pod in unbound]
    eventually(lambda: not BindRequest.objects.exists())


@pytest.mark.parametrize(("conduct", "cause"), [("raise", "the extender is down"), ("lie", "was not bound")])
def test_a_gang_that_is_never_bound_is_taken_back_at_no_retry(kube, control, api, delegate, conduct, cause):
    delegate.conduct, control.settings.BIND_TIMEOUT_SECONDS = conduct, 0.5 if conduct == "lie" else 30
    job_id = api.submit(job(replicas=2))
    assert cause in api.waits(job_id, "ClusterRefused")
    eventually(lambda: all(pod["gone"] for pod in api.pods(job_id)[:2]))
    assert not [pod for pod in kube.pods() if pod["metadata"]["labels"]["batchyard.io/attempt"] == "1"]
    assert (api.job(job_id)["retries"], "TakenBack" in api.events(job_id)) == (0, True)
