"""Connections to one server, which are kept open between requests.

This uses `http.client`, because importing urllib3 would make each command take a third longer.
"""

import io
import os
import socket
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from http.client import (
    HTTPConnection,
    HTTPException,
    HTTPMessage,
    HTTPResponse,
    HTTPSConnection,
    IncompleteRead,
)
from typing import IO, Any
from urllib.parse import urlsplit

from batchyard_client.errors import Invalid, Unavailable

Body = bytes | IO[bytes] | None

_CONNECT_SECONDS = 10
_BLOCK_BYTES = 64 * 1024


class NotConnected(Unavailable):
    """The request was not sent."""


class Disconnected(Unavailable):
    """The request may have been carried out, but its answer was lost or cut short."""


class Response(io.BufferedReader):
    """An answer whose body is read as a file is. A body that is cut short raises `Disconnected`."""

    def __init__(self, status: int, headers: HTTPMessage | Mapping[str, str], body: Any) -> None:
        super().__init__(body, _BLOCK_BYTES)
        self.status, self.headers = status, headers

    @classmethod
    def of(cls, status: int, content: bytes = b"") -> "Response":
        return cls(status, {}, io.BytesIO(content))


class _Content(io.RawIOBase):
    def __init__(self, url: str, response: HTTPResponse, release: Callable[[bool], None]) -> None:
        self._url, self._response, self._release = url, response, release
        self._is_whole = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._response.read1(len(buffer))
            if not data and self._response.length:  # `read1` takes an early end for the end
                raise IncompleteRead(b"")
        except (OSError, HTTPException) as error:
            raise Disconnected(f"{self._url} broke off its answer: {_cause(error)}") from None
        self._is_whole = not data
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(_BLOCK_BYTES), b""))

    def close(self) -> None:
        if not self.closed:
            self._response.close()
            self._release(self._is_whole and not self._response.will_close)
        super().close()


class Connections:
    """Each request has a connection to itself, so threads may share this."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._idle: list[tuple[int, HTTPConnection]] = []  # each with the process that opened it
        try:
            parts = urlsplit(url)
            self._is_secure, self._prefix = parts.scheme == "https", parts.path
            self._host, self._port = parts.hostname or "", parts.port or (443 if self._is_secure else 80)
        except ValueError as error:
            raise Invalid(f"{url} is not a server's address: {error}") from None
        if not (self._host and url.isprintable() and " " not in url and self._prefix.isascii()):
            raise Invalid(f"{url!r} is not a server's address")

    def request(
        self, method: str, path: str, body: Body, headers: Mapping[str, str], timeout: float | None
    ) -> Response:
        if connection := self._take_idle():
            # The server may have closed it meanwhile. Any request may be sent twice: see `Transport`.
            try:
                return self._exchange(connection, method, path, body, headers, timeout)
            except Disconnected as error:
                if isinstance(error.__cause__, TimeoutError):
                    raise
            try:
                connection = self._connect()
            except NotConnected as error:
                raise Disconnected(str(error)) from error.__cause__
        return self._exchange(connection or self._connect(), method, path, body, headers, timeout)

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()

    __del__ = close

    def _take_idle(self) -> HTTPConnection | None:
        with suppress(IndexError):
            while True:
                process, connection = self._idle.pop()
                if process == os.getpid():  # after a fork, it is the parent's
                    return connection
                connection.close()
        return None

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    def _connect(self) -> HTTPConnection:
        options: dict[str, Any] = {"timeout": _CONNECT_SECONDS, "blocksize": _BLOCK_BYTES}
        if self._is_secure:
            options["context"] = self._tls
        connection = (HTTPSConnection if self._is_secure else HTTPConnection)(
            self._host, self._port, **options
        )
        try:
            connection.connect()
        except (OSError, UnicodeError) as error:
            connection.close()
            if isinstance(error, ssl.SSLCertVerificationError):
                raise Unavailable(
                    f"the certificate of {self._url} is not trusted: {error.verify_message}; "
                    "SSL_CERT_FILE can name the file of a private authority"
                ) from None
            raise NotConnected(f"{self._url} cannot be reached: {_cause(error)}") from error
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        return connection

    def _exchange(
        self,
        connection: HTTPConnection,
        method: str,
        path: str,
        body: Body,
        headers: Mapping[str, str],
        timeout: float | None,
    ) -> Response:
        def release(is_reusable: bool) -> None:
            if is_reusable:
                self._idle.append((os.getpid(), connection))
            else:
                connection.close()

        if not (body is None or isinstance(body, bytes)):
            headers = {"Content-Length": str(body.seek(0, os.SEEK_END)), **headers}
            body.seek(0)
        try:
            connection.sock.settimeout(timeout)
            # A server may refuse a large body before it has all been sent, and its answer can still be read.
            with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                connection.request(method, self._prefix + path, body, headers)
            response = connection.getresponse()
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | HTTPException):
                raise Disconnected(f"{self._url} cannot be reached: {_cause(error)}") from error
            raise
        return Response(response.status, response.headers, _Content(self._url, response, release))


def _cause(error: Exception) -> str:
    if isinstance(error, IncompleteRead):
        return "the connection was closed"
    return getattr(error, "strerror", None) or str(error)[:200]
