import json
from dataclasses import replace
from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit
from uuid import uuid4

import pytest
import urllib3
from django.contrib.auth.models import Group
from django.core.management import CommandError, call_command
from django.test import Client
from django.utils import timezone
from playwright.sync_api import expect

from batchyard.accounts.identities import user_with_claims
from batchyard.accounts.models import AuditEntry, Identity, Token, User
from batchyard.config import login
from batchyard.core.environment import SettingError
from batchyard.core.errors import Forbidden
from tests.support.api import Api
from tests.support.provider import CLIENT_SECRET, OTHER_KEY, Provider
from tests.utilisation.servers import serving

DISCOVERY = "/.well-known/openid-configuration"
OVERAGE = {"groups": None, "_claim_names": {"groups": "src1"}}


@pytest.fixture
def configure(monkeypatch, settings):
    def configure(**values):
        for name, value in values.items():
            monkeypatch.setenv(name if name.startswith("BATCHYARD") else f"BATCHYARD_OIDC_{name}", value)
        settings.OIDC = login.provider()

    return configure


@pytest.fixture
def bare_provider():
    yield (provider := Provider())
    provider.stop()


@pytest.fixture
def provider(db, bare_provider, configure):
    configure(**bare_provider.environment, ADMIN_GROUPS="Site Admins, ops", ALLOW_EVERYONE="true")
    return bare_provider


def way_back(browser, **query):
    there = browser.get("/login/sso/", query)["Location"]
    return urllib3.request("GET", there, redirect=False).headers["Location"]


def sign_on(**query):
    browser = Client()
    return browser.get(way_back(browser, **query))


def me(answer):
    return answer.client.get("/api/v1/me/").json()


def make_token(browser, **life):
    return browser.post("/api/v1/tokens/", {"name": "laptop", **life}, "application/json")


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
def test_a_first_sign_on_makes_a_user_and_leads_to_the_page_that_was_wanted(provider, method):
    provider.auth_method = method
    answer = sign_on(next="/jobs/?phase=Failed")
    assert answer["Location"] == "/jobs/?phase=Failed"
    expected = {"username": "carol", "email": "carol@example.com", "signOn": True, "admin": False}
    assert expected.items() <= me(answer).items()
    assert not User.objects.get().has_usable_password()
    assert list(AuditEntry.objects.values_list("who", "action")) == [("single sign-on", "create")]
    assert sign_on(next="//elsewhere.example/")["Location"] == "/"


def test_the_subject_says_who_it_is_and_never_the_name(provider):
    local = User.objects.create_superuser("Carol", "carol@example.com", "x")
    assert (me(first := sign_on())["username"], me(first)["admin"]) == ("carol-2", False)
    provider.claims["preferred_username"] = "renamed"
    assert me(sign_on())["username"] == "carol-2"
    for subject, name, expected in (
        ("2", "carol-2", "carol-2-2"),
        ("3", "admin", "admin-2"),
        ("4", "A <b>", "A__b_"),
        ("5", "\N{CYRILLIC SMALL LETTER A}dmin", "\N{CYRILLIC SMALL LETTER A}dmin-3"),
        ("6", "\N{LATIN CAPITAL LETTER E WITH ACUTE}mile", "\N{LATIN CAPITAL LETTER E WITH ACUTE}mile"),
        ("7", "e\N{COMBINING ACUTE ACCENT}mile", "\N{LATIN SMALL LETTER E WITH ACUTE}mile-2"),
    ):
        provider.claims |= {"sub": subject, "preferred_username": name}
        assert me(sign_on())["username"] == expected
    assert not User.objects.get(pk=local.pk).uses_sign_on


@pytest.mark.parametrize(
    "claims",
    [
        {"nonce": "another"},
        {"nonce": None},
        {"aud": "another"},
        {"aud": "another", "azp": "batchyard"},
        {"iss": "https://another.example"},
        {"exp": 1000},
        {"sub": None},
        {"sub": "x" * 256},
        {"preferred_username": None, "email": None},
        {"preferred_username": ["carol"], "email": 7},
    ],
    ids=lambda claims: str(claims)[:40],
)
def test_a_token_with_a_wrong_claim_is_refused(provider, claims):
    provider.claims |= claims
    answer = sign_on()
    assert (answer.status_code, User.objects.count()) == (403, 0)
    assert "Sign-on did not work" in answer.text


@pytest.mark.parametrize("key", [OTHER_KEY, None], ids=["another key", "unsigned"])
def test_a_token_that_the_provider_has_not_signed_is_refused(provider, key):
    provider.key = key
    assert (sign_on().status_code, User.objects.count()) == (403, 0)


def test_the_way_back_works_once_and_only_in_the_browser_that_began(provider):
    address = way_back(browser := Client())
    assert Client().get(address).status_code == 400
    assert browser.get(address.replace("state=", "state=x")).status_code == 400
    assert browser.get("/login/sso/done/").status_code == 400
    refused = browser.get("/login/sso/done/?error=access_denied&error_description=ring+this+number")
    assert (refused.status_code, "ring this" in refused.text, User.objects.count()) == (403, False, 0)
    assert [browser.get(address).status_code for _ in range(2)] == [302, 400]


@pytest.mark.parametrize(
    ("path", "answer", "status"),
    [
        ("/token_endpoint", (503, b"down"), 503),
        ("/token_endpoint", (200, b"<html>"), 403),
        ("/token_endpoint", (400, {"error": "invalid_grant"}), 403),
        ("/token_endpoint", (200, {"access_token": "at", "userinfo": {"sub": "1"}}), 403),
        ("/token_endpoint", (200, {"access_token": "at", "id_token": "a.b"}), 403),
        ("/token_endpoint", (200, []), 403),
        ("/jwks_uri", (200, {"keys": []}), 403),
        ("/jwks_uri", (404, {}), 503),
        (DISCOVERY, (200, {"issuer": "https://another.example"}), 403),
        (DISCOVERY, (200, []), 403),
    ],
)
def test_a_broken_provider_gives_a_page_that_says_so(provider, path, answer, status, caplog):
    address = way_back(browser := Client())
    provider.answers[path] = answer
    assert (browser.get(address).status_code, User.objects.count()) == (status, 0)
    assert provider.issuer in caplog.text
    assert CLIENT_SECRET not in caplog.text


def test_passwords_still_work_while_the_provider_is_down(provider):
    provider.answers[DISCOVERY] = (502, b"")
    answer = Client().get("/login/sso/")
    assert (answer.status_code, "cannot be reached" in answer.text) == (503, True)
    User.objects.create_user("dave", password="secret")
    assert Client().post("/login/", {"username": "dave", "password": "secret"}).status_code == 302


def test_groups_follow_the_provider_but_those_given_by_hand_stay(provider, api, configure):
    configure(GROUP_MAP='{"/ml": "ml", "/vision": "vision", "/speech": "speech"}')
    provider.claims["groups"] = ["/ml", "/vision", "unmapped", 7]
    assert me(sign_on())["groups"] == ["ml", "vision"]
    api.ok("POST", "groups/", {"name": "speech"}, 201)
    for name in ("speech", "vision"):
        api.ok("POST", f"groups/{name}/members/", {"user": "carol"})
    provider.claims["groups"] = "/speech"
    assert me(sign_on())["groups"] == ["speech", "vision"]
    provider.claims["groups"] = None
    assert me(sign_on())["groups"] == ["speech", "vision"]
    assert [each["who"] for each in api.get("audit/?action=remove member")["results"]] == ["single sign-on"]


def test_without_a_map_only_groups_that_exist_count_and_they_may_come_from_userinfo(provider, configure):
    configure(GROUPS_CLAIM="realm.roles")
    Group.objects.create(name="ml")
    provider.userinfo = {"realm": {"roles": ["ml", "canteen", "\0"]}}
    assert me(sign_on())["groups"] == ["ml"]
    provider.userinfo["sub"] = "somebody else"
    assert sign_on().status_code == 403


def test_the_provider_takes_back_only_the_site_admin_that_it_gave_and_never_the_last(provider):
    def is_admin_with(*groups):
        provider.claims["groups"] = groups
        return me(sign_on())["admin"]

    assert [is_admin_with("Site Admins"), is_admin_with()] == [True, True]
    User.objects.create_superuser("root")
    assert not is_admin_with()
    User.objects.filter(username="carol").update(is_superuser=True)
    assert [is_admin_with("ops"), is_admin_with()] == [True, True]


def test_a_disabled_user_stays_out_and_none_gets_a_password(provider, api):
    earlier = sign_on().client
    assert api.send("PATCH", "users/carol/", {"password": "long enough by far"}).status == 400
    api.ok("PATCH", "users/carol/", {"active": False})
    answer = sign_on()
    assert (answer.status_code, "disabled" in answer.text) == (403, True)
    assert {each.get("/api/v1/me/").status_code for each in (earlier, answer.client)} == {401}


def test_the_server_does_not_start_until_it_is_told_who_gets_in(server, bare_provider):
    refused = server.run("manage", "check", **bare_provider.environment, BATCHYARD_OIDC_ADMIN_GROUPS="ops")
    assert refused.returncode and "Traceback" not in refused.stderr
    for name in ("ALLOWED_GROUPS", "ALLOWED_DOMAINS", "ALLOW_EVERYONE"):
        assert f"BATCHYARD_OIDC_{name}" in refused.stderr


def test_only_the_allowed_groups_and_verified_domains_get_in(provider, configure):
    configure(ALLOW_EVERYONE="", ALLOWED_GROUPS="ML team, vision", ALLOWED_DOMAINS="Example.com, kth.se")

    def status_with(email, verified, groups=()):
        provider.claims |= {"email": email, "email_verified": verified, "groups": groups}
        return sign_on().status_code

    outsiders = ["carol@notexample.com", "carol@sub.example.com", "carol@example.com.evil.example", None]
    outsiders += ["example.com", "carol@example.com@evil.example", "carol@\N{KELVIN SIGN}th.se", 7]
    assert {status_with(each, True) for each in outsiders} == {403}
    assert {status_with("carol@example.com", each) for each in (False, "false", None)} == {403}
    assert status_with(None, None, ["ML", "ops"]) == 403
    provider.claims |= {"email": "carol@example.com"}
    provider.userinfo = {"email": "carol@evil.example", "email_verified": True}
    assert (sign_on().status_code, User.objects.count()) == (403, 0)
    provider.userinfo["email"] = "carol@example.com"
    assert sign_on().status_code == 302
    assert {status_with("carol@EXAMPLE.com", True), status_with("carol@kth.se", "true")} == {302}
    assert status_with("carol@elsewhere.example", False, ["ML team"]) == 302


def test_googles_first_login_works_and_a_private_account_under_a_work_address_stays_out(provider, configure):
    provider.claims = {"sub": "1", "email": "carol@example.com", "email_verified": True}
    assert me(sign_on())["username"] == "carol@example.com"
    configure(USERNAME_CLAIM="nickname")
    provider.claims["sub"] = "2"
    assert "in the claim nickname" in sign_on().text

    configure(USERNAME_CLAIM="", ALLOW_EVERYONE="", ALLOWED_DOMAINS="example.com")
    google = replace(login.provider(), issuer="https://accounts.google.com")
    with pytest.raises(Forbidden, match="not among those"):
        user_with_claims(google, provider.claims)
    assert user_with_claims(google, provider.claims | {"hd": "example.com"}).uses_sign_on


def test_whoever_is_no_longer_allowed_loses_sessions_tokens_and_rights_on_trying(provider, configure, api):
    configure(ALLOW_EVERYONE="", ALLOWED_GROUPS="ml", GROUP_MAP='{"ml": "ml"}')
    provider.claims["groups"] = ["ml", "ops"]
    earlier = sign_on().client
    token = Api(make_token(earlier).json()["token"])
    provider.claims["groups"] = ["ops"]
    assert sign_on().status_code == 403
    assert (earlier.get("/api/v1/me/").status_code, token.send("GET", "me/").status) == (401, 401)
    assert {"admin": False, "groups": []}.items() <= api.get("users/carol/").items()
    provider.claims["groups"] = ["ml"]
    assert me(sign_on())["groups"] == ["ml"]


def test_a_session_ends_within_a_day_however_much_it_is_used(provider, monkeypatch):
    browser, start = sign_on().client, timezone.now()
    statuses = []
    for hours in (6, 11, 13):
        monkeypatch.setattr(timezone, "now", lambda hours=hours: start + timedelta(hours=hours))
        token = Token.objects.create(user=User.objects.get(), name="old", digest=str(hours))
        browser.post(f"/account/tokens/{token.pk}/revoke/")  # its message is a write to the session
        statuses.append(browser.get("/api/v1/me/").status_code)
    assert statuses == [200, 200, 401]


def test_no_road_gives_a_token_for_more_than_90_days(provider, capsys):
    browser = sign_on().client
    for life in ({"neverExpires": True}, {"days": 91}):
        assert "at most 90 days" in make_token(browser, **life).json()["detail"]
    assert '"never"' not in browser.get("/account/tokens/").text
    for days in ("never", "365"):
        assert browser.post("/account/tokens/", {"name": "page", "days": days}).status_code == 400
    first = make_token(browser, days=90).json()
    assert Api(first["token"]).ok("POST", "tokens/", {"name": "b"}, 201)["expiresAt"] == first["expiresAt"]
    with pytest.raises(CommandError, match="from 1 to 90"):
        call_command("create_token", "carol", "--days", "91")
    call_command("create_token", "carol")
    assert "expires in 90 days" in capsys.readouterr().err
    assert Token.objects.filter(expires_at__lte=timezone.now() + timedelta(90)).count() == 3


@pytest.mark.parametrize("marker", [OVERAGE, {"groups": None, "hasgroups": True}], ids=["sources", "flag"])
def test_groups_that_entra_leaves_out_are_kept_for_a_week_and_the_user_is_told(
    provider, configure, api, marker
):
    configure(GROUP_MAP='{"ml": "ml"}')
    provider.claims["groups"] = ["ml", "ops"]
    sign_on()
    provider.claims |= marker
    answer = sign_on()
    assert (me(answer)["groups"], me(answer)["admin"]) == (["ml"], True)
    assert "you are in too many" in answer.client.get("/account/").text

    configure(ALLOW_EVERYONE="", ALLOWED_GROUPS="ml")
    refused = sign_on()
    assert (refused.status_code, "you are in too many" in refused.text) == (403, True)
    assert me(answer)["groups"] == ["ml"]

    configure(ALLOW_EVERYONE="true", ALLOWED_GROUPS="")
    Identity.objects.update(groups_known_at=timezone.now() - timedelta(8))
    assert {"admin": False, "groups": []}.items() <= me(sign_on()).items()


def test_groups_that_entra_leaves_out_are_read_from_graph(provider, configure, caplog):
    ml, vision = str(uuid4()), str(uuid4())
    configure(ADMIN_GROUPS="", GROUP_MAP=json.dumps({ml: "ml", vision: "vision"}))
    provider.claims |= OVERAGE
    answers = [(200, {"value": [ml]}), (403, {}), (200, []), (200, {"value": [vision]})]

    def graph(headers, body):
        assert (headers["Authorization"], json.loads(body)) == ("Bearer at", {"securityEnabledOnly": False})
        status, content = answers.pop(0)
        return status, json.dumps(content)

    with serving(graph) as host:
        provider.answers[DISCOVERY] = (200, provider.metadata() | {"msgraph_host": host})
        assert [me(sign_on())["groups"] for _ in range(4)] == [["ml"], ["ml"], ["ml"], ["vision"]]
        assert "User.Read" in caplog.text
        configure(GROUP_MAP='{"by name": "vision"}')
        answers.append((200, {"value": [ml]}))
        assert me(sign_on())["groups"] == ["vision"]


def test_the_public_address_is_where_the_provider_sends_users_back_to(provider, settings):
    settings.PUBLIC_URL = "https://yard.example"
    query = dict(parse_qsl(urlsplit(Client().get("/login/sso/")["Location"]).query))
    assert query["redirect_uri"] == "https://yard.example/login/sso/done/"
    assert query["code_challenge_method"] == "S256"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ISSUER", ""),
        ("ISSUER", "id.example"),
        ("ISSUER", "http://id.example"),
        ("ISSUER", "https://id.example:port"),
        ("ISSUER", f"https://id.example{DISCOVERY}"),
        ("CLIENT_ID", ""),
        ("SCOPES", "profile"),
        ("GROUP_MAP", "ml=ml"),
        ("GROUP_MAP", '{"ml": ["a"]}'),
        ("ADMIN_GROUP", "ops"),
        ("ALLOWED_GROUPS", " , "),
        ("ALLOWED_DOMAINS", "*"),
        ("ALLOWED_DOMAINS", "@example.com"),
        ("ALLOW_EVERYONE", "yes"),
        ("ALLOW_EVERYONE", "true"),
    ],
)
def test_a_bad_setting_is_named(configure, name, value):
    with pytest.raises(SettingError, match=f"^BATCHYARD_OIDC_{name} "):
        configure(**{"ISSUER": "https://id.example", "CLIENT_ID": "x", "ALLOWED_GROUPS": "ml", name: value})


@pytest.mark.browser
def test_a_browser_signs_on_and_makes_a_token_that_works_until_it_is_revoked(visitor, bare_provider):
    visitor.api = api = visitor.server.start(
        **bare_provider.environment, BATCHYARD_OIDC_ALLOW_EVERYONE="true"
    )
    page = visitor.page
    visitor.go("/account/tokens/")
    page.get_by_role("link", name="Log in with single sign-on").click()
    page.get_by_label("Name", exact=True).fill("laptop")
    page.get_by_role("button", name="Make token").click()
    api.token = page.locator("#secret").inner_text()
    assert api.get("me/")["username"] == "carol"
    page.get_by_role("button", name="Revoke laptop").click()
    page.get_by_role("button", name="Confirm").click()
    expect(page.get_by_text("No tokens yet")).to_be_visible()
    assert api.send("GET", "me/").status == 401
