"""HTTP for the REST API: authentication, retries, paging and errors."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any
from urllib.parse import parse_qs, urlencode, urlsplit

import urllib3

from batchyard_client.errors import ApiError, Problem, Unavailable

_RATE_LIMIT_SECONDS = 120  # how long to keep retrying a rate-limited request


class Transport:
    """Paths are under `/api/v1/`, and other keyword arguments are query parameters, left out if None.

    A body is bytes, a binary file that can seek, or any other value, which is sent as JSON.
    """

    def __init__(self, url: str, token: str = "") -> None:
        self.url = url.rstrip("/")
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._pool = urllib3.PoolManager(retries=False)

    def call(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        """Returns the answer's JSON, or None if it is empty."""
        content = b"".join(self.stream(method, path, body, **query))
        try:
            return json.loads(content) if content else None
        except ValueError:
            raise Unavailable(f"{self.url} does not answer as Batchyard does") from None

    def stream(self, method: str, path: str, body: Any = None, **query: Any) -> Iterator[bytes]:
        """Yields the answer as it arrives."""
        with self.open(method, path, body, **query) as response:
            yield from iter(lambda: response.read1(64 * 1024), b"")

    def each(self, path: str, **query: Any) -> Iterator[Any]:
        """Follows a list's pages, by cursor: the address that a server gives for itself may be a proxy's."""
        while True:
            page = self.call("GET", path, **query)
            yield from page["results"]
            if not page["next"]:
                return
            query["cursor"] = parse_qs(urlsplit(page["next"]).query)["cursor"][0]

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        content_type: str = "application/yaml",
        headers: Mapping[str, str] | None = None,
        idempotency_key: str | None = None,
        read_timeout: float | None = 300,
        **query: Any,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """Gives a successful response whose body has not been read."""
        if not (body is None or isinstance(body, bytes) or hasattr(body, "read")):
            body, content_type = json.dumps(body).encode(), "application/json"
        headers = {**self.headers, "Content-Type": content_type, **(headers or {})}
        if idempotency_key is not None:
            headers["Idempotency-Key"] = idempotency_key
        parameters = urlencode({key: value for key, value in query.items() if value is not None}, doseq=True)
        timeout = urllib3.Timeout(connect=10, read=None if query.get("follow") else read_timeout)
        try:
            response = self._send(method, f"{self.url}/api/v1/{path}?{parameters}", body, headers, timeout)
            with response:
                if response.status >= 300:
                    raise self._error(response.status, response.read())
                yield response
        except urllib3.exceptions.HTTPError as error:
            raise Unavailable(f"{self.url} cannot be reached: {error.__cause__ or error}") from None

    def _send(
        self,
        method: str,
        url: str,
        body: bytes | IO[bytes] | None,
        headers: dict[str, str],
        timeout: urllib3.Timeout,
    ) -> urllib3.BaseHTTPResponse:
        """Retries on the rate limit, which is safe for any request because a limited one has no effect."""
        waited = 0
        while True:
            if not (body is None or isinstance(body, bytes)):
                body.seek(0)
            response = self._request(method, url, body, headers, timeout)
            pause = response.headers.get("Retry-After", "") if response.status == 429 else ""
            if not pause.isdecimal() or (waited := waited + max(int(pause), 1)) > _RATE_LIMIT_SECONDS:
                return response
            response.drain_conn()
            time.sleep(max(int(pause), 1))

    def _request(
        self,
        method: str,
        url: str,
        body: bytes | IO[bytes] | None,
        headers: dict[str, str],
        timeout: urllib3.Timeout,
    ) -> urllib3.BaseHTTPResponse:
        return self._pool.request(
            method, url, body=body, headers=headers, timeout=timeout, preload_content=False
        )

    def _error(self, status: int, content: bytes) -> ApiError:
        kinds = {each.status: each for each in ApiError.__subclasses__()}
        kind = Unavailable if status >= 500 else kinds.get(status, ApiError)
        try:
            return kind(*(Problem(**each) for each in json.loads(content)["errors"]))
        except (ValueError, KeyError, TypeError):
            return kind(f"{self.url} answered with status {status}")
