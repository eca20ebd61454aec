"""Drains, uninstalls and deleted namespaces, with a real kubelet and controller manager."""

import json

import pytest
from django.core.management import call_command

from batchyard.jobs.models import Pod
from tests.support import chart
from tests.support.kube import NODES
from tests.support.manifests import job
from tests.support.waiting import eventually

pytestmark = pytest.mark.kubelet

SCRIPT = "trap 'echo bye; exit 1' TERM; echo up; sleep 999 & wait"
RELEASE = ("trial", "--namespace", chart.NAMESPACE, "--no-hooks")  # the hooks need Batchyard's image


@pytest.fixture
def installed(kube):
    """The chart without its pods. Gives the kubeconfig of its account."""
    values = {part: {"replicas": 0} for part in ("web", "scheduler", "worker")}
    values |= {"crds": {"install": False}, "logs": {"existingClaim": "none"}, "rbac": {"autoscaling": False}}
    chart.apply([chart.namespace()])
    chart.run("helm", "install", *RELEASE, chart.CHART, "--values", "-", stdin=json.dumps(values))
    config = chart.log_in("trial-batchyard").config
    chart.await_right(config, "create", "pods")
    yield config
    chart.run("helm", "uninstall", *RELEASE, "--ignore-not-found")
    kube.call("PATCH", f"{NODES}/node-0", {"spec": {"unschedulable": None}})


def running(kube, job_id):
    return {pod["metadata"]["uid"] for pod in kube.live_pods(job_id) if pod["status"]["phase"] == "Running"}


def test_a_drained_gang_restarts_whole_at_no_cost_and_runs_on_after_an_uninstall(
    kube, installed, control, api, settings
):
    settings.FINISHED_POD_SECONDS = 0
    control.on_cluster(installed)
    restarts = {"maxRetry": 0, "policies": [{"event": "PodEvicted", "action": "RestartJob"}]}
    gangs = [
        api.submit(job("plain", SCRIPT, replicas=2)),
        api.submit(job("ruled", SCRIPT, replicas=2, spec=restarts)),
    ]
    brief = api.submit(job("brief", "echo done; printf 42 > /dev/termination-log"))
    for job_id in gangs:
        eventually(lambda key=job_id: api.logs(key).count("up") == 2, seconds=60)
    api.reaches(brief, "Completed")
    eventually(lambda: not kube.pods(brief))
    assert (api.logs(brief), Pod.objects.get(job=brief).output) == ("done\n", "42")

    chart.run("kubectl", "drain", "node-0", "--timeout=60s")
    assert kube.pods() == []
    chart.run("kubectl", "uncordon", "node-0")
    for job_id in gangs:
        eventually(
            lambda key=job_id: [pod["phase"] for pod in api.pods(key)][2:] == ["Running"] * 2, seconds=60
        )
        assert api.reaches(job_id, "Running")["retries"] == 0
        assert api.logs(job_id, "attempt=1&index=0").startswith("up\n")

    before = running(kube, None)
    control.stop()
    chart.run("helm", "uninstall", *RELEASE)
    settings.KUBECONFIG = kube.config
    call_command("release_pods")
    await_garbage_collector(kube)
    assert running(kube, None) == before and len(before) == 4
    chart.run("kubectl", "delete", "pods", "--all", "--timeout=60s")


def await_garbage_collector(kube):
    """Returns once it has dealt with an owner's deletion that came after all earlier ones."""
    maps = "/api/v1/namespaces/default/configmaps"
    uid = kube.create(maps, {"metadata": {"name": "owner"}})["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid}
    kube.create(maps, {"metadata": {"name": "owned", "ownerReferences": [owner]}})
    kube.call("DELETE", f"{maps}/owner")
    eventually(lambda: kube.status("GET", f"{maps}/owned") == 404)


def test_a_namespace_is_deleted_although_our_rights_go_first_and_can_be_made_again(kube, control, api):
    revoke = kube.add_job_namespace("passing")
    control.on_cluster(kube.config)
    api.allow(namespaces=["passing"])
    api.prints(job_id := api.submit(job(script=SCRIPT, pod={"terminationGracePeriodSeconds": 2})), "up")

    revoke()  # as Kubernetes does up to 1.32
    chart.run("kubectl", "delete", "namespace", "passing", "--timeout=60s")
    kube.add_job_namespace("passing")
    [uid] = eventually(lambda: running(kube, job_id), seconds=60)
    await_garbage_collector(kube)
    assert running(kube, job_id) == {uid}
    assert api.job(job_id)["retries"] == 0
