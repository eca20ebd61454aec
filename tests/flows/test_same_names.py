"""Users may each have a template or a flow of one name, and nobody gets the wrong one."""

from importlib import import_module
from pathlib import Path

import pytest
from django.apps import apps

from batchyard.core.errors import Invalid
from batchyard.jobs.models import Job
from batchyard_client import Client
from batchyard_jobflow.models import FlowInput, JobTemplate
from tests.support.api import api_for
from tests.support.manifests import cronjob, flow, step, template
from tests.support.teams import give_role

EXAMPLES = Path(__file__).parents[2] / "examples"
USING = flow(step("a", template="stage"))
HOURLY = cronjob("@every 1h", flowTemplate={"spec": USING["spec"]})


@pytest.fixture
def mate(team):
    mate = api_for("mate")
    give_role("mate", "submitter", "team")
    return mate


def stage(script):
    return template(script=script, queue="team")


def runs():
    jobs = Job.objects.order_by("id").values_list("owner__username", "spec")
    return [(who, spec["tasks"][0]["template"]["spec"]["containers"][0]["command"][-1]) for who, spec in jobs]


@pytest.mark.parametrize("name", ["train-and-publish", "pipeline"])
def test_users_and_admins_apply_an_example_while_anothers_run_of_it_goes_on(desk, alice, bob, name):
    users = {"alice": alice, "bob": bob, "admin": desk.api}
    for who, api in users.items():
        text = (EXAMPLES / f"{name}.yaml").read_text().replace("image: ", f"workingDir: /{who}, image: ", 1)
        text = text.replace(f"/{who}, image: python", f"/{who}\n              image: python")
        results = api.ok("POST", "apply/", text.encode())["results"]
        assert [each["action"] for each in results] == ["created", "created"]
    desk.settle()
    written = {
        (job.owner.username, job.spec["tasks"][0]["template"]["spec"]["containers"][0]["workingDir"])
        for job in Job.objects.all()
    }
    assert written == {(who, f"/{who}") for who in users}
    assert set(JobTemplate.objects.values_list("owner__username", "author__username")) == {
        (who, who) for who in users
    }


@pytest.mark.parametrize("name", ["hello", "pytorch-all-reduce"])
def test_a_second_user_applies_an_example_job_once_the_first_has_ended(alice, bob, name):
    for api in (alice, bob):
        [result] = api.ok("POST", "apply/", (EXAMPLES / f"{name}.yaml").read_bytes())["results"]
        assert (result["action"], api.cancel(result["id"])["phase"]) == ("created", "Terminated")


def test_a_newer_template_of_the_name_takes_over_no_reference(desk, team, mate):
    team.submitter.apply(stage("first"))
    desk.api = mate
    [schedule, original] = mate.apply(HOURLY, USING)
    desk.settle()
    [warning] = mate.ok("POST", "apply/", stage("second"))["warnings"]
    assert "submitter's of the same name is not changed" in warning
    desk.wait(3600)
    mate.ok("POST", f"flows/{original}/clone/", {}, 201)
    desk.settle()
    team.lead.apply(USING)
    desk.settle()
    assert runs() == [("mate", "first")] * 3 + [("lead", "first")]
    mate.apply(HOURLY)
    mate.ok("POST", f"cronjobs/{schedule}/trigger/", {}, 201)
    desk.settle()
    assert runs()[-1] == ("mate", "second")


def test_an_admin_changes_the_template_and_the_schedule_that_they_name(desk, team, mate):
    team.submitter.apply(stage("first"))
    [second, schedule] = mate.apply(stage("second"), HOURLY)
    [warning] = team.lead.ok("PUT", f"templates/{second}/", stage("mended"))["warnings"]
    assert "changes mate's template stage" in warning
    team.lead.apply(HOURLY | {"spec": HOURLY["spec"] | {"schedule": "@daily"}})
    team.lead.ok("POST", f"cronjobs/{schedule}/trigger/", {}, 201)
    desk.settle()
    team.submitter.apply(USING)
    desk.settle()
    assert runs() == [("lead", "mended"), ("submitter", "first")]


def test_a_command_takes_a_name_for_the_callers_own(team, mate, sdk):
    def id_for(api, route, name):
        return getattr(Client(sdk.server.url, api.token), route).id_of(name)

    first, second = (api.apply(stage("true"), USING) for api in (team.submitter, mate))
    for api, ids in ((team.submitter, first), (mate, second)):
        assert [id_for(api, "templates", "stage"), id_for(api, "flows", "flow")] == ids
    assert id_for(team.viewer, "templates", "stage") == first[0]
    with pytest.raises(Invalid, match=f"{second[1]} .mate., {first[1]} .submitter."):
        id_for(team.viewer, "flows", "flow")


def test_stored_flows_learn_whose_templates_they_used(api, alice):
    alice.apply(template())
    api.apply(USING, flow(step("a"), name="without"))
    records = FlowInput.objects.filter(key="templateOwners")
    expected = list(records.values_list("flow", "content"))
    records.delete()
    import_module("batchyard_jobflow.migrations.0010_names_by_owner").record_template_owners(apps, None)
    assert (list(records.values_list("flow", "content")), len(expected)) == (expected, 1)
