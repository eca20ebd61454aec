"""`batchyard up --kubeconfig` with a real kubelet."""

import pytest

from tests.support.kube import NODES, path_of
from tests.support.manifests import GPU, job
from tests.support.waiting import eventually

pytestmark = pytest.mark.kubelet


@pytest.fixture
def api(kube, server):
    kube.call("PATCH", f"{NODES}/node-0/status", {"status": {"capacity": {GPU: "4"}}})
    eventually(lambda: kube.call("GET", f"{NODES}/node-0")["status"]["allocatable"].get(GPU) == "4")
    return server.start("--kubeconfig", kube.config)


def test_gangs_complete_fail_or_wait_whole(kube, api):
    good = api.submit(job("good", "echo hello from $(hostname)", replicas=3, gpu=1))
    api.reaches(good, "Completed")
    assert api.logs(good).splitlines() == [f"[worker-{n}] hello from good-worker-{n}" for n in range(3)]

    bad = api.submit(job("bad", "echo about to fail; exit 42", replicas=3))
    assert api.reaches(bad, "Failed")["exitCode"] == 42
    assert api.logs(bad, "index=2&tail=1") == "about to fail\n"

    short = api.submit(job("short", replicas=5, gpu=1))
    assert "room for 4 of the 5 pods" in api.waits(short, "GangDoesNotFit")
    assert (kube.pods(short), api.pods(short)) == ([], [])


def test_a_deleted_pod_is_replaced_and_a_cancel_removes_the_rest(kube, api):
    job_id = api.submit(job(script="trap 'exit 0' TERM; echo up; sleep 999 & wait", gpu=4))
    api.prints(job_id, "up")
    kube.call("DELETE", path_of(kube.pods(job_id)[0]))
    eventually(
        lambda: [(pod["fate"], pod["phase"]) for pod in api.pods(job_id)][1:] == [("", "Running")], seconds=60
    )
    api.cancel(job_id)
    api.reaches(job_id, "Terminated")
    eventually(lambda: not kube.pods())


def test_a_mistyped_image_is_not_shown_as_running(api):
    job_id = api.submit(job(image="localhost/busybxo:1", imagePullPolicy="Never"))
    stuck = eventually(lambda: api.job(job_id), lambda job: "busybxo" in job["reason"])
    assert (stuck["phase"], api.logs(job_id)) == ("Pending", "")
