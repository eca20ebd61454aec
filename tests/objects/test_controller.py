"""The controller of custom resources, against a real API server."""

import pytest

from batchyard.controller.objects import jobs as job_objects
from batchyard.custom_resources.models import CustomObject
from batchyard.jobs.models import Job
from batchyard.manifests.crds import crd_of
from batchyard.retention import purge_deleted_jobs
from tests.support import chart
from tests.support.kube import refusal
from tests.support.manifests import cronjob, flow, job, node, priority_class, queue, step, task, template
from tests.support.objects import conditions, kubectl
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver


def is_status_write(request):
    return request.method == "PATCH" and request.path.startswith("/apis/batchyard.io/")


def test_a_job_object_is_run_edited_and_followed(objects, kube, control, api):
    kube.add_nodes(node("one", cpu=2))
    control.on_cluster(kube.config)
    objects.create(priority_class("high", 100))
    manifest = job(minimum=1, cpu=1, spec={"runningEstimate": "1h"})
    item = objects.create(manifest | {"metadata": {"generateName": "train-"}})
    key = objects.status(item, phase="Pending", reason="Starting")["id"]
    assert (api.job(key)["name"], api.job(key)["owner"]) == (item["metadata"]["name"], "namespace:default")
    warning = "spec.runningEstimate: has no effect: Batchyard does not act on this field"
    assert objects.events(item) == [("AdmissionWarning", warning)]

    objects.edit(item, tasks=[task(replicas=2, minimum=1, cpu=1)], priorityClassName="high")
    kube.run(*kube.await_pods(key, 2))
    status = objects.status(item, lambda status: status["running"] == 2, phase="Running")
    assert (status["priority"], status["warnings"], conditions(status)) == (
        100,
        [warning],
        {"Accepted": True},
    )
    row = kubectl("get", "byjob", "--no-headers").stdout.split()
    assert row[:6] == [item["metadata"]["name"], "Running", "default", "2", "0", "0"]

    waiting = objects.create(job("waits", cpu=2))
    assert "lacks free CPU" in objects.status(waiting, reason="NoNodeFits")["state"]["message"]
    api.command(objects.status(waiting)["id"], "suspend")
    assert conditions(objects.status(waiting, phase="Aborted"))["Suspended"]

    objects.edit(item, maxRetry=9, suspend=True)
    status = objects.status(item, phase="Running", reason="EditRefused")
    assert status["state"]["message"].startswith("spec.maxRetry cannot be changed")
    assert conditions(status) == {"Accepted": False}
    assert objects.events(item, 2)[1] == ("EditRefused", status["state"]["message"])
    objects.edit(item, maxRetry=None, suspend=None)
    kube.finish(*kube.pods(key))
    kubectl("wait", "--for=condition=Completed", "byjob", item["metadata"]["name"])
    assert objects.status(item, phase="Completed")["succeeded"] == 2


def test_a_refusal_is_tried_again_unless_it_is_final(objects, kube, control, api, monkeypatch):
    def faulty(user, batch, submit=job_objects.submit_jobs):
        return 1 / 0 if batch[0].name == "faulty" else submit(user, batch)

    monkeypatch.setattr(job_objects, "submit_jobs", faulty)
    api.apply(queue("theirs"))
    control.on_cluster(kube.config)
    broken = objects.create(job("faulty"))
    early, late = (
        objects.create(job("early", queue="team")),
        objects.create(flow(step("a", template="stage"))),
    )
    misspelt = objects.create(job("misspelt", spec={"minAvailible": 1}))
    unstorable = objects.create(job("unstorable", script="\0"))
    intruder = objects.create(job("intruder", queue="theirs"))
    for each in (early, late):
        assert conditions(objects.status(each, phase="Pending", reason="NotAdmitted")) == {"Accepted": False}
    assert conditions(objects.status(broken, reason="InternalError")) == {"Accepted": False}
    kubectl("wait", "--for=condition=Failed", "byjob", "misspelt", "intruder", "unstorable")
    assert "did you mean minAvailable?" in objects.events(misspelt)[0][1]
    assert "NUL" in objects.status(unstorable)["state"]["message"]
    assert [reason for reason, _ in objects.events(intruder)] == ["Forbidden"]

    objects.create(template())
    objects.create(queue("team", maxWaitingJobs=1, access={"namespaces": ["default"]}))
    api.apply(queue("theirs", access={"openToAll": True}))
    assert objects.status(late, lambda status: "id" in status)["steps"]["pending"] == 1
    objects.status(early, lambda status: "id" in status)
    second = objects.create(job("second", queue="team"))
    assert "limits waiting jobs to 1" in objects.status(second, reason="NotAdmitted")["state"]["message"]
    objects.delete(early)
    objects.edit(misspelt, minAvailible=None)
    for each in (second, misspelt):
        assert conditions(objects.status(each, lambda status: "id" in status)) == {"Accepted": True}
    control.restart()
    objects.status(objects.create(job("last")))
    assert sorted(Job.objects.values_list("name", flat=True)) == ["early", "last", "misspelt", "second"]


def test_a_finished_object_never_runs_again_and_a_deleted_one_is_cancelled(
    objects, kube, proxy, control, api
):
    writes = []

    async def refuse_status(request, body, forward):
        return refusal(503) if is_status_write(request) else None

    async def count_writes(request, body, forward):
        writes.extend([request.path] * is_status_write(request))

    kube.add_nodes(node("one"))
    proxy.rule = refuse_status
    control.on_cluster(proxy.config)
    done, replaced = objects.create(job("done")), objects.create(job("replaced", cpu=100))
    first, second = eventually(lambda: list(Job.objects.order_by("name")), lambda jobs: len(jobs) == 2)
    kube.finish(*kube.await_pods(first.id, 1))
    api.reaches(first.id, "Completed")
    api.ok("DELETE", f"jobs/{first.id}/", status=204)
    eventually(lambda: purge_deleted_jobs() or not Job.objects.filter(name="done").exists())
    control.stop()
    assert "status" not in objects.get(done)
    objects.delete(replaced)
    successor = objects.create(job("replaced", cpu=100))

    proxy.rule = None
    control.start()
    assert conditions(objects.status(done, phase="Completed"))["Completed"]
    assert api.reaches(second.id, "Terminated")["message"] == "cancelled by the deletion of its object"
    objects.status(successor, lambda status: "id" in status and status["state"]["reason"] != "Queued")
    assert list(Job.objects.order_by("id").values_list("name", "phase")) == [
        ("replaced", "Terminated"),
        ("replaced", "Pending"),
    ]

    control.stop()
    proxy.rule = count_writes
    CustomObject.objects.filter(name="done").delete()  # as if the database had been lost
    control.start()
    objects.status(last := objects.create(job("last", spec={"suspend": True})), phase="Aborted")
    control.idle()
    assert writes == [f"{objects.path(last)}/status"]
    assert not Job.objects.filter(name="done").exists()


def test_losing_a_crd_or_its_listing_stops_nothing(objects, kube, proxy, control, api, monkeypatch):
    def answer(status):
        async def rule(request, body, forward):
            return refusal(status) if request.path.startswith("/apis/batchyard.io/") else None

        proxy.rule = rule
        proxy.cut_watches()

    def served():
        return CustomObject.objects.filter(is_served=True).count()

    monkeypatch.setattr("batchyard.cluster.kubernetes.watch._ABSENT_SECONDS", 0.1)
    control.on_cluster(proxy.config)
    team = objects.create(queue("team", weight=2))
    key = objects.status(objects.create(job()))["id"]
    objects.status(team, phase="Open")
    assert api.send("PATCH", "queues/team/", {"spec": {"weight": 3}}).status == 409
    answer(403)
    eventually(lambda: not served())
    api.ok("PATCH", "queues/team/", {"spec": {"weight": 3}})
    answer(500)
    control.idle()
    proxy.rule = None
    eventually(lambda: api.get("queues/team/")["spec"]["weight"] == 2 and served() == 2)

    definitions = [crd_of("Job"), crd_of("Queue")]
    try:
        kubectl("delete", "--filename", "-", manifests=definitions)
        eventually(lambda: not served())
    finally:
        kubectl("apply", "--server-side", "--filename", "-", manifests=definitions)
        kubectl("wait", "--for=condition=Established", "--filename", "-", manifests=definitions)
    objects.status(objects.create(job("later")))
    eventually(lambda: [each.name for each in CustomObject.objects.all()] == ["later"])
    assert api.job(key)["phase"] == "Pending"
    api.ok("DELETE", "queues/team/", status=204)


def test_only_the_release_that_owns_the_crds_serves_them(objects, kube, control, caplog, monkeypatch):
    def own(suffix):
        kubectl(
            "annotate", "--overwrite", "crd", "jobs.batchyard.io", f"meta.helm.sh/release-namespace{suffix}"
        )

    monkeypatch.setattr("batchyard.controller.objects.cache.PAUSE_POLL_SECONDS", 0.1)
    item = objects.create(job())
    try:
        own("=elsewhere")
        control.on_cluster(kube.config)
        eventually(lambda: "belong to the Helm release in the namespace elsewhere" in caplog.text)
        control.idle()
        assert not Job.objects.exists()
        own(f"={chart.NAMESPACE}")
        assert "id" in objects.status(item)
    finally:
        own("-")


def test_deleting_a_folder_of_objects_removes_what_they_made(objects, kube, control, flow_worker, api):
    control.on_cluster(kube.config)
    folder = [
        flow(step("a", template="stage"), queue="team"),
        cronjob("@yearly"),
        template(),
        queue("team", parent="org"),
        queue("org", access={"namespaces": ["default"]}),
        priority_class("high", 10),
    ]
    items = [objects.create(each) for each in folder]
    flow_id, schedule_id = (objects.status(each, lambda status: "id" in status)["id"] for each in items[:2])
    api.ok("POST", f"flows/{flow_id}/suspend/")
    objects.status(items[0], phase="Suspended")
    api.ok("POST", f"cronjobs/{schedule_id}/suspend/")
    objects.status(items[1], phase="Suspended")
    objects.status(items[-1], phase="Ready")

    for each in reversed(items):
        objects.delete(each)
    assert api.flow_ends(flow_id)["phase"] == "Aborted"
    eventually(lambda: not CustomObject.objects.exists())
    assert [each["name"] for each in api.get("queues/")["results"]] == ["default"]
    assert not any(api.get(f"{each}/")["results"] for each in ("cronjobs", "templates", "priorityclasses"))
