"""Room that the real kube-scheduler has nominated."""

import pytest

from tests.support.kube import PODS
from tests.support.kube_scheduler import kube_scheduler
from tests.support.manifests import container, job, node
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver


def test_a_pod_that_is_preempted_for_a_critical_one_is_not_put_back(kube, control, api):
    def agent():
        return kube.call("GET", f"{PODS}/agent")

    kube.add_nodes(node("n1", cpu=4))
    control.on_cluster(kube.config)
    kube.run(*(victims := kube.await_pods(job_id := api.submit(job(cpu=4)), 1)))
    api.reaches(job_id, "Running")
    with kube_scheduler():
        spec = {"priorityClassName": "system-node-critical", "containers": [container(cpu=1)]}
        kube.call("POST", PODS, {"metadata": {"name": "agent"}, "spec": spec})
        eventually(lambda: agent()["status"].get("nominatedNodeName") and not kube.live_pods(job_id))
    # With kube-scheduler stopped, it cannot win the race for the room.
    kube.confirm_deletion(*victims)
    assert "(4 asked, at most 3 free)" in api.waits(job_id, "NoNodeFits")
    assert kube.pods(job_id) == []

    kube.await_pods(api.submit(job("small", cpu=3)), 1)
    api.waits(last := api.submit(job("last", cpu=1)), "NoNodeFits")
    kube.set_status(agent(), nominatedNodeName=None)
    kube.await_pods(last, 1)
    assert api.job(job_id)["retries"] == 0
