import io
import re
from collections import defaultdict
from datetime import datetime, timedelta
from uuid import uuid4

import pytest
from django.core.management import CommandError, call_command
from django.test import Client, RequestFactory
from django.utils import timezone

from batchyard.accounts.models import AuditEntry, Token, User
from batchyard.api.authentication import BearerAuthentication
from tests.support.api import Api
from tests.support.teams import pages_of
from tests.teams.test_every_route import table


def days_left(token):
    return round((datetime.fromisoformat(token["expiresAt"]) - timezone.now()) / timedelta(1))


def test_a_token_is_shown_once_and_works_until_it_expires(alice):
    made = alice.ok("POST", "tokens/", {"name": "ci"}, 201)
    assert days_left(made) == 90
    assert Api(made["token"]).get("me/")["tokenExpiresAt"] == made["expiresAt"]
    kept = [alice.get("tokens/"), list(AuditEntry.objects.values()), list(Token.objects.values())]
    assert made["token"][3:] not in str(kept)
    assert alice.send("POST", "tokens/", {"name": "ci"}).status == 409
    Token.objects.filter(name="ci").update(expires_at=timezone.now())
    assert "expired" in Api(made["token"]).ok("GET", "me/", status=401)["detail"]
    assert alice.ok("POST", "tokens/", {"name": "ci", "neverExpires": True}, 201)["expiresAt"] is None


def test_an_expiring_token_makes_nothing_that_outlives_it(api):
    made = api.ok("POST", "tokens/", {"name": "week", "days": 7}, 201)
    week = Api(made["token"])
    for life in ({"days": 7}, {"neverExpires": True}):
        assert week.send("POST", "tokens/", {"name": "longer", **life}).status == 403
    assert week.ok("POST", "tokens/", {"name": "default"}, 201)["expiresAt"] == made["expiresAt"]
    assert days_left(week.ok("POST", "tokens/", {"name": "shorter", "days": 2}, 201)) == 2
    password = {"password": "long enough by far"}
    assert week.send("PATCH", "users/admin/", password).status == 403
    assert week.send("POST", "users/", {"username": "spare", **password}).status == 403


def test_authentication_is_one_query_and_notes_the_use_only_now_and_then(alice, django_assert_num_queries):
    request = RequestFactory().get("/", headers={"Authorization": f"Bearer {alice.token}"})
    for queries in (2, 1, 1):
        with django_assert_num_queries(queries):
            user, _ = BearerAuthentication().authenticate(request)
            assert (user.username, user.is_superuser) == ("alice", False)
    Token.objects.update(last_used_at=(earlier := timezone.now() - timedelta(hours=1)))
    alice.get("me/")
    assert Token.objects.get().last_used_at > earlier


def test_only_its_owner_and_site_admins_see_and_revoke_a_token(api, alice, bob):
    (token,) = alice.get("tokens/")["results"]
    assert {bob.send(method, f"tokens/{token['id']}/").status for method in ("GET", "DELETE")} == {404}
    assert pages_of("bob").post(f"/account/tokens/{token['id']}/revoke/").status_code == 404
    alice.ok("DELETE", f"tokens/{token['id']}/", status=204)
    assert api.ok("POST", "users/bob/revoke-tokens/") == {"revoked": 1}
    assert {each.send("GET", "me/").status for each in (alice, bob)} == {401}
    entries = api.get("audit/?kind=Token&action=revoke")["results"]
    assert [(each["who"], each["name"]) for each in entries] == [("admin", "bob"), ("alice", "alice")]


def test_the_page_shows_a_token_once_even_if_it_is_sent_again(alice):
    browser, form = pages_of("alice"), {"name": "<b>laptop", "days": "30"}
    page = browser.post("/account/tokens/", form)
    secret = re.search(r"by_[\w-]+", page.text)[0]
    assert (page["Cache-Control"], "<b>" in page.text) == ("no-store", False)
    assert days_left(Api(secret).get("tokens/")["results"][0]) == 30
    again = browser.post("/account/tokens/", form)
    assert (again.status_code, "already" in again.text, "by_" in again.text) == (400, True, False)
    assert secret not in str(dict(browser.session))


def test_a_metrics_token_reads_the_metrics_and_nothing_else(api, alice):
    call_command("create_token", "prometheus", "--scope", "metrics", stdout=(output := io.StringIO()))
    made = api.ok("POST", "tokens/", {"name": "rest", "scope": "metrics", "neverExpires": True}, 201)
    page = pages_of("admin").post("/account/tokens/", {"name": "page", "days": "7", "scope": "metrics"})
    assert (made["scope"], "Metrics only" in page.text) == ("metrics", True)
    assert not api.get("users/prometheus/")["admin"]
    scrapers = [
        Api(each)
        for each in (output.getvalue().strip(), made["token"], re.search(r"by_[\w-]+", page.text)[0])
    ]
    for scraper in scrapers:
        assert b"batchyard_scheduling" in scraper.send("GET", "metrics/").content
        assert scraper.send("POST", "tokens/", {"name": "more"}).refusal == (
            403,
            "this token may only read metrics",
        )
    anything = defaultdict(
        lambda: "1", dict.fromkeys(("job", "failed", "template", "flow", "cronjob"), uuid4())
    )
    for method, _, path, *_ in table():
        headers = {"Authorization": f"Bearer {made['token']}"}
        answer = Client().generic(method, address := path.format_map(anything), headers=headers)
        if path != "/api/v1/metrics/" and answer.status_code != 403:
            assert answer.status_code == Client().generic(method, address).status_code != 401, path

    assert alice.send("POST", "tokens/", {"name": "mine", "scope": "metrics"}).status == 403
    assert api.send("POST", "tokens/", {"name": "odd", "scope": "jobs"}).status == 400
    api.ok("PATCH", "users/alice/", {"admin": True})
    api.ok("PATCH", "users/admin/", {"admin": False})
    assert [each.send("GET", "metrics/").status for each in (*scrapers, api)] == [200, 401, 401, 403]


def test_enabling_a_user_revives_neither_their_sessions_nor_their_tokens(api, alice, bob):
    browsers = [pages_of("alice"), pages_of("bob")]
    api.ok("PATCH", "users/alice/", {"active": False})
    with pytest.raises(CommandError, match="alice is disabled"):
        call_command("create_token", "alice")
    User.objects.filter(username="bob").update(is_active=False)  # as stored by an earlier release
    for name in ("alice", "bob"):
        api.ok("PATCH", f"users/{name}/", {"active": True})
    assert [each.get("/account/").status_code for each in browsers] == [302, 302]
    assert [each.send("GET", "me/").status for each in (alice, bob)] == [401, 401]
    assert len(api.get("audit/?kind=Token&action=revoke")["results"]) == 2
    fresh = pages_of("alice")
    api.ok("PATCH", "users/alice/", {"active": True, "email": "alice@example.com"})
    assert fresh.get("/account/").status_code == 200


def test_the_command_takes_days_and_is_audited(api):
    call_command("create_token", "robot", "--days", "3", stdout=(output := io.StringIO()))
    assert days_left(Api(output.getvalue().strip()).get("tokens/")["results"][0]) == 3
    call_command("create_token", "robot", "--admin", "--replace", stdout=output)
    entries = reversed(api.get("audit/?who=command line")["results"])
    assert [f"{each['action']} {each['kind']}" for each in entries] == [
        *("create User", "create Token", "change User", "revoke Token", "create Token")
    ]
    with pytest.raises(CommandError, match="--days"):
        call_command("create_token", "robot", "--days", "0")
