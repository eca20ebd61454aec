"""Volcano's examples in real containers. The node has only busybox, so images and commands are replaced."""

import pytest

from batchyard.jobs.models import Job
from tests.support.manifests import IMAGE
from tests.support.volcano import vcjob
from tests.support.waiting import eventually

pytestmark = [pytest.mark.kubelet, pytest.mark.foreign]

SERVE = "trap 'exit 0' TERM; sleep 999 & wait"
SCRIPTS = {
    "mpimaster": "test -s /root/.ssh/id_rsa && grep -q mpiworker-1 /etc/volcano/mpiworker.host",
    "mpiworker": SERVE,
}


def for_busybox(manifest):
    for task in manifest["spec"].get("tasks", ()):
        for container in task["template"]["spec"]["containers"]:
            container.pop("args", None)
            container |= {"image": IMAGE, "imagePullPolicy": "Never", "resources": {}, "workingDir": "/"}
            container["command"] = ["sh", "-c", SCRIPTS.get(task["name"], "true")]
    return manifest


def test_examples_and_a_job_that_volcano_started_end_as_an_argo_step_expects(
    volcano, kube, api, control, flow_worker
):
    [node] = kube.call("GET", "/api/v1/nodes")["items"]
    script = "echo begun; until grep -q job-id /pod/labels; do sleep 0.2; done; echo taken over"
    labels = {
        "name": "pod",
        "downwardAPI": {"items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]},
    }
    mounts = [{"name": "pod", "mountPath": "/pod"}]
    begun = volcano.create(vcjob("begun", script, pod={"volumes": [labels]}, volumeMounts=mounts), "Running")
    pod = volcano.pod(begun, node=node["metadata"]["name"])
    mpi, flow, *_ = (
        volcano.create(for_busybox(each))
        for each in volcano.examples("integrations-mpi-*") + volcano.examples("jobflow-*")
    )
    eventually(lambda: volcano.pods("begun", 1)[0]["status"]["phase"] == "Running")
    control.on_cluster(kube.config)

    assert volcano.reaches(mpi, "Completed", seconds=90)["succeeded"] == 1
    assert len(volcano.reaches(flow, "Succeed", seconds=90)["completedJobs"]) == 5
    assert volcano.reaches(begun, "Completed", seconds=90)["succeeded"] == 1
    row = Job.objects.get(name="begun")
    assert [each.uid for each in row.pods.all()] == [pod["metadata"]["uid"]]
    kube.call("DELETE", f"/api/v1/namespaces/default/pods/{pod['metadata']['name']}", allow=[404])
    eventually(lambda: not kube.pods(row.id))
    assert api.logs(row.id) == "begun\ntaken over\n"
