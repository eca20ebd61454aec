"""Pods that the database does not know, as after it was lost or restored."""

from io import StringIO
from uuid import uuid4

import pytest
from django.core.management import CommandError, call_command

from batchyard.jobs.models import BindRequest, Job, Pod
from batchyard.jobs.state import AT_ONCE
from batchyard.leadership.models import Installation
from tests.support.manifests import job, node
from tests.support.metrics import scrape
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver


def manage(*arguments):
    call_command(*arguments, stdout=(output := StringIO()))
    return output.getvalue()


@pytest.fixture
def running(kube, control, api):
    """Two pods run on 2 of a node's 4 GPUs, and no scheduler does."""
    kube.add_nodes(node("n1", gpu=4))
    control.on_cluster(kube.config)
    job_id = api.submit(job(replicas=2, gpu=1))
    kube.run(*(pods := kube.await_pods(job_id, 2)))
    api.reaches(job_id, "Running")
    control.stop()
    return job_id, pods


def test_after_a_restore_unknown_pods_run_on_and_are_swept_once_they_have_long_ended(
    kube, control, api, running
):
    job_id, (old, recent) = running
    Job.objects.all().delete()
    control.start()
    eventually(lambda: scrape(api)["leftover_pods",] == 2)
    api.waits(api.submit(job("new", gpu=3)), "NoNodeFits")
    assert "Unknown pods: 2" in manage("sweep_pods")
    assert len(kube.live_pods(job_id)) == 2

    kube.finish(recent)
    kube.finish(old, at="2001-01-01T00:00:00Z")
    eventually(lambda: len(kube.pods(job_id)) == 1)
    control.idle()
    assert [pod["metadata"]["uid"] for pod in kube.live_pods(job_id)] == [recent["metadata"]["uid"]]


def test_a_job_restored_from_before_its_start_takes_up_the_pods_that_it_has(kube, control, api, running):
    job_id, pods = running
    BindRequest.objects.all().delete()
    Pod.objects.all().delete()
    Job.objects.update(phase="Pending", placements=0, started_at=None, running_since=None, due_at=AT_ONCE)
    control.start()
    api.reaches(job_id, "Running")
    kube.await_pods(api.submit(job("new", gpu=2)), 1)  # so they are counted once
    kube.finish(*pods)
    api.reaches(job_id, "Completed")
    assert {pod["metadata"]["uid"] for pod in kube.pods(job_id)} == {pod["metadata"]["uid"] for pod in pods}


def test_an_empty_database_deletes_a_lost_ones_pods_only_when_told_which(kube, control, api, running):
    job_id, _ = running
    lost = str(Installation.objects.get().uid)
    Job.objects.all().delete()
    Installation.objects.update(uid=uuid4())
    control.start()
    api.waits(api.submit(job("new", gpu=3)), "NoNodeFits")
    assert f"installation {lost}, which were left alone: 2" in manage("sweep_pods", "--delete")
    assert len(kube.live_pods(job_id)) == 2

    assert "Deleted pods: 2" in manage("sweep_pods", "--delete", "--installation", lost)
    kube.confirm_deletion(*kube.pods(job_id))
    assert kube.pods(job_id) == []


def test_known_pods_are_not_swept_and_are_released_only_with_no_scheduler(kube, control, api, running):
    job_id, _ = running
    assert "Deleted pods: 0" in manage("sweep_pods", "--delete")
    control.start()
    eventually(lambda: api.get("status/")["scheduling"])
    with pytest.raises(CommandError, match="stop it first"):
        manage("release_pods")
    control.stop()
    assert "Released pods: 2" in manage("release_pods")
    assert [pod["metadata"].get("finalizers") for pod in kube.live_pods(job_id)] == [None, None]
