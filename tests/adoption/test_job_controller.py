"""A plain batch/v1 Job, with the real Job controller and kubelet."""

import pytest

from batchyard.reports.metering import roll_up
from batchyard.reports.models import Meter
from tests.support.kube import NODES
from tests.support.manifests import GPU, OPEN, queue
from tests.support.operators import Operators, external_pod
from tests.support.waiting import eventually

pytestmark = pytest.mark.kubelet


def test_a_job_starts_as_a_gang_and_counts_against_its_queue(kube, control, api):
    kube.call("PATCH", f"{NODES}/node-0/status", {"status": {"capacity": {GPU: "4"}}})
    eventually(lambda: kube.call("GET", f"{NODES}/node-0")["status"]["allocatable"].get(GPU) == "4")
    control.on_cluster(kube.config)
    operators = Operators(kube, api)
    api.apply(queue("team", capability={GPU: 1}, access=OPEN))
    marks, pod = {"labels": {"batchyard.io/queue": "team"}}, external_pod("train", script="echo hello", gpu=1)
    operators.batch_job("train", metadata=marks, pod=pod, parallelism=2, completions=3)
    api.waits(job_id := operators.job("train"), "QueueCapability")
    assert list(operators.nodes().values()) == [None, None]  # though one would fit

    api.apply(queue("team", capability={GPU: 2}, access=OPEN))
    eventually(lambda: operators.used("team").get(GPU) == "2")
    assert api.reaches(job_id, "Completed")["pods"]["succeeded"] == 3
    first, second, _ = pods = api.pods(job_id)
    assert first["placedAt"] == second["placedAt"]
    assert sorted(api.logs(job_id).splitlines()) == sorted(f"[{pod['name']}] hello" for pod in pods)
    roll_up()
    assert list(Meter.objects.values_list("queue", "username")) == [("team", "namespace:default")] * 3

    eventually(lambda: len(list((control.folder / "logs").rglob("*.done"))) == 3)
    kube.confirm_deletion(*kube.pods())
    eventually(lambda: all(pod["gone"] for pod in api.pods(job_id)))
    assert api.logs(job_id, "index=0") == "hello\n"
