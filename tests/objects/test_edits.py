"""Edits of objects, beside commands from elsewhere."""

import pytest

from batchyard.controller.objects.interface import FinalRefusal
from batchyard.core.errors import Forbidden
from batchyard.custom_resources.models import TargetChange
from tests.support.flows import end_job
from tests.support.manifests import cronjob, flow, job, priority_class, step, task
from tests.support.objects import conditions


def test_an_edit_does_only_what_it_changes(applier, api):
    api.apply(priority_class("high", 100))
    item = applier.create(job(minimum=1))
    api.command(key := applier.id(item), "suspend")
    api.command(key, "scale", replicas=3)
    status = applier.status(item := applier.edit(item, priorityClassName="high"))
    assert (status["state"]["phase"], status["total"], status["priority"]) == ("Aborted", 3, 100)
    item = applier.edit(item, priorityClassName=None, suspend=True)
    status = applier.status(applier.edit(item, suspend=False, tasks=[task(replicas=2, minimum=1)]))
    assert (status["state"]["phase"], status["total"], status["priority"]) == ("Pending", 2, 0)


@pytest.mark.parametrize(
    ("edit", "error", "cause"),
    [
        (
            {"tasks": [task("other", replicas=2)]},
            FinalRefusal,
            r"spec.tasks\[0\].template.*cannot be changed",
        ),
        (
            {"tasks": [task(replicas=2), task(name="more")]},
            FinalRefusal,
            r"spec.tasks\[1\].* cannot be changed",
        ),
        ({"tasks": [task(replicas=1)]}, FinalRefusal, "can have from 2"),
        ({"tasks": "none"}, FinalRefusal, "must be a list"),
        ({"queue": "other"}, FinalRefusal, "spec.queue cannot be changed"),
        ({"priorityClassName": "high"}, Forbidden, "priority 100, above 10"),
    ],
)
def test_a_refused_edit_changes_nothing(applier, api, edit, error, cause):
    api.apply(priority_class("high", 100))
    api.allow(maxPriority=10)
    before = api.job(applier.id(item := applier.create(job(replicas=2))))
    with pytest.raises(error, match=cause):
        applier.edit(item, suspend=True, **edit)
    assert api.job(before["id"]) == before


def test_an_edit_cannot_revive_a_finished_job(applier):
    end_job(applier.id(item := applier.create(job())), code=1)
    with pytest.raises(FinalRefusal, match="is Failed"):
        applier.edit(item, suspend=True)
    assert conditions(applier.status(item)) == {"Accepted": True, "Failed": True}


def test_a_flow_object_is_suspended_retried_and_outlives_its_flow(applier, desk):
    desk.id = applier.id(item := applier.create(flow(step("a"), suspend=True)))
    assert (desk.settle().running, conditions(applier.status(item))["Suspended"]) == ([], True)
    with pytest.raises(FinalRefusal, match="an edit can only change suspend"):
        applier.edit(item, steps=[step("b")])
    item = applier.edit(item, suspend=None)
    desk.settle().finish("a", code=1)
    assert conditions(applier.status(item)) == {"Accepted": True, "Failed": True}
    desk.command("retry")
    assert conditions(applier.status(item)) == {"Accepted": True}
    desk.finish("a").api.ok("DELETE", f"flows/{desk.id}/", status=204)
    assert conditions(status := applier.status(item)) == {"Accepted": True, "Completed": True}
    assert applier.status(item) == status


def test_a_schedule_that_is_suspended_in_the_pages_stays_so(applier, api):
    key = applier.id(item := applier.create(cronjob("@daily")))
    api.ok("POST", f"cronjobs/{key}/suspend/")
    item = applier.edit(item, schedule="@hourly")
    assert applier.status(item)["state"]["phase"] == "Suspended"
    item = applier.edit(applier.edit(item, suspend=True), suspend=False)
    assert applier.status(item)["state"]["phase"] == "Ready"
    assert api.send("POST", f"cronjobs/{key}/trigger/").status < 300
    assert TargetChange.objects.filter(target=key).exists()
    assert len(applier.status(item)["active"]) == 1


def test_a_manifest_can_start_suspended_and_costs_objects_nothing(api, desk):
    api.ok("PATCH", "queues/default/", {"spec": {"maxWaitingJobs": 0}})
    assert api.job(key := api.submit(job(spec={"suspend": True})))["phase"] == "Aborted"
    api.ok("PATCH", "queues/default/", {"spec": {"maxWaitingJobs": None}})
    assert api.command(key, "resume")["phase"] == "Pending"
    assert api.command(key, "clone", 201)["phase"] == "Pending"
    assert desk.start(flow(step("a", job=job(spec={"suspend": True})["spec"]))).phases == {"a": "Suspended"}
    assert not TargetChange.objects.exists()
