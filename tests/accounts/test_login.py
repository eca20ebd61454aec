"""`batchyard login`, and the servers that it keeps."""

import json
import shlex
from datetime import timedelta

import pytest
from django.utils import timezone
from typer.testing import CliRunner

from batchyard.accounts.models import DeviceLogin, Token
from batchyard.cli.main import app
from batchyard_client import Client, Forbidden, Unauthorized
from tests.support.api import Api
from tests.support.teams import pages_of


@pytest.fixture
def terminal(sdk, alice, tmp_path, monkeypatch):
    """A command line with no token. While it waits, alice gives the `decision` in her browser."""
    monkeypatch.setenv("BATCHYARD_STATE", str(tmp_path / "state"))

    def run(line, decision="approve", stdin=None):
        def decide(seconds):
            code, browser = DeviceLogin.objects.get(user=None).user_code, pages_of("alice")
            assert code in browser.get("/account/device/", {"code": code.lower()}).text
            assert DeviceLogin.objects.filter(user=None).exists()
            browser.post("/account/device/", {"code": code, "decision": decision})

        monkeypatch.setattr("batchyard_client.commands.login.time.sleep", decide)
        return CliRunner().invoke(app, shlex.split(line), stdin, catch_exceptions=False).stdout

    return run


def test_an_approval_logs_in_privately_and_logout_revokes(terminal, tmp_path):
    said = terminal("login http://testserver --no-browser")
    assert "http://testserver/account/device/?code=" in said
    assert said.endswith("You are logged in to http://testserver as alice.\n")
    assert (tmp_path / "state/servers.json").stat().st_mode & 0o777 == 0o600
    assert "alice" in terminal("whoami")
    token = Client().server.token
    terminal("logout")
    assert Api(token).send("GET", "me/").status == 401
    with pytest.raises(Unauthorized, match="run `batchyard login http://testserver`"):
        Client()


def test_a_denial_gives_no_token(terminal):
    with pytest.raises(Forbidden, match="denied"):
        terminal("login http://testserver --no-browser", "deny")
    assert not Token.objects.filter(name__startswith="login").exists()


def test_each_server_has_its_own_defaults_and_token(terminal, bob, monkeypatch):
    terminal("login http://testserver --no-browser --name work --queue vision --image torch")
    terminal("login http://testserver --name home --with-token", stdin=bob.token)
    assert Client().me().username == "bob"
    terminal("server use work")
    manifest = terminal("run --dry-run -- true")
    assert "queue: vision" in manifest and "image: torch" in manifest
    monkeypatch.setenv("BATCHYARD_SERVER", "home")
    assert Client().me().username == "bob"
    with pytest.raises(Unauthorized):
        Client("http://another")


def test_a_code_works_once_expires_and_cannot_be_guessed(client, alice):
    def collect(begun):
        body = json.dumps({"deviceCode": begun["deviceCode"]})
        return client.post("/api/v1/login/token/", body, "application/json").status_code

    used, late = (client.post("/api/v1/login/", "{}", "application/json").json() for _ in range(2))
    browser = pages_of("alice")
    assert collect(used) == 204
    for each in (used, late):
        browser.post("/account/device/", {"code": each["userCode"], "decision": "approve"})
    assert [collect(used), collect(used)] == [201, 404]
    DeviceLogin.objects.update(created_at=timezone.now() - timedelta(minutes=11))
    assert collect(late) == 404
    guesses = [browser.get("/account/device/", {"code": "BBBB-BBBB"}).status_code for _ in range(11)]
    assert guesses == [400] * 10 + [429]
