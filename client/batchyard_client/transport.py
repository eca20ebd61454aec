"""Requests to the REST API: authentication, retries, paging and errors."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from typing import Any, TypeVar
from urllib.parse import parse_qs, urlencode, urlsplit

from batchyard_client.connections import Body, Connections, Disconnected, NotConnected, Response
from batchyard_client.errors import ApiError, Invalid, NotFound, Problem, Unavailable, error_class

T = TypeVar("T")

RETRY_SECONDS = 60
_FIRST_CONTACT_SECONDS = 2  # a server that has never answered is more likely mistyped than restarting
_RATE_LIMIT_SECONDS = 120
_QUIET_SECONDS = 3  # of retrying, after which the user is told


class Transport:
    """Paths are under `/api/v1/`. Keyword arguments are those of `_send`, or else query parameters.

    A body is bytes, a binary file that can seek, or any other value, which is sent as JSON.

    Any request is sent again if its answer is lost. A POST keeps one Idempotency-Key through its attempts,
    and each route that changes something either heeds that key or has the same effect when it is repeated.
    """

    def __init__(self, url: str, token: str = "", retry_seconds: float | None = None) -> None:
        self.url = url.rstrip("/")
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._retry_seconds = retry_seconds
        self._has_connected = False
        self._connections = Connections(self.url)

    def call(self, method: str, path: str, body: Any = None, /, **query: Any) -> Any:
        """Returns the answer's JSON, or None if it is empty."""
        content = self._send(_read_whole, method, path, body, **query)
        try:
            return json.loads(content) if content else None
        except ValueError:
            raise Unavailable(f"{self.url} does not answer as Batchyard does") from None

    def read(self, path: str, **query: Any) -> bytes:
        """Gets a whole answer that is not JSON."""
        return self._send(_read_whole, "GET", path, None, **query)

    @contextmanager
    def open(self, method: str, path: str, body: Any = None, /, **query: Any) -> Iterator[Response]:
        """Gives a successful answer unread. If it then breaks off, resuming it is for the caller to do."""
        with self._send(lambda response: response, method, path, body, **query) as response:
            yield response

    def stream(self, method: str, path: str, body: Any = None, /, **query: Any) -> Iterator[bytes]:
        """Yields the answer as it arrives."""
        with self.open(method, path, body, **query) as response:
            yield from iter(response.read1, b"")

    def each(self, path: str, **query: Any) -> Iterator[Any]:
        """Follows a list's pages, by cursor: the address that a server gives for itself may be a proxy's."""
        while True:
            page = self.call("GET", path, **query)
            yield from page["results"]
            if not page["next"]:
                return
            query["cursor"] = parse_qs(urlsplit(page["next"]).query)["cursor"][0]

    def close(self) -> None:
        self._connections.close()

    def _send(
        self,
        take: Callable[[Response], T],
        method: str,
        path: str,
        body: Any,
        /,
        *,
        content_type: str = "application/yaml",
        headers: Mapping[str, str] | None = None,
        idempotency_key: str | None = None,
        read_timeout: float | None = 300,
        retry_seconds: float | None = None,
        **query: Any,
    ) -> T:
        if not (body is None or isinstance(body, bytes) or hasattr(body, "read")):
            body, content_type = _as_json(body), "application/json"
        headers = {**self.headers, "Content-Type": content_type, **(headers or {})}
        if method == "POST":
            headers["Idempotency-Key"] = _checked_key(idempotency_key)
        given = {key: value for key, value in query.items() if value is not None}
        target = f"/api/v1/{path}?{urlencode(given, doseq=True, errors='replace')}".removesuffix("?")
        timeout = None if query.get("follow") else read_timeout
        retries = _Retries(self._retry_seconds if retry_seconds is None else retry_seconds)
        while True:
            try:
                response = self._request(method, target, body, headers, timeout)
                self._has_connected = True
                if response.status < 300:
                    return take(response)
                error, pause = self.error_in(response)
            except (NotConnected, Disconnected) as failure:
                error, pause = failure, 0
            if isinstance(error, Disconnected):
                self._has_connected = retries.may_have_acted = True
            if method == "DELETE" and isinstance(error, NotFound) and retries.may_have_acted:
                return take(Response.of(204))
            if pause is None or not retries.pause(error, pause, self._has_connected):
                if isinstance(error, Unavailable) and retries.may_have_acted and method != "GET":
                    raise Unavailable(f"{error}; the request may have been carried out") from None
                raise error from None

    def _request(
        self, method: str, path: str, body: Body, headers: Mapping[str, str], timeout: float | None
    ) -> Response:
        return self._connections.request(method, path, body, headers, timeout)

    def error_in(self, response: Response) -> tuple[ApiError, int | None]:
        """Also returns the least seconds to pause before another attempt, or None if that would be no use."""
        status, after = response.status, response.headers.get("Retry-After", "")
        pause = int(after) if after.isdecimal() and status in (429, 503) else None
        try:
            answer = json.loads(_read_whole(response))
            problems = [Problem(*map(each.get, Problem._fields)) for each in answer["errors"]]
            error = error_class(status)(*problems, code=answer.get("code"))
        except (ValueError, KeyError, TypeError, AttributeError):  # the answer is not Batchyard's
            message = f"{self.url} answered with status {status}"
            if status in (502, 503, 504):  # a proxy has no server behind it, or has lost it
                return Disconnected(message), pause or 0
            moved = response.headers.get("Location") if status < 400 else None
            error = error_class(status)(f"{message}, and points to {moved}" if moved else message)
        error.status = status
        return error, pause


class _Retries:
    """The attempts at one request. A request that the rate limit refuses has had no effect."""

    def __init__(self, seconds: float | None) -> None:
        self.may_have_acted = False
        self._seconds = seconds
        self._failed_at: float | None = None
        self._backoff, self._limited_for, self._has_warned = 0.1, 0, False

    def pause(self, error: ApiError, least: int, has_connected: bool) -> bool:
        """Sleeps until the next attempt, or returns False if there is to be none."""
        if error.status == 429:
            self._limited_for += max(least, 1)
            if self._limited_for > _RATE_LIMIT_SECONDS:
                return False
            time.sleep(max(least, 1))
            return True
        now = time.monotonic()
        self._failed_at = now if self._failed_at is None else self._failed_at
        default = RETRY_SECONDS if has_connected else _FIRST_CONTACT_SECONDS
        failing_for = now - self._failed_at
        left = (default if self._seconds is None else self._seconds) - failing_for
        if left <= 0 or least > left:
            return False
        if failing_for > _QUIET_SECONDS and not self._has_warned:
            import logging

            logging.getLogger(__package__).warning("%s; trying again for %.0f s", error, left)
            self._has_warned = True
        jitter = 0.5 + os.urandom(1)[0] / 512  # so that clients do not all come back at once
        time.sleep(max(least, min(self._backoff * jitter, left)))
        self._backoff = min(self._backoff * 2, 3)
        return True


def _read_whole(response: Response) -> bytes:
    with response:
        return response.read()


def _checked_key(key: str | None) -> str:
    if key is None:
        return os.urandom(16).hex()
    if not (key.isascii() and key.isprintable()):
        raise Invalid("an idempotency key must be printable ASCII")
    return key


def _as_json(value: Any) -> bytes:
    try:
        return json.dumps(value, default=_as_plain).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid(f"the request cannot be written as JSON: {error}") from None


def _as_plain(value: Any) -> Any:
    """Manifests that a script builds, or reads from YAML, often hold these."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, date):
        return value.isoformat()
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")
