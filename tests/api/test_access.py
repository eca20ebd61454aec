import io
import re

import pytest
from django.core.management import call_command
from django.test import Client

from batchyard.accounts.models import Token, User
from tests.support.api import Api
from tests.support.manifests import job, priority_class, queue


def test_a_token_is_stored_only_as_a_digest(api):
    assert api.token[3:] not in str(list(Token.objects.values()))


def test_a_disabled_users_token_stops_working(alice):
    User.objects.filter(username="alice").update(is_active=False)
    assert alice.send("GET", "jobs/").status == 401


def test_only_admins_change_queues(api, alice):
    api.apply(queue("team", access={"openToAll": True}))
    attempts = [
        ("POST", "queues/", queue("mine")),
        ("PUT", "queues/team/", queue("team")),
        ("PATCH", "queues/team/", {"spec": {}}),
        ("DELETE", "queues/team/", None),
        ("POST", "priorityclasses/", priority_class("mine", 1)),
        ("POST", "apply/", [job(), queue("mine")]),
    ]
    assert {alice.send(*each).status for each in attempts} == {403}
    assert len(alice.get("queues/")["results"]) == 2
    assert api.get("jobs/")["results"] == []


def test_users_see_and_touch_only_their_own_jobs(api, alice, bob):
    path = f"jobs/{alice.submit(job())}/"
    attempts = [("GET", path + each) for each in ("", "events/", "pods/", "logs/", "why/")]
    assert {bob.send(*each).status for each in [*attempts, ("POST", f"{path}cancel/"), ("DELETE", path)]} == {
        404
    }
    assert bob.get("jobs/")["results"] == []
    assert {who.send(*each).status for each in attempts for who in (api, alice)} == {200}


@pytest.mark.django_db
def test_a_login_opens_the_api_page_which_loads_nothing_from_elsewhere():
    User.objects.create_user("carol", password="secret")
    browser = Client()
    page = browser.post(
        "/login/", {"username": "carol", "password": "secret", "next": "/api/v1/docs/"}, follow=True
    )
    assert page.request["PATH_INFO"] == "/api/v1/docs/"
    assets = re.findall(r'(?:src|href)="([^"]+)"', page.text)
    assert assets
    assert all(each.startswith("/") and browser.get(each).status_code == 200 for each in assets)


@pytest.mark.django_db
def test_a_login_needs_a_csrf_token_to_write():
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(User.objects.create_user("carol"))
    assert browser.post("/api/v1/jobs/", job(), "application/json").status_code == 403
    browser.cookies["batchyard_csrf"] = "a" * 32
    assert (
        browser.post(
            "/api/v1/jobs/", job(), "application/json", headers={"X-CSRFToken": "a" * 32}
        ).status_code
        == 201
    )


def test_the_schema_is_valid_and_describes_the_routes(api):
    call_command("spectacular", validate=True, fail_on_warn=True, stdout=io.StringIO())
    assert {
        "/api/v1/jobs/",
        "/api/v1/jobs/{id}/logs/",
        "/api/v1/apply/",
        "/api/v1/jobs/{id}/cancel/",
    } <= api.get("schema/")["paths"].keys()


@pytest.mark.django_db
def test_a_token_is_made_on_the_command_line():
    def create_token(*arguments):
        call_command("create_token", "robot", *arguments, stdout=(output := io.StringIO()))
        return Api(output.getvalue().strip())

    first = create_token()
    assert first.send("POST", "queues/", queue("team")).status == 403
    assert create_token("--admin", "--replace").send("POST", "queues/", queue("team")).status == 201
    assert first.send("GET", "jobs/").status == 401


@pytest.mark.django_db
def test_the_migrations_match_the_models():
    call_command("makemigrations", check=True, dry_run=True, stdout=(output := io.StringIO()))
    assert "No changes" in output.getvalue()
