"""Connections to one server. A failure says whether the request may have reached it."""

import io
import os
from collections.abc import Mapping
from typing import IO

import urllib3
from urllib3 import exceptions

from batchyard_client.errors import Invalid, Unavailable

Body = bytes | IO[bytes] | None

_CONNECT_SECONDS = 10
_BLOCK_BYTES = 64 * 1024
_KEPT_OPEN = 8


class NotConnected(Unavailable):
    """The request was not sent."""


class Disconnected(Unavailable):
    """The request may have been carried out, but its answer was lost or cut short."""


class Response(io.BufferedReader):
    """An answer whose body is read as a file is. A body that is cut short raises `Disconnected`."""

    def __init__(self, answer: urllib3.BaseHTTPResponse) -> None:
        super().__init__(_Content(answer), _BLOCK_BYTES)
        self.status, self.headers = answer.status, answer.headers

    @classmethod
    def of(cls, status: int, content: bytes = b"", headers: Mapping[str, str] | None = None) -> "Response":
        return cls(urllib3.HTTPResponse(io.BytesIO(content), headers, status, preload_content=False))


class _Content(io.RawIOBase):
    def __init__(self, answer: urllib3.BaseHTTPResponse) -> None:
        self._answer = answer

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        try:
            data = self._answer.read1(len(buffer))
        except exceptions.HTTPError:
            raise Disconnected("the server broke off its answer") from None
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._answer.close()  # a connection whose answer was read to its end is back in the pool by now
        super().close()


class Connections:
    """Threads may share this."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._pools: dict[int, urllib3.PoolManager] = {}  # by process, since a fork must not share a socket

    def request(
        self, method: str, path: str, body: Body, headers: Mapping[str, str], timeout: float | None
    ) -> Response:
        if not (body is None or isinstance(body, bytes)):
            headers = {"Content-Length": str(body.seek(0, os.SEEK_END)), **headers}
            body.seek(0)
        if (pool := self._pools.get(os.getpid())) is None:
            pool = urllib3.PoolManager(retries=False, maxsize=_KEPT_OPEN, blocksize=_BLOCK_BYTES)
            self._pools[os.getpid()] = pool
        limits = urllib3.Timeout(connect=_CONNECT_SECONDS, read=timeout)
        try:
            answer = pool.request(
                method, self._url + path, body, headers=headers, timeout=limits, preload_content=False
            )
        except exceptions.LocationValueError:
            raise Invalid(f"{self._url!r} is not a server's address") from None
        except exceptions.HTTPError as error:
            raise self._failure(error) from None
        return Response(answer)

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.clear()

    def _failure(self, error: exceptions.HTTPError) -> Unavailable:
        cause = error.__cause__ or error.args[-1]
        if untrusted := getattr(cause, "verify_message", None):
            return Unavailable(
                f"the certificate of {self._url} is not trusted: {untrusted}; "
                "SSL_CERT_FILE can name the file of a private authority"
            )
        kind = NotConnected if isinstance(error, exceptions.ConnectTimeoutError) else Disconnected
        return kind(f"{self._url} cannot be reached: {getattr(cause, 'strerror', None) or cause}")
