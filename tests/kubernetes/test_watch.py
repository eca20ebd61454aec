"""Job phases stay true to the pods on a real API server, whatever was or was not seen."""

from uuid import uuid4

import pytest

from batchyard.jobs.models import Job
from batchyard.retention import purge_deleted_jobs
from tests.support.kube import PODS, path_of, refusal
from tests.support.manifests import container, job, node
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver


@pytest.fixture
def gang(kube, proxy, control, api):
    """A job of two pods that have been created."""
    kube.add_nodes(node("n1", gpu=8))
    control.on_cluster(proxy.config)
    job_id = api.submit(job(replicas=2, gpu=1))
    return job_id, kube.await_pods(job_id, 2)


def test_a_job_is_running_only_when_its_containers_are(kube, api, gang):
    job_id, (first, second) = gang
    kube.run(first)
    waiting = {"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}}
    kube.set_status(second, containerStatuses=[{"name": "main", "state": waiting}])
    assert (
        eventually(lambda: api.job(job_id), lambda job: "no such image" in job["reason"])["phase"]
        == "Pending"
    )
    kube.run(second)
    api.reaches(job_id, "Running")


def test_finished_pods_are_released_and_stay_until_the_job_is_deleted(kube, api, gang):
    job_id, pods = gang
    kube.finish(*pods)
    api.reaches(job_id, "Completed")
    eventually(lambda: [pod["metadata"].get("finalizers") for pod in kube.pods()] == [None, None])
    api.ok("DELETE", f"jobs/{job_id}/", status=204)
    eventually(lambda: purge_deleted_jobs() or not Job.objects.exists())
    assert kube.pods() == []


def test_pods_that_ended_and_were_deleted_while_no_scheduler_ran_still_count(kube, control, api, gang):
    job_id, (first, second) = gang
    control.stop()
    kube.finish(first)
    kube.finish(second, code=7)
    kube.confirm_deletion(first, second)
    control.start()
    assert api.reaches(job_id, "Failed")["exitCode"] == 7
    eventually(lambda: not kube.pods())


def test_a_pod_deleted_from_outside_is_replaced_even_if_it_exits_cleanly(kube, api, gang):
    job_id, (first, second) = gang
    kube.run(first, second)
    api.reaches(job_id, "Running")
    kube.call("DELETE", path_of(first))
    api.waits(job_id, "OwnPodsStopping")
    assert len(api.pods(job_id)) == 2
    kube.finish(first)
    kube.confirm_deletion(first)
    eventually(lambda: len(api.pods(job_id)) == 3)
    assert sorted(pod["spec"]["hostname"] for pod in kube.await_pods(job_id, 2)) == [
        "job-worker-0",
        "job-worker-1",
    ]
    assert api.job(job_id)["pods"]["succeeded"] == 0


def test_a_kubelets_refusal_takes_the_gang_back_and_uses_no_retry(kube, api, gang):
    job_id, (_, second) = gang
    kube.add_nodes(node("n2", gpu=8))
    kube.set_status(second, phase="Failed", reason="OutOfcpu", message="Pod was rejected: no CPU")
    eventually(lambda: [pod["dismissal"] for pod in api.pods(job_id)] == ["TakenBack", "TakenBack", "", ""])
    assert api.job(job_id).items() >= {"phase": "Pending", "retries": 0}.items()
    assert [pod["node"] for pod in api.pods(job_id)] == ["n1", "n1", "n2", "n2"]


def test_an_outage_harms_no_job_and_what_happened_in_it_is_learnt(kube, proxy, control, api, gang):
    job_id, pods = gang
    kube.run(*pods)
    api.reaches(job_id, "Running")

    async def down(request, body, forward):
        return refusal(503, "down for a test")

    proxy.rule = down
    proxy.cut_watches()
    eventually(lambda: "down for a test" in api.get("status/")["problem"])
    late = api.submit(job("late"))
    kube.finish(*pods)
    control.idle()
    assert api.job(job_id)["phase"] == "Running"
    proxy.rule = None
    api.reaches(job_id, "Completed")
    kube.await_pods(late, 1)
    assert len(api.pods(job_id)) == 2


def test_a_working_watch_that_is_cut_goes_on_without_a_new_listing(kube, proxy, api, gang):
    job_id, pods = gang
    kube.run(*pods)
    api.reaches(job_id, "Running")
    reads = []

    async def note(request, body, forward):
        if request.path == "/api/v1/pods":
            reads.append("watch" if "watch" in request.query else "list")

    proxy.rule = note
    proxy.cut_watches()
    kube.finish(*pods)
    api.reaches(job_id, "Completed")
    assert set(eventually(lambda: reads)) == {"watch"}


def test_a_pod_of_ours_that_the_database_does_not_know_is_counted_and_left_alone(kube, control, api, gang):
    _, (first, _) = gang
    labels = first["metadata"]["labels"] | {"batchyard.io/job-id": str(uuid4())}
    spec = {"nodeName": "n1", "containers": [container(gpu=6)]}
    kube.create(PODS, {"metadata": {"name": "unknown", "labels": labels}, "spec": spec})
    control.idle()
    api.waits(api.submit(job("new", gpu=1)), "NoNodeFits")
    assert len(kube.live_pods()) == 3
