"""Groups and roles as manifests, and the commands that administer them."""

import json

import pytest
from django.contrib.auth.models import Group

from batchyard.accounts.models import AuditEntry, Identity, User
from batchyard.queues.models import Membership
from tests.support.manifests import group, labelled, node, queue, queue_role
from tests.support.teams import give_role, pages_of, publish_cluster


def apply(api, *manifests):
    answer = api.ok("POST", "apply/", list(manifests))
    return [each["action"] for each in answer["results"]], answer["warnings"]


def roles(queue_name):
    return {each.holder: each.role for each in Membership.objects.filter(queue__name=queue_name)}


def members(name):
    return set(Group.objects.get(name=name).user_set.values_list("username", flat=True))


def test_one_file_sets_a_team_up_with_the_audit_entries_of_the_pages(api, alice):
    team = [queue_role("staff", "lab", "submitter", groups=["Lab"]), group("Lab", "alice"), queue("lab")]
    assert apply(api, *team) == (["created"] * 3, [])
    assert alice.get("me/")["roles"] == {"lab": "submitter"}
    assert apply(api, *team) == (["unchanged"] * 3, [])
    assert list(
        AuditEntry.objects.exclude(kind="Queue").order_by("id").values_list("action", "kind", "name", "queue")
    ) == [
        ("create", "Group", "Lab", ""),
        ("add member", "Group", "Lab", ""),
        ("grant", "Membership", "group Lab", "lab"),
        ("create", "QueueRole", "staff", "lab"),
    ]
    assert apply(api, labelled(group("Lab"))) == (["configured"], [])
    assert alice.get("me/")["roles"] == {}
    assert pages_of("admin").get("/account/audit/").status_code == 200


def test_members_from_sign_on_stay_the_providers(api, alice, bob):
    api.apply(group("lab"))
    lab, user = Group.objects.get(), User.objects.get(username="alice")
    lab.user_set.add(user)
    Identity.objects.create(user=user, issuer="i", subject="s").groups.add(lab)
    assert apply(api, group("lab")) == (["unchanged"], [])
    api.apply(group("lab", "bob"))
    assert members("lab") == {"alice", "bob"}
    assert api.get("groups/lab/")["manifest"]["spec"]["members"] == ["bob"]


def test_a_user_who_has_not_logged_in_yet_gets_nothing_until_the_next_apply(api):
    files = [group("lab", "carol"), queue_role("r", "default", "admin", ["carol"])]
    _, warnings = apply(api, *files)
    assert len(warnings) == 2 and all("there is no user carol yet" in each for each in warnings)
    assert apply(api, *files)[0] == ["unchanged"] * 2
    User.objects.create(username="carol")
    assert (members("lab"), roles("default")) == (set(), {})
    assert apply(api, *files) == (["configured"] * 2, [])
    assert (members("lab"), roles("default")) == ({"carol"}, {"user carol": "admin"})


def test_a_queue_role_changes_only_its_own_holders_and_undoes_changes_to_them(team):
    give_role("viewer", "admin", "other")
    both = queue_role("r", "other", "submitter", ["lead", "outsider"])
    team.admin.apply(both)
    give_role("lead", "viewer", "other")
    assert team.admin.get("queueroles/r/")["manifest"]["spec"]["users"] == ["outsider"]
    actions, [warning] = apply(team.admin, queue_role("r", "other", "submitter", ["lead"]))
    assert actions == ["configured"] and "takes the user lead out of QueueRole other:viewer" in warning
    assert roles("other") == {"user viewer": "admin", "user lead": "submitter"}
    team.admin.apply(
        queue_role("r", "team", "submitter", ["outsider"]), queue_role("other:admin", "other", "admin")
    )
    assert (roles("other"), roles("team")) == ({}, {"user outsider": "submitter"})
    [seen] = team.lead.get("audit/?kind=QueueRole")["results"]
    assert (seen["action"], seen["before"]) == ("create", None)


def test_diff_shows_an_admin_the_roles_that_remain_when_they_leave(team, cli):
    shown = cli("diff -f -", [queue_role("org:admin", "org", "admin", ["viewer"])], by=team.lead, status=1)
    assert shown.endswith("   users:\n-  - lead\n+  - viewer\n")


def test_the_editor_checks_and_applies_groups(api):
    pages, text = pages_of("admin"), {"manifests": json.dumps(group("lab", "admin"))}
    assert b"created" in pages.post("/submit/yaml/", text | {"check": ""}).content
    assert not Group.objects.exists()
    assert pages.post("/submit/yaml/", text).url == "/account/groups/"
    assert members("lab") == {"admin"}


def test_a_holder_moves_between_queue_roles_in_one_step_even_the_admin_who_applies_them(team):
    def files(admin, viewer):
        return queue_role("admins", "org", "admin", [admin]), queue_role("viewers", "org", "viewer", [viewer])

    team.lead.apply(*files("lead", "viewer"))
    assert apply(team.lead, *files("viewer", "lead")) == (["configured"] * 2, [])
    assert roles("org") == {"user viewer": "admin", "user lead": "viewer", "user submitter": "submitter"}


REFUSALS = {
    "group by a queue admin": ([group("g")], 403, "only a site admin may manage groups"),
    "another team's queue": (
        [queue_role("r", "other", "admin", ["lead"])],
        403,
        "only an admin of queue other",
    ),
    "another team's name": ([queue_role("theirs", "team", "viewer")], 409, "use another name"),
    "another team's default name": (
        [queue_role("other:admin", "team", "admin")],
        400,
        "or else be team:admin",
    ),
    "unknown group": ([queue_role("r", "team", "viewer", groups=["g"])], 400, "there is no group g"),
    "unknown role": ([queue_role("r", "team", "owner")], 400, "must be one of viewer, submitter, admin"),
    "names in one item": ([queue_role("r", "team", "viewer", ["a, b"])], 400, "each name as an item"),
    "two roles": (
        [queue_role(role, "team", role, ["outsider"]) for role in ("viewer", "admin")],
        400,
        "keep only the higher",
    ),
}


def test_refusals_change_nothing(team):
    team.admin.apply(queue_role("theirs", "other", "viewer", ["outsider"]))
    entries = AuditEntry.objects.count()
    for name, (manifests, status, message) in REFUSALS.items():
        answer = team.lead.send("POST", "apply/", manifests)
        assert answer.status == status and message in answer.json["detail"], name
    assert (
        team.submitter.send("POST", "apply/", queue_role("r", "team", "admin", ["submitter"])).status == 403
    )
    assert {team.lead.send(method, "queueroles/theirs/").status for method in ("GET", "DELETE")} == {404}
    assert AuditEntry.objects.count() == entries


def test_a_group_that_looks_like_another_is_refused_at_its_name(api):
    api.apply(group("lab"))
    assert (
        "metadata.name: there is a group lab already" in api.send("POST", "apply/", group("Lab")).refusal[1]
    )


def test_roles_that_were_given_by_hand_are_listed_page_by_page(team):
    first = team.viewer.get("queueroles/?limit=2")
    rest = team.viewer.get(first["next"].partition("/api/v1/")[2])
    assert [each["name"] for each in first["results"] + rest["results"]] == [
        "org:admin",
        "org:submitter",
        "org:viewer",
    ]
    assert rest["next"] is None and team.outsider.get("queueroles/")["results"] == []


def test_commands_administer_users_groups_and_roles(api, cli):
    cli("user create carol --email carol@example.com --ask-password", "a long passphrase\n")
    assert User.objects.get(username="carol").check_password("a long passphrase")
    assert "too short" in cli("user password carol", "\n", status=1)
    cli("group create 'Lab staff'")
    cli("group add 'Lab staff' carol admin")
    cli("group remove 'Lab staff' admin")
    cli("group remove 'Lab staff' ..", status=1)
    cli("role grant submitter --queue default --group 'Lab staff'")
    cli("role grant viewer --queue default --user carol")
    assert "has no role" in cli("role revoke --queue default --user ''", status=1)
    cli("role revoke --queue default --user carol")
    cli("user set carol --admin")
    cli("user disable carol")
    assert cli("get user carol").split()[-8:] == [
        "LOGIN",
        "carol",
        "carol@example.com",
        "yes",
        "disabled",
        "Lab",
        "staff",
        "never",
    ]
    assert cli("get roles").splitlines()[1].split() == [
        "default:submitter",
        "default",
        "submitter",
        "Lab",
        "staff",
    ]
    cli("delete queuerole default:submitter")
    assert (roles("default"), members("Lab staff")) == ({}, {"carol"})
    cli("delete group 'Lab staff'")
    assert not Group.objects.exists()
    assert "user disable" in cli("delete user carol", status=2)


@pytest.mark.django_db(transaction=True)
def test_get_lists_nodes_by_label(api, cli):
    publish_cluster(node("a", cpu=4, memory="8Gi", gpu=2, labels={"pool": "gpu"}), node("b"))
    [_, row] = cli("get nodes -l pool=gpu").splitlines()
    assert row.startswith("a     Ready") and "gpu=2" in row
