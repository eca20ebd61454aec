"""An object gives no more than its namespace was granted."""

from types import SimpleNamespace

import pytest

from batchyard.core.errors import Conflict, Forbidden, Invalid
from batchyard.jobs import store
from batchyard.jobs.models import Diagnosis, Job
from batchyard_scheduler.model.mentions import mention_job
from tests.support.manifests import cronjob, flow, job, priority_class, queue, step, template
from tests.support.teams import give_role

LAB = {"namespaces": ["lab"]}


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (job(queue="closed"), "does not allow objects of the namespace lab"),
        (job(queue="theirs"), "does not allow objects of the namespace lab"),
        (job(), "queue default does not allow the namespace lab"),
        (flow(step("a"), queue="theirs"), "does not allow objects of the namespace lab"),
        (cronjob("@daily"), "queue default does not allow the namespace lab"),
        (template(queue="theirs"), "does not allow objects of the namespace lab"),
        (job(queue="lab", pod={"hostPID": True}), "the host's namespaces"),
        (job(queue="lab", pod={"serviceAccountName": "admin"}), "the service account admin"),
        (job(queue="lab", spec={"priorityClassName": "high"}), "priority 100, above 10"),
    ],
)
def test_every_rule_of_the_queue_applies(applier, api, manifest, cause):
    queues = queue("lab", access=LAB | {"maxPriority": 10}), queue("theirs", access={"namespaces": ["other"]})
    api.apply(*queues, queue("closed"), priority_class("high", 100))
    with pytest.raises(Forbidden, match=cause):
        applier.create(manifest, "lab")


def test_a_closed_queue_does_not_take_the_namespace_that_it_has_only_by_default(applier, api):
    api.apply(queue("closed"))
    with pytest.raises(Forbidden, match="objects of the namespace default"):
        applier.create(job(queue="closed"))


def test_no_job_leaves_its_objects_namespace(applier, api, desk):
    """A person's flow in `default` runs in its queue's only namespace."""
    api.apply(queue("lab", access=LAB | {"openToAll": True}))
    work = job(queue="lab")["spec"]
    for manifest in (flow(step("a", job=work)), cronjob("@daily", jobTemplate={"spec": work})):
        with pytest.raises(Forbidden, match="cannot run a job in lab"):
            applier.create(manifest)
    chosen = step("b", "a", job=job(queue="${{ steps.a.outputs.queue }}")["spec"])
    desk.id = applier.id(applier.create(flow(step("a"), chosen)))
    desk.settle().finish("a", output="queue=lab")
    assert "cannot run a job in lab" in desk.flow["steps"]["b"]["message"]


def test_a_namespaces_flows_and_schedules_run_there(applier, api, desk):
    api.apply(queue("lab", access=LAB))
    applier.create(template(), "lab")
    applier.create(flow(step("a", template="stage"), queue="lab"), "lab")
    applier.create(cronjob("* * * * *", jobTemplate={"spec": job(queue="lab")["spec"]}), "lab")
    desk.settle().wait(60)
    assert list(Job.objects.values_list("namespace", "owner__username")) == [("lab", "namespace:lab")] * 2


def test_another_users_template_and_schedule_are_neither_used_nor_replaced(applier, api, alice):
    [theirs, _] = alice.apply(template(script="secret"), cronjob("@daily"))
    with pytest.raises(Invalid, match="namespace default has none"):
        applier.create(flow(step("a", template="stage")))
    own = applier.create(template())
    assert applier.id(own) != theirs
    applier.delete(own)
    for role in ("viewer", "admin"):
        give_role("namespace:default", role, "default")
        with pytest.raises(Conflict, match="another user has a CronJob"):
            applier.create(cronjob("@hourly"))
    with pytest.raises(Conflict, match="another user has a JobTemplate"):
        applier.create(template())
    assert "secret" in str(alice.get(f"templates/{theirs}/"))


def test_a_status_names_no_other_teams_job(applier):
    item = applier.create(job())
    ours, theirs = (
        mention_job(SimpleNamespace(name=name, queue="default", user=owner))
        for name, owner in (("ours", "namespace:default"), ("theirs", "alice"))
    )
    Diagnosis.objects.create(id="class", code="Held", message=f"behind {ours} and {theirs}")
    store.set_diagnosis([applier.id(item)], "class")
    assert applier.status(item)["state"]["message"] == "behind job ours and a job of another team"
