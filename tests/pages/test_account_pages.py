import re

import pytest
from django.contrib.auth.models import Group

from batchyard.accounts.models import User
from batchyard.queues.models import Membership
from tests.support.manifests import job, queue
from tests.support.teams import give_role, pages_of


@pytest.fixture
def group(team):
    """`ml` is submitter in `team`, and `outsider` is its member."""
    team.admin.ok("POST", "groups/", {"name": "ml"}, 201)
    team.admin.ok("POST", "groups/ml/members/", {"user": "outsider"})
    team.admin.ok("POST", "memberships/", {"queue": "team", "group": "ml", "role": "submitter"}, 201)
    return Group.objects.get(name="ml")


@pytest.mark.parametrize(
    ("holder", "applies"),
    [
        ("outsider", "is submitter through the group ml"),
        ("submitter", "is submitter through a role in org"),
        ("admin", "is admin as a site admin"),
        ("viewer", None),
    ],
)
def test_a_lower_role_says_which_one_applies(team, group, holder, applies):
    given = {"queue": "team", "role": "viewer"}
    warnings = team.lead.ok("POST", "memberships/", given | {"user": holder}, 201)["warnings"]
    assert [each.endswith(applies) for each in warnings] == [True] * bool(applies)
    page = (
        pages_of("lead").post("/account/roles/", given | {"kind": "user", "name": holder}, follow=True).text
    )
    assert (applies or "The user viewer is viewer in team.") in page
    assert ("But " in page, "But " in pages_of("viewer").get("/account/roles/").text) == (
        bool(applies),
        False,
    )


def test_a_role_from_above_is_not_described_to_an_admin_below(team):
    give_role("outsider", "admin", "team")
    given = {"queue": "team", "role": "viewer", "user": "lead"}
    [warning] = team.outsider.ok("POST", "memberships/", given, 201)["warnings"]
    assert warning.endswith("is admin through a role in a queue above")


def test_removing_a_role_takes_only_the_one_asked_about_and_says_what_is_left(team, group):
    give_role("outsider", "admin", "team")
    path, client = (
        f"/account/roles/{Membership.objects.get(user__username='outsider').pk}/revoke/",
        pages_of("lead"),
    )
    for seen, answer in (("viewer", "nothing was done"), ("admin", "still submitter through the group ml")):
        assert answer in client.post(path, {"seen": seen, "back": "/account/roles/"}, follow=True).text


def test_a_group_that_has_changed_is_not_deleted(team, group):
    client, path = pages_of("admin"), f"/account/groups/{group.pk}/"
    asked = client.get(path).context["state"]
    team.admin.ok("POST", "groups/ml/members/", {"user": "viewer"})
    assert (
        "nothing was done" in client.post(f"{path}delete/", {"seen": asked, "back": path}, follow=True).text
    )
    client.post(f"{path}delete/", {"seen": client.get(path).context["state"]})
    assert not Group.objects.exists()


def test_all_of_a_new_users_errors_show_at_once(team):
    page = pages_of("admin").post("/account/users/", {"username": "Lead", "email": "x", "password": "short"})
    assert set(page.context["form"].errors) == {"username", "email", "password"}


def history(api, query):
    return [(each["action"], each["name"]) for each in api.get(f"audit/?{query}")["results"]][::-1]


@pytest.mark.parametrize("name", ["carol", "123", "null", "zoë"])
def test_a_users_history_has_their_roles_and_groups(team, group, name):
    team.admin.ok("POST", "users/", {"username": name}, 201)
    for each in ("team", "other"):
        give_role(name, "viewer", each)
    client, user = pages_of("admin"), User.objects.get(username=name)
    team.admin.ok("POST", "groups/ml/members/", {"user": name})
    client.post(f"/account/groups/{group.pk}/members/{user.pk}/remove/")
    team.admin.ok("POST", "groups/ml/members/", {"user": name})
    for path in ("groups/ml/", "queues/other/"):
        team.admin.ok("DELETE", path, status=204)
    query = re.search(r'\?([^"]*)">About them', client.get(f"/account/users/{user.pk}/").text)[1]
    actions = ["create", "grant", "grant", "add member", "remove member", "add member", "delete", "revoke"]
    assert [action for action, _ in history(team.admin, query)] == actions
    assert len(client.get(f"/account/audit/?{query}").context["rows"]) == len(actions)
    assert history(team.lead, query) == [("grant", f"user {name}")]


def test_a_groups_history_has_its_roles(team, group):
    assert history(team.admin, "group=ml") == [("create", "ml"), ("add member", "ml"), ("grant", "group ml")]
    assert "/account/audit/?group=ml" in pages_of("admin").get(f"/account/groups/{group.pk}/").text


def test_a_queues_history_has_the_queues_below_it_and_no_other_teams(team):
    team.admin.apply(job("ours", queue="team"), job("theirs", queue="other"), queue("gone", parent="org"))
    team.admin.ok("DELETE", "queues/gone/", status=204)
    assert history(team.admin, "queue=gone") == [("create", "gone"), ("delete", "gone")]
    team.admin.apply(queue("gone"))
    found = history(team.admin, "queue=org")
    assert {name for _, name in found} >= {"org", "team", "ours", "user lead"}
    assert (found.count(("create", "gone")), ("submit", "theirs") in found) == (1, False)
    assert (history(team.lead, "queue=org"), history(team.lead, "queue=other")) == (found, [])
