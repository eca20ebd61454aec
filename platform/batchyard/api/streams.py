"""Answers that stay open: streams of bytes, and WebSockets.

An ordinary view authenticates the caller, checks the request and returns one of these. The web server then
frees the view's thread, and runs the rest on its event loop for as long as the caller's rights last.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from typing import TYPE_CHECKING

from django.conf import settings
from django.contrib import auth
from django.contrib.sessions.backends.db import SessionStore
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse

from batchyard.accounts.models import Token
from batchyard.core.errors import ApiError, Forbidden, Invalid
from batchyard.jobs.models import Job
from batchyard.queues.permissions import Permissions

if TYPE_CHECKING:
    from aiohttp.web import WebSocketResponse

Check = Callable[[Permissions], object]


class Access:
    """Who has opened a stream, and what must stay true for it to stay open.

    `check` gets the user's present permissions every few seconds, and raises an ApiError to end the stream.
    `weight` is how many of the user's allowed streams this one counts as.
    """

    def __init__(self, request: HttpRequest, check: Check | None = None, weight: int = 1) -> None:
        assert request.user.pk is not None, "a stream requires a login"
        token = getattr(request, "auth", None)
        self.user_id: int = request.user.pk
        self.token_id = token.pk if isinstance(token, Token) else None
        self.session_key = None if self.token_id else request.session.session_key
        self.check, self.weight = check, weight


class Stream(StreamingHttpResponse):
    """If `chunks` raises or the server ends it, the connection is cut, so that it does not pass for whole."""

    def __init__(self, access: Access, chunks: AsyncGenerator[bytes, None], content_type: str) -> None:
        super().__init__(chunks, content_type, headers={"X-Accel-Buffering": "no"})  # a proxy must not wait
        self.access, self.chunks = access, chunks


class WebSocket(HttpResponse):
    """`talk` gets the open socket, which is closed when it returns. It is cancelled if the server ends it."""

    status_code = 101

    def __init__(self, access: Access, talk: Callable[["WebSocketResponse"], Awaitable[None]]) -> None:
        super().__init__()
        self.access, self.talk = access, talk


def access_to_logs(request: HttpRequest, job: Job, count: int) -> Access:
    def check(permissions: Permissions) -> None:
        if not permissions.may_view(job):
            raise Forbidden(f"you may no longer view job {job.name}")

    return Access(request, check, weight=count)


def require_websocket(request: HttpRequest) -> None:
    """Any site's page can open a WebSocket with our cookie, and only its Origin header tells."""
    if request.headers.get("Upgrade", "").lower() != "websocket":
        raise Invalid("this route takes a WebSocket; a proxy in between must pass on the Upgrade header")
    if not isinstance(getattr(request, "auth", None), Token):
        origin = request.headers.get("Origin", "")
        ours = (f"{request.scheme}://{request.get_host()}", *settings.CSRF_TRUSTED_ORIGINS)
        if origin not in ours:
            raise Forbidden("only Batchyard's own pages may open a WebSocket without a token")


def refusals(accesses: Collection[Access]) -> dict[Access, ApiError]:
    """Why each of those streams that may not go on must end. Tokens and roles take a few queries for all."""
    permissions = Permissions.of_users({each.user_id for each in accesses})
    tokens = Token.objects.filter(pk__in={each.token_id for each in accesses if each.token_id})
    valid_tokens = {each.pk for each in tokens.only("expires_at") if not each.is_expired}
    logged_in = {key: _user_of_session(key) for key in {each.session_key for each in accesses} if key}
    refused: dict[Access, ApiError] = {}
    for each in accesses:
        try:
            if each.user_id not in permissions:
                raise Forbidden("the user has been deactivated")
            if each.token_id and each.token_id not in valid_tokens:
                raise Forbidden("the token has expired or been revoked")
            if not each.token_id and logged_in.get(each.session_key or "") != each.user_id:
                raise Forbidden("the login has ended")
            if each.check:
                each.check(permissions[each.user_id])
        except ApiError as error:
            refused[each] = error
    return refused


def _user_of_session(key: str) -> int | None:
    request = HttpRequest()
    request.session = SessionStore(key)
    return auth.get_user(request).pk
