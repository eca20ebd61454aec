"""Pods that a real webhook gates. The tests lift the gates as Kueue does, with a node selector."""

from datetime import timedelta

import pytest

from batchyard.jobs.lifecycle import gates
from batchyard.jobs.models import Job
from tests.support.kube import path_of
from tests.support.manifests import job, node, priority_class
from tests.support.waiting import eventually
from tests.support.webhook import mutating_webhook

pytestmark = pytest.mark.apiserver
GATE = "kueue.x-k8s.io/admission"


@pytest.fixture(autouse=True)
def cluster(kube, control, tmp_path, monkeypatch):
    monkeypatch.setattr(gates, "ROOM_KEPT", timedelta(hours=1))

    def patch_for(pod):
        name = pod["metadata"]["name"]
        gate = {"op": "add", "path": "/spec/schedulingGates", "value": [{"name": GATE}]}
        return [gate] if name.startswith(("gated", "partly-worker-1")) else []

    kube.add_nodes(*(node(name, gpu=4, labels={"flavor": name}) for name in "abc"))
    with mutating_webhook(kube, tmp_path, patch_for):
        control.on_cluster(kube.config)
        yield


def lift(kube, pod, flavor=None):
    selector = {"nodeSelector": {"flavor": flavor}} if flavor else {}
    kube.call("PATCH", path_of(pod), {"spec": {"schedulingGates": None} | selector})


def nodes(kube, job_id):
    return {pod["metadata"]["uid"]: pod["spec"].get("nodeName") for pod in kube.live_pods(job_id)}


def test_a_gang_is_bound_whole_where_its_gates_owner_says(kube, control, api, monkeypatch):
    first, second = kube.await_pods(gang := api.submit(job("gated", replicas=2, gpu=4)), 2)
    eventually(
        lambda: api.waits(gang, "SchedulingGated").endswith(f"worker-0, worker-1 to be lifted: {GATE}")
    )
    # With the gang's template, this job would share its dry run, and be created without a node too.
    api.waits(other := api.submit(job("other", "sleep 1", replicas=3, gpu=4)), "GangDoesNotFit")

    lift(kube, first, "c")
    eventually(lambda: "of pod worker-1 to" in api.waits(gang, "SchedulingGated"))
    monkeypatch.setattr(gates, "ROOM_KEPT", timedelta(0))
    control.restart()
    others = kube.await_pods(other, 3)  # gates that stay hold no room
    assert sorted(pod["spec"]["nodeName"] for pod in others) == ["a", "b", "c"]
    assert list(nodes(kube, gang).values()) == [None, None]

    lift(kube, second, "a")
    api.waits(gang, "NoNodeFits")
    kube.finish(*others)
    wanted = {first["metadata"]["uid"]: "c", second["metadata"]["uid"]: "a"}
    eventually(lambda: nodes(kube, gang) == wanted)
    kube.finish(first, second)
    assert api.reaches(gang, "Completed")["retries"] == 0
    assert [(pod["node"], pod["attempt"]) for pod in api.pods(gang)] == [("c", 1), ("a", 1)]


def test_room_that_was_made_for_a_gated_gang_is_its_own_when_the_gates_lift(kube, api):
    api.apply(priority_class("high", 100))
    kube.run(*(victims := kube.await_pods(low := api.submit(job("low", replicas=3, gpu=4)), 3)))
    api.reaches(low, "Running")
    gang = api.submit(job("gated", replicas=2, gpu=2, spec={"priorityClassName": "high"}))
    kube.await_pods(low, 0)
    kube.confirm_deletion(*victims)
    pods = kube.await_pods(gang, 2)
    api.waits(gang, "SchedulingGated")
    [(_, kept), _] = Job.objects.get(id=gang).nominations
    flavor = min(set("abc") - {kept})
    for pod in pods:
        lift(kube, pod, flavor)
    eventually(lambda: list(nodes(kube, gang).values()) == [flavor] * 2)
    assert (len(api.pods(low)), Job.objects.get(id=gang).nominations) == (3, [])


def test_a_gated_gang_is_made_anew_if_a_pod_is_deleted_and_goes_with_its_job(kube, api):
    before = kube.await_pods(gang := api.submit(job("gated", replicas=2, gpu=4)), 2)
    api.waits(gang, "SchedulingGated")
    kube.call("DELETE", path_of(before[0]))
    eventually(lambda: [pod["metadata"]["name"][-2:] for pod in kube.pods(gang)] == ["-2", "-2"])
    api.cancel(gang)
    assert api.reaches(gang, "Terminated")["retries"] == 0
    eventually(lambda: not kube.pods(gang))


def test_a_gate_that_the_dry_run_did_not_show_costs_no_retry(kube, api):
    gang = api.submit(job("partly", replicas=2))

    def second_attempts():
        kube.confirm_deletion(*(pod for pod in kube.pods(gang) if "deletionTimestamp" in pod["metadata"]))
        return [pod for pod in kube.live_pods(gang) if pod["metadata"]["name"].endswith("-2")]

    _, gated = eventually(second_attempts, lambda pods: len(pods) == 2)
    eventually(lambda: "of pod worker-1 to" in api.waits(gang, "SchedulingGated"))
    assert not any(nodes(kube, gang).values())
    lift(kube, gated)
    eventually(lambda: all(nodes(kube, gang).values()))
    assert api.job(gang)["retries"] == 0


def test_a_gate_that_only_a_shared_dry_run_showed_costs_no_retry(kube, api):
    api.waits(api.submit(job("gated", gpu=1)), "SchedulingGated")
    [pod] = kube.await_pods(plain := api.submit(job("plain", gpu=1)), 1)
    eventually(lambda: nodes(kube, plain)[pod["metadata"]["uid"]])
    kube.finish(pod)
    assert api.reaches(plain, "Completed")["retries"] == 0
