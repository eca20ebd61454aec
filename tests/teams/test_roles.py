import pytest
from django.contrib.auth.models import Group

from batchyard.accounts.models import AuditEntry, User
from batchyard.manifests.field import Field
from batchyard.queues.models import Membership
from batchyard.queues.policy import current_policy
from batchyard.teams.memberships import grant
from tests.support.manifests import GPU, cronjob, flow, job, priority_class, queue, step, template
from tests.support.teams import give_role


def names(api, route):
    return sorted(each["name"] for each in api.get(f"{route}/")["results"])


def test_a_role_holds_below_its_queue_and_nowhere_else(team):
    team.admin.apply(job("ours", queue="team"), job("theirs", queue="other"), job("common"))
    assert names(team.viewer, "jobs") == ["ours"]
    assert names(team.viewer, "queues") == ["default", "org", "team"]
    assert (names(team.outsider, "jobs"), names(team.outsider, "queues")) == ([], ["default"])
    assert team.submitter.send("POST", "jobs/", job(queue="other")).status == 403


def test_the_highest_of_a_users_and_their_groups_roles_counts(team):
    Group.objects.create(name="ml").user_set.add(User.objects.get(username="viewer"))
    assert team.viewer.send("POST", "jobs/", job(queue="team")).status == 403
    grant(User.objects.get(username="lead"), Field({"queue": "team", "group": "ml", "role": "submitter"}))
    assert team.viewer.send("POST", "jobs/", job(queue="team")).status == 201


def test_who_has_lost_their_role_can_stop_their_job_but_not_start_it(team):
    job_id = team.submitter.submit(job(queue="team"))
    Membership.objects.filter(user__username="submitter").delete()
    team.submitter.command(job_id, "suspend")
    team.submitter.command(job_id, "resume", 403)
    team.lead.command(job_id, "resume")


def test_a_queue_admin_divides_quota_below_their_queue(team):
    halves = [queue(name, parent="org", deserved={GPU: 4}, guarantee={GPU: 1}) for name in ("team", "new")]
    team.lead.apply(*halves, queue("newer", parent="new"))
    team.lead.ok("DELETE", "queues/newer/", status=204)
    assert names(team.lead, "queues") == ["default", "new", "org", "team"]


@pytest.fixture
def lab(team):
    """A parent with no quota of its own, whose admin is `lead`."""
    amounts = {"deserved": {GPU: 8}, "guarantee": {GPU: 2, f"{GPU}@A100": 1}}
    team.admin.apply(queue("lab"), *(queue(name, parent="lab", **amounts) for name in "ab"))
    give_role("lead", "admin", "lab")
    return team


def child(name, deserved, guarantee=2, model=1):
    return queue(
        name, parent="lab", deserved={GPU: deserved}, guarantee={GPU: guarantee, f"{GPU}@A100": model}
    )


def test_quota_moves_among_children_in_one_step(lab):
    assert lab.lead.ok("POST", "apply/", [child("b", 12, 4, 2), child("a", 4, 0, 0)])["warnings"] == []
    assert lab.lead.get("queues/lab/")["spec"]["deserved"] == {}
    assert lab.lead.send("POST", "apply/", [child("a", 5, 0, 0)]).status == 403


@pytest.mark.parametrize("way", ["lowered", "deleted", "moved"])
def test_a_queue_admin_neither_loses_nor_gains_what_they_take_from_a_child(lab, way):
    if way == "deleted":
        lab.lead.ok("DELETE", "queues/a/", status=204)
    else:
        edit = child("a", 0, 0, 0) if way == "lowered" else queue("a", parent="org")
        assert f"keeps its deserved of 16 {GPU}" in str(lab.lead.ok("POST", "apply/", edit)["warnings"])
    assert lab.lead.get("audit/?name=lab&kind=Queue")["results"][0]["who"] == "lead"
    assert lab.lead.ok("POST", "apply/", child("b", 16, 4, 2))["warnings"] == []
    for more in (child("b", 16, 5, 2), child("b", 16, 4, 3)):
        assert lab.lead.send("POST", "apply/", more).status == 403
    assert "but queue lab has 16" in lab.lead.ok("POST", "apply/", child("b", 99, 4, 2))["warnings"][0]
    assert current_policy().tree.deserved["lab"] == {GPU: 16_000}


def test_a_parent_follows_its_children_down_for_whoever_may_edit_it(lab):
    lab.admin.apply(child("a", 4))
    assert current_policy().tree.deserved["lab"] == {GPU: 12_000}


@pytest.mark.parametrize(
    "edit",
    [
        queue("org", deserved={GPU: 9}),
        queue("mine"),
        queue("team"),
        queue("team", parent="other"),
        queue("other", parent="org"),
        queue("team", parent="org", guarantee={GPU: 3}),
        queue("team", parent="org", deserved={"cpu": 1}),
        queue("team", parent="org", reclaimable=False),
        queue("team", parent="org", access={"allow": ["privileged"]}),
        queue("x") | {"metadata": {"name": "x", "annotations": {"volcano.sh/hierarchy": "root/top/x"}}},
        priority_class("mine", 1),
    ],
)
def test_a_queue_admin_gains_nothing(team, edit):
    before = team.admin.get("queues/")
    assert team.lead.send("POST", "apply/", edit).status == 403
    assert team.admin.get("queues/") == before


ASKED = {
    "privileged": {"securityContext": {"privileged": True}},
    "capabilities": {"securityContext": {"capabilities": {"add": ["IPC_LOCK"]}}},
    "hostNamespaces": {"pod": {"hostPID": True}},
    "hostPath": {"pod": {"volumes": [{"name": "root", "hostPath": {"path": "/"}}]}},
    "nodeName": {"pod": {"nodeName": "n1"}},
    "reservedLabels": {},
}


@pytest.mark.parametrize("privilege", ASKED)
def test_a_privilege_needs_allowing_on_the_queue_or_above(team, privilege):
    asking = job(queue="team", **ASKED[privilege])
    if privilege == "reservedLabels":
        asking["spec"]["tasks"][0]["template"]["metadata"] = {"labels": {"batchyard.io/job": "other"}}
    status, detail = team.admin.send("POST", "jobs/", asking).refusal
    assert (status, "spec.tasks[0].template." in detail, detail.endswith(privilege)) == (403, True, True)
    team.admin.apply(queue("org", access={"allow": [privilege]}))
    team.admin.apply(queue("org", weight=2))
    team.submitter.submit(asking)


@pytest.mark.parametrize(
    "fields",
    [
        {"namespace": "kube-system"},
        {"pod": {"serviceAccountName": "root"}},
        {"pod": {"serviceAccount": "root"}},
        {"spec": {"priorityClassName": "high"}},
        {"pod": {"priorityClassName": "system-node-critical"}},
    ],
)
def test_a_queue_names_its_namespaces_accounts_and_highest_priority(api, fields):
    api.apply(priority_class("high", 11))
    api.allow(maxPriority=10, allow=["criticalPriority"])
    assert api.send("POST", "jobs/", job(**fields)).status == 403
    api.allow(maxPriority=None, namespaces=["*"], serviceAccounts=["root", "default"])
    api.submit(job(**fields))


def test_no_road_leads_around_the_rules(desk):
    api, host = desk.api, {"pod": {"hostPID": True}}
    api.apply(priority_class("high", 11))
    api.allow(allow=["hostNamespaces"], maxPriority=10)
    old, plain = api.apply(job("old", **host), job("plain"))
    [schedule] = api.apply(cronjob("* * * * *", jobTemplate={"spec": job(**host)["spec"]}))
    api.allow(allow=[])
    [chosen] = api.apply(
        template(parameters=[{"name": "on", "default": False}], pod={"hostPID": "${{ params.on }}"})
    )
    patch = {"jobSpec": {"tasks": [{"name": "worker", "template": {"spec": {"hostPID": True}}}]}}
    roads = [
        (f"jobs/{old}/clone/", {}),
        (f"jobs/{old}/restart/", {}),
        (f"jobs/{plain}/priority/", {"priorityClassName": "high"}),
        (f"templates/{chosen}/submit/", {"parameters": {"on": True}}),
        (f"cronjobs/{schedule}/trigger/", {}),
        ("flows/", flow(step("a", template="stage", patch=patch))),
        ("flows/", flow(step("a", template="stage", parameters={"on": True}))),
        ("cronjobs/", cronjob("@daily", "new", jobTemplate={"spec": job(**host)["spec"]})),
    ]
    assert [api.send("POST", *road).status for road in roads] == [403] * len(roads)

    late = step(
        "b", "a", template="stage", forEach="${{ steps.a.outputs.on }}", parameters={"on": "${{ item }}"}
    )
    api.allow(allow=["hostNamespaces"])
    desk.start(flow(step("a"), late))
    api.allow(allow=[])
    assert "does not allow the host's" in desk.finish("a", output="on=[true]").flow["message"]
    assert "does not allow the host's" in desk.wait(60).api.get(f"cronjobs/{schedule}/")["message"]
    assert desk.running == ["old", "plain"]


def test_changes_are_audited_with_who_before_and_after(team):
    AuditEntry.objects.all().delete()
    team.lead.apply(queue("team", parent="org", weight=3))
    team.lead.cancel(team.submitter.submit(job(queue="team")))
    team.lead.ok("POST", "apply/?dryRun=true", queue("team", parent="org", weight=4))
    edit, submission, cancel = AuditEntry.objects.order_by("id")
    assert (edit.who, edit.before["spec"]["weight"], edit.after["spec"]["weight"]) == ("lead", 1, 3)
    assert (submission.who, submission.action, submission.queue) == ("submitter", "submit", "team")
    assert (cancel.who, cancel.before["phase"], cancel.after["phase"]) == ("lead", "Pending", "Terminated")
