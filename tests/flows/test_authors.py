"""Nobody's text runs with more rights than its author has."""

from importlib import import_module

import pytest
from django.db.migrations.loader import MigrationLoader
from django.urls import reverse

from batchyard.accounts.models import User
from batchyard.jobs.models import Job
from batchyard.manifests.hooks import AdmissionHook, Hooks
from batchyard.queues.models import Membership
from batchyard_jobflow.models import FlowInput, JobTemplate, Schedule
from tests.support.api import api_for
from tests.support.manifests import cronjob, flow, job, queue, step, template
from tests.support.teams import give_role, pages_of


@pytest.fixture
def trusted_submitters():
    """The rule on local processes holds here."""


@pytest.fixture(autouse=True)
def anybody_may_run_processes(team):
    access = {"allow": ["localProcesses"]}
    team.admin.apply(queue("org", access=access), queue("other", access=access))
    team.admin.allow(**access)


def using(name="stage", queue=None):
    return flow(step("a", template=name, patch={"jobSpec": {"queue": queue}} if queue else None))


def hourly(queue=None):
    return cronjob("@every 1h", flowTemplate={"spec": using(queue=queue)["spec"]})


def scripts():
    jobs = Job.objects.order_by("id").values_list("spec", flat=True)
    return [spec["tasks"][0]["template"]["spec"]["containers"][0]["command"][-1] for spec in jobs]


def message(desk):
    return desk.api.get(f"cronjobs/{desk.id}/")["message"]


def test_no_road_takes_a_users_template_to_a_queue_that_is_closed_to_them(desk, team):
    [template_id] = team.submitter.apply(template(script="old", queue="team"))
    give_role("submitter", "submitter", "other")
    [flow_id] = desk.api.apply(using(queue="other"))
    desk.start(hourly("other"))
    Membership.objects.filter(queue__name="other").delete()
    team.submitter.apply(template(script="new", queue="team"))
    desk.finish("a", code=1)
    roads = [
        (f"templates/{template_id}/submit/", {"queue": "other"}),
        ("flows/", using(queue="other")),
        (f"flows/{flow_id}/clone/", {}),
        (f"cronjobs/{desk.id}/trigger/", {}),
        ("apply/", hourly("other")),
    ]
    cause = (
        "template stage was written by submitter, who could not submit this job: submitter is not a submitter"
    )
    for road in roads:
        status, detail = desk.api.send("POST", *road).refusal
        assert (status, cause in detail) == (403, True)
    assert cause in desk.api.ok("POST", f"flows/{flow_id}/retry/")["message"]
    assert cause in message(desk.wait(3600))
    page = pages_of("admin").post(reverse("submit-template", args=[template_id]), {"queue": "other"})
    assert (cause in page.content.decode().lower(), scripts()) == (True, ["old"])


def test_a_team_shares_its_templates_and_their_changes(desk, team):
    desk.api = api_for("mate")
    give_role("mate", "submitter", "team")
    [template_id] = team.submitter.apply(template(script="old", queue="team"))
    desk.start(hourly()).wait(3600)
    for editor, script in ((team.submitter, "owner's"), (team.lead, "lead's")):
        editor.apply(template(script=script, queue="team"))
        desk.wait(3600)
    desk.api.ok("POST", f"templates/{template_id}/submit/", {}, 201)
    assert scripts() == ["old", "owner's", "lead's", "lead's"]
    assert {each.owner.username for each in Job.objects.all()} == {"mate"}


def test_a_queue_admins_change_to_a_site_admins_template_has_only_the_queue_admins_rights(desk, team):
    [template_id, _] = desk.api.apply(template(script="old", queue="team"), hourly("other"))
    desk.start(hourly("other")).wait(3600)
    team.lead.apply(template(script="new", queue="team"))
    assert "was written by lead, who could not" in message(desk.wait(3600))
    shown = desk.api.get(f"templates/{template_id}/")
    assert (shown["owner"], shown["author"], scripts()) == ("admin", "lead", ["old"])


def test_a_queue_admins_change_to_a_schedule_runs_as_the_queue_admin(desk, team):
    desk.start(cronjob("@every 1h", jobTemplate={"spec": job(queue="team")["spec"]}))
    team.lead.apply(cronjob("@every 1h", jobTemplate={"spec": job(script="new", queue="team")["spec"]}))
    assert desk.wait(3600).job(*desk.running).owner.username == "lead"


def test_a_schedule_does_not_follow_a_templates_name_to_another_owner_unseen(desk, alice, bob):
    [template_id] = alice.apply(template(script="alice's"))
    desk.start(hourly())
    alice.ok("DELETE", f"templates/{template_id}/", status=204)
    bob.apply(template(script="bob's"))
    assert "template stage has been deleted and made again by bob" in message(desk.wait(3600))
    assert (desk.api.send("POST", f"cronjobs/{desk.id}/trigger/").status, scripts()) == (403, [])
    assert desk.api.ok("POST", "apply/", hourly())["results"][0]["action"] == "configured"
    desk.wait(3600)
    assert scripts() == ["bob's"]


def test_a_disabled_authors_template_stops_until_an_admin_applies_it(desk, team):
    shared = template(queue="team")
    team.submitter.apply(shared)
    [flow_id] = desk.api.apply(flow(step("first"), step("a", "first", template="stage")))
    desk.start(hourly())
    User.objects.filter(username="submitter").update(is_active=False)
    assert "the account of submitter is disabled" in desk.finish("first").api.flow(flow_id)["message"]
    assert "the account of submitter is disabled" in message(desk.wait(3600))
    assert team.lead.ok("POST", "apply/", shared)["results"][0]["action"] == "configured"
    assert (len(desk.wait(3600).running), message(desk)) == (1, "")


def test_a_users_template_gains_nothing_in_the_same_queue_either(desk, alice, monkeypatch):
    class NoScripts(AdmissionHook):
        name = "no-scripts"

        def validate(self, manifest, user):
            return "only admins may" if (user, manifest["kind"]) == ("alice", "Job") else None

    def refusal(**fields):
        [template_id] = alice.apply(template(**fields))
        return desk.api.send("POST", f"templates/{template_id}/submit/", {}).refusal[1]

    desk.api.submit(job("keys", spec={"plugins": {"ssh": []}}))
    keys = {"volumes": [{"name": "keys", "secret": {"secretName": "keys-ssh"}}]}
    desk.api.allow(secrets=["keys-ssh"])
    assert "Secret keys-ssh belongs to another user's job" in refusal(pod=keys)
    desk.api.allow(allow=[])
    assert "localProcesses" in refusal()
    desk.api.allow(allow=["localProcesses"])
    monkeypatch.setattr(
        "batchyard.jobs.authorship.hooks_for",
        lambda user: Hooks([NoScripts()], user.username, lambda queue: "default"),
    )
    assert "no-scripts refuses it: only admins may" in refusal()


def test_a_clone_is_held_to_those_who_wrote_the_flow(desk, team):
    inline = step("a", job=job(queue="${{ params.queue }}")["spec"])
    [flow_id] = team.submitter.apply(flow(inline, parameters=[{"name": "queue", "default": "team"}]))
    desk.id = team.lead.ok("POST", f"flows/{flow_id}/clone/", {}, 201)["id"]
    give_role("lead", "submitter", "other")
    assert "was written by submitter" in desk.command("clone", 403, parameters={"queue": "other"})["detail"]
    desk.id = desk.api.ok("POST", f"flows/{desk.id}/clone/", {}, 201)["id"]
    Membership.objects.filter(user__username="submitter").delete()
    assert "was written by submitter" in desk.settle().flow["message"]


def test_stored_work_gets_its_authors_from_the_audit_log(desk, team):
    desk.api.apply(template(script="old", queue="team"))
    team.lead.apply(template(script="new", queue="team"))
    desk.api.apply(using())
    desk.start(hourly())
    admin, lead = (User.objects.get(username=name) for name in ("admin", "lead"))
    JobTemplate.objects.update(author=admin)
    FlowInput.objects.update(authors=[])
    Schedule.objects.update(template_owners={})
    apps = MigrationLoader(None).project_state(("batchyard_jobflow", "0006_stored_authors")).apps
    import_module("batchyard_jobflow.migrations.0006_stored_authors").credit_authors(apps, None)
    assert JobTemplate.objects.get().author == lead
    assert FlowInput.objects.get(key="template/stage").authors == [lead.pk]
    assert Schedule.objects.get().template_owners == {"stage": admin.pk}
    assert len(desk.wait(3600).running) == 2


def test_a_users_template_cannot_name_the_keys_of_its_runners_job_ahead_of_time(desk, alice):
    desk.api.allow(secrets=["keys-ssh"])
    [template_id] = alice.apply(
        template(pod={"volumes": [{"name": "v", "secret": {"secretName": "keys-ssh"}}]})
    )
    desk.api.ok("POST", f"templates/{template_id}/submit/", {}, 201)
    assert desk.api.send("POST", "jobs/", job("keys", spec={"plugins": {"ssh": []}})).status == 409
