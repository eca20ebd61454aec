"""Streams and WebSockets in general, through routes of this module's own."""

import asyncio
import http.client
import json

import aiohttp
import pytest
from django.db import connection
from django.test import Client
from django.urls import path
from rest_framework.decorators import api_view

from batchyard.accounts.models import Token, User
from batchyard.api.streams import Access, Stream, WebSocket, require_websocket
from batchyard.core.errors import Forbidden
from batchyard.server.urls import urlpatterns as real_routes
from tests.support.waiting import eventually

pytestmark = pytest.mark.urls(__name__)
running = []


def not_renamed(permissions):
    if permissions.user.username != "alice":
        raise Forbidden("é" * 100)


@api_view()
def echo(request):
    async def talk(socket):
        async for message in socket:
            if message.data == b"bye":
                return
            await socket.send_bytes(message.data)

    require_websocket(request)
    return WebSocket(Access(request, not_renamed), talk)


@api_view()
def endless(request):
    async def chunks():
        running.append(request)
        try:
            yield b"open\n"
            await asyncio.Event().wait()
        finally:
            running.remove(request)

    return Stream(Access(request, weight=int(request.GET.get("weight", 1))), chunks(), "text/plain")


urlpatterns = [path("api/echo/", echo), path("api/endless/", endless), *real_routes]


def bearer(api):
    return {"Authorization": f"Bearer {api.token}"}


def logged_in(name):
    browser = Client()
    browser.force_login(User.objects.get(username=name))
    return browser, {"Cookie": f"batchyard_session={browser.session.session_key}"}


def talk(web, headers, then):
    """Returns the close frame's code and reason, or the status of a refusal."""

    async def run():
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(f"{web.url}/api/echo/", headers=headers) as socket,
        ):
            await socket.send_bytes(b"hello")
            assert await socket.receive_bytes() == b"hello"
            await (asyncio.to_thread(then) if then else socket.send_bytes(b"bye"))
            closing = await socket.receive(30)
            return closing.data, closing.extra

    try:
        return asyncio.run(run())
    except aiohttp.WSServerHandshakeError as error:
        return error.status


def opened(web, headers, query=""):
    client = http.client.HTTPConnection("127.0.0.1", web.port, timeout=30)
    client.request("GET", f"/api/endless/{query}", headers=headers | {"Connection": "close"})
    return client.getresponse()


def test_a_websocket_needs_a_token_or_a_login_on_our_own_page(web, alice):
    _, cookie = logged_in("alice")
    assert talk(web, bearer(alice), None) == (1000, "")
    assert talk(web, cookie | {"Origin": web.url}, None) == (1000, "")
    assert talk(web, {}, None) == 401
    assert talk(web, cookie, None) == 403
    assert talk(web, cookie | {"Origin": "http://127.0.0.1:1"}, None) == 403
    assert "takes a WebSocket" in web.over_http(alice).send("GET", "../echo/").json["detail"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda: Token.objects.all().delete(), "the token has expired or been revoked"),
        (
            lambda: Token.objects.update(expires_at="2020-01-01T00:00Z"),
            "the token has expired or been revoked",
        ),
        (lambda: User.objects.update(is_active=False), "the user has been deactivated"),
        (lambda: User.objects.update(username="other"), "é" * 61),
    ],
)
def test_a_websocket_is_closed_when_its_right_ends(web, alice, change, reason):
    def on_thread():
        change()
        connection.close()

    assert talk(web, bearer(alice), on_thread) == (1008, reason)


def test_a_websocket_is_told_that_the_server_stops(web, alice):
    assert talk(web, bearer(alice), web.stop) == (1012, "the server is stopping")


def test_a_stream_is_cut_when_its_login_ends(web, alice):
    browser, cookie = logged_in("alice")
    with opened(web, cookie) as stream:
        assert stream.readline() == b"open\n"
        browser.logout()
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            stream.read()
    eventually(lambda: not running)


def test_one_user_s_streams_are_limited_and_freed_when_the_client_leaves(web, alice, bob):
    with opened(web, bearer(alice), "?weight=1000") as stream:
        assert stream.readline() == b"open\n"
        with opened(web, bearer(alice)) as refused, opened(web, bearer(bob)) as other:
            assert (refused.status, other.status) == (429, 200)
            assert "a user can have 1000 streams open" in json.load(refused)["detail"]
    eventually(lambda: not running)
    eventually(lambda: opened(web, bearer(alice), "?weight=1000").status == 200)
