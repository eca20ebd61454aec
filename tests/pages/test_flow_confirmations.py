"""A button on a flow, a schedule or a template does what its page said, or nothing."""

import html
import re

import pytest

from batchyard_client.commands.flows import delete_template
from batchyard_jobflow.models import Flow, JobTemplate, Schedule
from tests.support.manifests import cronjob, flow, step, template
from tests.support.teams import pages_of


class Button:
    """A button as its page showed it, to be pressed later."""

    def __init__(self, path, command, user="admin"):
        self.client, self.path, self.command = pages_of(user), path, command
        self.page = self.client.get(path).text
        tag = re.search(f'<button[^>]*value="{command}"[^>]*>', self.page)[0]
        attributes = {key: html.unescape(value) for key, value in re.findall(r'data-(\w+)="([^"]*)"', tag)}
        self.seen, self.question = attributes["seen"], attributes.get("confirm")

    def press(self):
        data = {"command": self.command, "seen": self.seen, "back": self.path}
        page = self.client.post(f"{self.path}command/", data, follow=True)
        return [(each.level_tag, each.message) for each in page.context["messages"]]


def using(name):
    return cronjob("@daily", name, flowTemplate={"spec": flow(step("a", template="stage"))["spec"]})


def test_abort_spares_the_always_steps_when_the_policy_aborted_first(desk):
    desk.start(flow(step("a"), step("tidy", "a", when="always"), abort_after=0))
    abort = Button(f"/flows/{desk.id}/", "abort")
    desk.finish("a", code=1)
    assert abort.press() == [("warning", "Flow flow has been aborted meanwhile; nothing was done.")]
    assert desk.settle().running == ["tidy"]
    abort_all = Button(abort.path, "abort")
    assert abort_all.question.startswith("Stop even")
    assert (abort_all.press(), desk.settle().running) == ([], [])


def test_a_step_ending_does_not_void_an_abort(desk):
    abort = Button(f"/flows/{desk.start(flow(step('a'), step('b', 'a'))).id}/", "abort")
    desk.finish("a")
    assert (abort.press(), desk.settle().flow["phase"]) == ([], "Aborted")


@pytest.mark.parametrize("command", ["abort", "suspend", "delete"])
def test_a_command_after_the_end_says_so(desk, command):
    button = Button(f"/flows/{desk.start(flow(step('a'))).id}/", command)
    desk.finish("a")
    assert button.press() == [
        ("warning", "Flow flow has ended meanwhile, and is Completed; nothing was done.")
    ]
    assert Flow.objects.get().phase == "Completed"


@pytest.mark.parametrize("command", ["retry", "delete"])
def test_a_command_on_a_failed_flow_lapses_once_it_is_retried(desk, command):
    button = Button(f"/flows/{desk.start(flow(step('a'))).finish('a', code=1).id}/", command)
    desk.command("retry")
    assert "has been retried meanwhile" in button.press()[0][1]
    desk.wait(1).finish("a", code=1)
    assert "has ended meanwhile" in button.press()[0][1]
    assert Flow.objects.get().phase == "Failed"


def test_run_now_asks_before_it_goes_against_the_concurrency_policy(desk):
    path = f"/flows/schedules/{desk.start(cronjob('@yearly', concurrencyPolicy='Forbid')).id}/"
    first = Button(path, "trigger")
    assert first.question is None
    assert [first.press()[0][0] for _ in range(2)] == ["success", "warning"]
    second = Button(path, "trigger")
    assert "concurrency policy is Forbid" in second.question
    assert [second.press()[0][0] for _ in range(2)] == ["success", "warning"]
    assert len(desk.running) == 2
    third = Button(path, "trigger")
    desk.finish(*desk.running)
    assert third.press()[0][0] == "success"


@pytest.mark.parametrize("command", ["trigger", "resume", "delete"])
def test_a_command_on_a_schedule_lapses_once_it_is_edited(desk, command):
    button = Button(f"/flows/schedules/{desk.start(cronjob('@yearly', suspend=True)).id}/", command)
    desk.start(cronjob("@hourly", suspend=True))
    assert "nothing was done" in button.press()[0][1]
    assert (Schedule.objects.get().is_suspended, desk.running) == (True, [])


def test_deleting_a_template_holds_only_for_the_schedules_that_it_named(api):
    key = api.apply(template(), template("other"), using("nightly"), cronjob("@daily", "unrelated"))[0]
    delete = Button(f"/flows/templates/{key}/", "delete")
    assert "of this name: nightly. " in delete.question
    api.apply(using("weekly"))
    assert "nothing was done" in delete.press()[0][1]
    delete = Button(delete.path, "delete")
    assert "nightly, weekly. " in delete.question
    assert delete.press()[0][0] == "success"
    assert JobTemplate.objects.get().name == "other"


def test_a_schedule_that_the_user_may_not_view_is_counted_but_not_named(team):
    [key] = team.submitter.apply(template(queue="team"))
    spec = flow(step("a", template="stage", patch={"jobSpec": {"queue": "default"}}))["spec"]
    [secret] = team.lead.apply(cronjob("@daily", "secret", flowTemplate={"spec": spec}))
    Schedule.objects.update(queue="elsewhere")
    delete = Button(f"/flows/templates/{key}/", "delete", "submitter")
    assert "of this name: 1 that you may not view. " in delete.question
    assert not any(text in delete.page for text in ("secret", secret))
    assert team.submitter.get(f"templates/{key}/")["usedBy"] == {"cronjobs": [], "others": 1}
    assert team.viewer.get(f"templates/{key}/")["usedBy"] == {"cronjobs": [], "others": 0}


def test_a_schedule_uses_only_one_of_the_templates_with_a_name(team):
    def users(key):
        return team.admin.get(f"templates/{key}/")["usedBy"]["cronjobs"]

    own, _ = team.submitter.apply(template(queue="team"), using("nightly"))
    [other] = team.viewer.apply(template())
    assert (users(own), users(other)) == (["nightly"], [])
    for user, key in ((team.submitter, own), (team.viewer, other)):
        user.ok("DELETE", f"templates/{key}/", status=204)
    assert users(team.admin.apply(template(queue="team"))[0]) == ["nightly"]


def test_the_command_line_warns_of_the_schedules_too(api, sdk, capsys):
    key, _ = api.apply(template(), using("nightly"))
    delete_template(sdk, key, None)
    assert "cannot run without a template named stage: nightly" in capsys.readouterr().err
    assert not JobTemplate.objects.exists()
