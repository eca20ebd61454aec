"""A namespace whose RoleBinding has gone, as when it is deleted or taken out of the chart's list."""

import pytest

from batchyard.cluster.labels import FINALIZER
from batchyard.jobs.models import Job, Pod
from tests.support import chart
from tests.support.kube import path_of
from tests.support.manifests import container, job, node
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver


def test_no_pod_is_stranded_and_no_room_stays_taken(kube, control, api):
    kube.add_nodes(node("n1", gpu=3))
    revoke = kube.add_job_namespace("leaving")
    control.on_cluster(kube.config)
    api.allow(namespaces=["leaving"])
    names = ("deleted", "cancelled", "finished")
    ids = {name: api.submit(job(name, gpu=1, spec={"plugins": {"svc": []}})) for name in names}
    pods = {name: kube.await_pods(key, 1)[0] for name, key in ids.items()}
    kube.run(*pods.values())
    for key in ids.values():
        api.reaches(key, "Running")
    late = api.submit(job("late", gpu=1))
    api.waits(late, "NoNodeFits")

    revoke()
    api.cancel(ids["cancelled"])
    kube.finish(pods["finished"])
    api.waits(late, "ClusterRefused")
    assert api.pods(late), "it was placed, on the strength of a dry run from before"
    kube.confirm_deletion(*pods.values())
    eventually(lambda: not kube.pods())
    api.reaches(ids["cancelled"], "Terminated")
    api.reaches(ids["finished"], "Completed")
    for key in (ids["deleted"], late):
        api.cancel(key)
        api.reaches(key, "Terminated")
    eventually(lambda: not Pod.objects.filter(gone=False).exists())

    kube.call("DELETE", "/api/v1/namespaces/leaving")
    control.restart()
    eventually(lambda: not Job.objects.exclude(auxiliary="").exists())
    for kind in ("services", "configmaps"):  # there is no namespace controller to do it
        kube.call("DELETE", f"/api/v1/namespaces/leaving/{kind}")


def test_the_documented_way_out_of_a_drain_while_no_scheduler_runs(kube, control, api):
    kube.add_nodes(node("n1", gpu=1), node("n2", gpu=1))
    control.on_cluster(kube.config)
    kube.await_pods(api.submit(job(replicas=2, gpu=1)), 2)
    control.stop()
    page = (chart.DEPLOY.parent / "docs/operators/pods.md").read_text()
    [command] = (each for each in page.split("\n\n") if "kubectl patch" in each)
    chart.run("sh", "-c", command.replace("NODE", "n1"))
    held = {pod["spec"]["nodeName"]: pod["metadata"].get("finalizers") for pod in kube.pods()}
    assert held == {"n1": None, "n2": [FINALIZER]}


def test_elsewhere_batchyard_may_only_take_its_own_finalizer_off(kube):
    metadata = {"name": "theirs", "finalizers": ["example.com/theirs", FINALIZER]}
    pod = kube.create(
        "/api/v1/namespaces/kube-public/pods", {"metadata": metadata, "spec": {"containers": [container()]}}
    )

    released = {"finalizers": ["example.com/theirs"]}
    status = f"{path_of(pod)}/status"
    eventually(
        lambda: kube.as_batchyard("PATCH", f"{status}?dryRun=All", {"status": {"message": "mine"}}) == 403
    )
    for patch in (
        {"metadata": {"finalizers": None}},
        {"metadata": released | {"labels": {"app": "web"}}},
        {"metadata": released | {"annotations": {"note": "mine"}}},
        {"metadata": released, "status": {"phase": "Failed"}},
    ):
        assert kube.as_batchyard("PATCH", status, patch) == 403
    assert kube.as_batchyard("PATCH", path_of(pod), {"metadata": released}) == 403
    assert kube.as_batchyard("PATCH", status, {"metadata": released}) == 200
    assert kube.call("GET", path_of(pod))["metadata"]["finalizers"] == released["finalizers"]
