"""`batchyard up --kubeconfig` with a real kubelet."""

import pytest

from tests.support.kube import NODES, path_of
from tests.support.manifests import GPU, job, queue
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


def test_a_queue_takes_back_its_gpus_and_the_victim_completes_later_with_no_retry_used(kube, api, server):
    api.apply(*(queue(name, deserved={GPU: 2}) for name in ("lender", "borrower")))
    # The first attempt needs 3 s after SIGTERM to save its work; the second finds it and ends.
    script = (
        "[ -e /work/saved ] && { cat /work/saved; exit; }; "
        "trap 'sleep 3; echo saved in the grace period > /work/saved; exit 143' TERM; "
        "echo up; sleep 999 & wait"
    )
    volume = {"volumes": [{"name": "work", "hostPath": {"path": str(server.folder)}}]}
    mount = [{"name": "work", "mountPath": "/work"}]
    victim = api.submit(job("victim", script, queue="borrower", gpu=4, pod=volume, volumeMounts=mount))
    api.prints(victim, "up")
    owner = api.submit(job("owner", queue="lender", gpu=2))
    api.reaches(owner, "Completed")
    assert api.reaches(victim, "Completed").items() >= {"retries": 0, "evictions": 1}.items()
    assert api.logs(victim) == "saved in the grace period\n"
    assert api.pods(owner)[0]["placedAt"] >= api.pods(victim)[0]["finishedAt"].replace("Z", ".0")
    assert api.get(f"jobs/{victim}/why/")["evictions"][0]["message"].startswith("reclaimed for job owner")
