"""Queues, classes, templates and schedules that objects manage."""

import pytest

from batchyard.core.errors import Conflict
from batchyard.queues.models import Membership, Queue
from tests.support.manifests import (
    GPU,
    cronjob,
    flow,
    job,
    priority_class,
    queue,
    reservation,
    step,
    template,
)
from tests.support.teams import give_role, pages_of


def taking_over(manifest):
    return manifest | {"metadata": manifest["metadata"] | {"annotations": {"batchyard.io/take-over": "true"}}}


def test_what_an_object_manages_is_not_changed_elsewhere(applier, api, cli):
    manifests = queue("team"), priority_class("high", 1), template(), cronjob("@daily")
    targets = [applier.id(applier.create(each)) for each in manifests]
    changed = queue("team", weight=2), priority_class("high", 2), template(script="other"), cronjob("@hourly")
    paths = "queues", "priorityclasses", "templates", "cronjobs"
    for manifest, path, target in zip(changed, paths, targets, strict=True):
        for answer in (api.send("POST", "apply/", [manifest]), api.send("DELETE", f"{path}/{target}/")):
            assert answer.status == 409
            assert "is managed by an object in Kubernetes" in answer.json["detail"]
    api.apply(*manifests[:2])  # which changes nothing
    assert [each["managedBy"] for each in api.get("queues/")["results"]] == ["", "queues.batchyard.io team"]
    assert "managedBy: priorityclasses.batchyard.io high" in cli("get priorityclasses -o yaml")


def test_the_pages_name_the_object_and_offer_no_edit(applier, api):
    api.apply(queue("org"), queue("free", parent="org"))
    applier.create(queue("team", parent="org", deserved={GPU: 1}))
    pages = pages_of("admin")
    text = pages.get("/queues/team/").text
    assert "kubectl edit queues.batchyard.io team" in text
    assert 'id="edit"' not in text
    assert pages.get("/queues/team/edit/").status_code == 409
    assert "manage team, so change it there" in pages.get("/queues/org/divide/").text
    for manifest, path, arguments in (
        (job(), "jobs", "jobs.batchyard.io job"),
        (flow(step("a")), "flows", "jobflows.batchyard.io flow"),
        (template(), "flows/templates", "jobtemplates.batchyard.io stage"),
        (cronjob("@daily"), "flows/schedules", "cronjobs.batchyard.io cron"),
    ):
        text = pages.get(f"/{path}/{applier.id(applier.create(manifest))}/").text
        assert f"{arguments} -n default" in text
        assert ">Edit<" not in text


def test_an_existing_queue_is_taken_over_only_on_purpose_and_outlives_the_object(applier, api):
    api.apply(queue("same", weight=2, access={"openToAll": True}), queue("other"), priority_class("high", 1))
    for manifest in (queue("other", weight=9), priority_class("high", 9)):
        with pytest.raises(Conflict, match="take-over"):
            applier.create(manifest)
    for manifest in (queue("same", weight=2), taking_over(queue("other", weight=9))):
        assert applier.delete(applier.create(manifest))
    assert api.get("queues/other/")["spec"]["weight"] == 9
    assert api.ok("PATCH", "queues/same/", {"spec": {"weight": 3}})["spec"]["access"] == {"openToAll": True}


def test_access_that_is_taken_out_of_the_object_goes(applier, api):
    applier.edit(applier.create(queue("team", access={"allow": ["privileged"]})), access=None)
    assert api.get("queues/team/")["spec"]["access"] == {}


def test_a_queue_with_work_waits_to_be_deleted_and_an_edit_keeps_it(applier, api):
    item = applier.create(queue("team"))
    api.submit(job(queue="team"))
    assert not applier.delete(item)
    assert "has unfinished jobs (1)" in pages_of("admin").get("/queues/team/").text
    api.ok("PATCH", "queues/team/", {"spec": {"weight": 3}})
    assert applier.delete(item)
    assert Queue.objects.filter(name="team").exists()


def test_an_object_that_replaces_another_keeps_the_queues_roles(applier, api, alice):
    old = applier.create(queue("team"))
    give_role("alice", "admin", "team")
    new = applier.create(queue("team", weight=2))
    assert applier.delete(old)
    assert Membership.objects.filter(queue__name="team").exists()
    assert applier.delete(new)
    assert not Queue.objects.filter(name="team").exists()


def test_a_reservation_comes_and_goes_with_its_object(applier, api):
    made = applier.create(reservation("launch", queue="default", resources={GPU: 2}))
    assert api.get("reservations/launch/")["managedBy"] == "reservations.batchyard.io launch"
    assert api.send("DELETE", "reservations/launch/").status == 409
    applier.delete(made)
    assert api.get("reservations/")["results"] == []
