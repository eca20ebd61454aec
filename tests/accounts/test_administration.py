import io
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.auth.models import Group
from django.core.management import call_command
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from batchyard.accounts.models import AuditEntry, User
from batchyard.accounts.users import change_user
from batchyard.core.errors import Conflict
from batchyard.manifests.field import Field
from batchyard.queues.models import Membership
from batchyard.teams.audit_log import differences
from tests.support.api import api_for
from tests.support.manifests import GPU, job, queue
from tests.support.teams import give_role, pages_of

PASSWORD = "long enough by far"


def can_log_in(name, password):
    return Client().post("/login/", {"username": name, "password": password}).status_code == 302


def test_a_site_admin_manages_a_user_and_the_record_holds_no_password(api):
    api.ok("POST", "users/", {"username": "carol", "password": PASSWORD}, 201)
    assert can_log_in("carol", PASSWORD)
    assert api.send("POST", "users/", {"username": "carol"}).status == 409
    browser = pages_of("carol")
    assert api.ok("PATCH", "users/carol/", {"admin": True, "password": f"{PASSWORD}!"})["admin"]
    assert browser.get("/account/").status_code == 302
    api.ok("PATCH", "users/carol/", {"active": False})
    assert not can_log_in("carol", f"{PASSWORD}!")
    entries = api.get("audit/?kind=User&name=carol")["results"]
    assert [each["action"] for each in entries] == [
        "change",
        "set password",
        "change",
        "set password",
        "create",
    ]
    assert entries[0]["changes"] == [{"field": "active", "before": True, "after": False}]
    assert not any(each in str(entries) for each in (PASSWORD, User.objects.get(username="carol").password))


def test_djangos_own_commands_are_audited(api, monkeypatch):
    monkeypatch.setattr("getpass.getpass", lambda prompt: PASSWORD)
    call_command("createsuperuser", username="root", email="", interactive=False, stdout=io.StringIO())
    call_command("changepassword", "root", stdout=io.StringIO())
    assert can_log_in("root", PASSWORD)
    assert [each["action"] for each in api.get("audit/?name=root")["results"]] == ["set password", "create"]


@pytest.mark.parametrize("change", [{"admin": False}, {"active": False}])
def test_the_last_active_site_admin_stays(api, change):
    User.objects.create(username="gone", is_superuser=True, is_active=False)
    assert api.send("PATCH", "users/admin/", change).status == 409
    api.ok("PATCH", "users/gone/", {"active": True})
    api.ok("PATCH", "users/admin/", change)


@pytest.mark.django_db(transaction=True)
def test_of_two_admins_who_remove_each_other_at_once_one_stays():
    admins = [User.objects.create(username=name, is_superuser=True) for name in "ab"]

    def remove(user, other):
        try:
            return change_user(user, other, Field({"admin": False})) and "done"
        except Conflict:
            return "refused"
        finally:
            connection.close()

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(remove, admins, admins[::-1])) == ["done", "refused"]


def test_a_groups_role_holds_for_its_members_until_they_or_it_go(team):
    team.admin.ok("POST", "groups/", {"name": "ML team"}, 201)
    team.lead.ok("POST", "memberships/", {"queue": "org", "group": "ML team", "role": "submitter"}, 201)
    for path in ("groups/ML team/members/outsider/", "groups/ML team/"):
        assert team.admin.ok("POST", "groups/ML team/members/", {"user": "outsider"})["size"] == 1
        assert team.outsider.get("me/")["roles"] == {"org": "submitter", "team": "submitter"}
        assert [each["username"] for each in team.admin.get("users/?group=ML team")["results"]] == [
            "outsider"
        ]
        team.admin.ok("DELETE", path, status=204)
        assert team.outsider.get("me/")["roles"] == {}
    assert team.lead.get("audit/?action=revoke")["results"][0]["name"] == "group ML team"


def test_a_queue_admin_manages_the_roles_of_their_subtree_only(team):
    give_role("outsider", "viewer", "other")
    elsewhere = Membership.objects.get(queue__name="other").pk
    role = {"user": "outsider", "role": "admin"}
    assert {
        team.lead.send("POST", "memberships/", role | {"queue": each}).status for each in ("other", "no")
    } == {403}
    assert team.lead.send("DELETE", f"memberships/{elsewhere}/").status == 404
    assert pages_of("lead").post(f"/account/roles/{elsewhere}/revoke/").status_code == 404
    assert "outsider" not in pages_of("lead").get("/account/roles/?queue=other").text
    path = f"memberships/{team.lead.ok('POST', 'memberships/', role | {'queue': 'team'}, 201)['id']}/"
    assert [each.send("DELETE", path).status for each in (team.viewer, team.lead)] == [403, 204]


def test_only_site_admins_manage_users_and_groups(team):
    group, user = Group.objects.create(name="ml").pk, User.objects.get(username="lead").pk
    routes = [
        *(("GET", each, None) for each in ("users/", "users/lead/", "groups/", "groups/ml/")),
        ("POST", "users/", {"username": "new"}),
        ("PATCH", "users/lead/", {"admin": True}),
        ("POST", "users/admin/revoke-tokens/", None),
        ("POST", "groups/", {"name": "new"}),
        ("POST", "groups/ml/members/", {"user": "lead"}),
        ("DELETE", "groups/ml/members/lead/", None),
        ("DELETE", "groups/ml/", None),
    ]
    assert {team.lead.send(*each).status for each in routes} == {403}
    pages = ["users/", f"users/{user}/", "groups/", f"groups/{group}/"]
    commands = [f"users/{user}/command/", f"groups/{group}/delete/", f"groups/{group}/members/{user}/remove/"]
    browser = pages_of("lead")
    assert {browser.get(f"/account/{each}").status_code for each in pages} == {403}
    assert {browser.post(f"/account/{each}").status_code for each in pages + commands} == {403}


def test_a_queue_admin_reads_the_record_of_their_subtree_only(team):
    team.admin.submit(job("private", queue="other"))
    team.admin.apply(queue("former"))
    team.admin.ok("DELETE", "queues/former/", status=204)
    team.lead.apply(queue("former", parent="org"), queue("team", parent="org", deserved={GPU: 3}))
    assert {each["queue"] for each in team.lead.get("audit/")["results"]} == {"org", "team", "former"}
    assert [each["who"] for each in team.lead.get("audit/?name=former")["results"]] == ["lead"]
    assert team.lead.send("GET", f"audit/{AuditEntry.objects.get(name='private').pk}/").status == 404
    page = pages_of("lead").get("/account/audit/").text
    assert ("spec.deserved.nvidia.com/gpu" in page, "private" in page) == (True, False)
    assert team.submitter.send("GET", "audit/").status == 403
    assert pages_of("submitter").get("/account/audit/").status_code == 403
    assert team.admin.get("audit/?before=2020-01-01")["results"] == []
    assert len(team.admin.get("audit/?since=2020-01-01&limit=2")["results"]) == 2


def test_a_difference_names_the_fields_that_changed():
    before = {"same": 1, "gone": {"a": 0}, "tasks": [{"replicas": 1}], "allow": ["x"]}
    after = {"same": 1, "tasks": [{"replicas": 2}, {"name": "b"}], "allow": []}
    assert list(differences(before, after)) == [
        *(
            ("gone.a", 0, None),
            ("tasks[0].replicas", 1, 2),
            ("tasks[1].name", None, "b"),
            ("allow", ["x"], []),
        )
    ]


def test_the_pages_do_what_the_routes_do(team):
    browser = pages_of("admin")

    def send(path, **form):
        answer = browser.post(path, form, follow=True)
        assert (answer.status_code, "note bad" in answer.text) == (200, False), answer.text
        return answer.request["PATH_INFO"]

    user = send("/account/users/", username="carol")
    send(user, password=PASSWORD, again=PASSWORD)
    send(f"{user}command/", command="promote")
    group = send("/account/groups/", name="ml")
    send(group, user="carol")
    send("/account/roles/", queue="team", kind="group", name="ml", role="viewer")
    assert can_log_in("carol", PASSWORD)
    assert {"admin": True, "groups": ["ml"]}.items() <= team.admin.get("users/carol/").items()
    assert "to the group ml" in pages_of("carol").get("/account/").text
    send(f"/account/roles/{Membership.objects.get(group__name='ml').pk}/revoke/")
    send(f"{group}members/{user.split('/')[-2]}/remove/")
    assert team.admin.get("groups/ml/")["size"] == 0
    send(f"{group}delete/")
    send(f"{user}command/", command="disable")
    refused = browser.post(
        f"/account/users/{User.objects.get(username='admin').pk}/command/", {"command": "demote"}, follow=True
    )
    assert "last active site admin" in refused.text
    wrong = browser.post(
        "/account/roles/", {"queue": "team", "kind": "user", "name": "<b>", "role": "viewer"}
    )
    assert wrong.context["form"].errors == {"name": ["there is no user <b>"]}
    assert "<b>" not in wrong.text


@pytest.mark.django_db
def test_changing_ones_password_logs_only_the_other_browsers_out():
    User.objects.create_user("carol", password="old")
    here, there = pages_of("carol"), pages_of("carol")
    form = {"current": "old", "password": PASSWORD, "again": PASSWORD}
    for name, wrong in (
        ("current", {"current": "x"}),
        ("again", {"again": "x"}),
        ("password", {"password": "x", "again": "x"}),
    ):
        assert list(here.post("/account/password/", form | wrong).context["form"].errors) == [name]
    here.post("/account/password/", form)
    assert [each.get("/account/").status_code for each in (here, there)] == [200, 302]
    assert can_log_in("carol", PASSWORD)


def test_bad_input_is_refused(api):
    values = [7, [], {"a": 1}, "\0", "x" * 2000, "\ud800", 1e99]
    bodies = {
        "tokens/": {"name": "a", "days": 1, "neverExpires": False},
        "users/": {"username": "a", "email": "a@example.com", "admin": False, "password": PASSWORD},
        "groups/": {"name": "a"},
        "memberships/": {"queue": "default", "user": "admin", "role": "viewer"},
    }
    for path, body in bodies.items():
        wrong = [body | {key: value} for key in body for value in values if (key, value) != ("days", 7)]
        for each in [*wrong, body | {"unknown": 1}, None, b"{", [1]]:
            assert api.send("POST", path, each).status == 400, (path, each)
    for query in ("since=x", "since=0001-01-01T00:00%2B10:00", "before=9999-12-31T23:59-10:00", "who=%00"):
        assert api.send("GET", f"audit/?{query}").status == 400
        assert pages_of("admin").get(f"/account/audit/?{query}").status_code == 400
    assert pages_of("admin").get(f"/account/users/{10**30}/").status_code == 404


def test_lists_make_a_fixed_number_of_queries(team):
    browser, group = pages_of("admin"), Group.objects.create(name="all")
    paths = [
        f"/account/{each}" for each in ("", "users/", "groups/", f"groups/{group.pk}/", "roles/", "audit/")
    ]
    paths += [f"/api/v1/{each}/" for each in ("users", "groups", "memberships", "tokens", "audit", "me")]

    def queries_with(*names):
        for name in names:
            api_for(name)
            team.admin.ok("POST", "groups/", {"name": name}, 201)
            for each, member in ((name, "admin"), ("all", name)):
                team.admin.ok("POST", f"groups/{each}/members/", {"user": member})
            team.admin.ok("POST", "memberships/", {"queue": "team", "group": name, "role": "viewer"}, 201)
        counts = []
        for path in paths:
            with CaptureQueriesContext(connection) as queries:
                assert browser.get(path).status_code == 200
            counts.append(len(queries))
        return counts

    browser.get(paths[0])  # the first page of a session also fills it
    assert queries_with("a") == queries_with("b", "c", "d")
