"""The WebSockets into a job's pods. They all run on one thread's event loop, whoever calls the SDK."""

import asyncio
import json
import os
import ssl
import threading
import time
from collections.abc import Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar
from urllib.parse import urlencode

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode

from batchyard_client.connections import Response
from batchyard_client.errors import ApiError, Conflict, Forbidden, TooLarge, Unavailable
from batchyard_client.transport import Transport

T = TypeVar("T")

STDIN, STDOUT, STDERR, STATUS, RESIZE, CLOSE = 0, 1, 2, 3, 4, 255  # a message's first byte
CHUNK = 64 * 1024
_LONGEST_QUERY = 7_000  # servers and proxies take a request line of 8 KiB
_RATE_LIMIT_SECONDS = 30
_ERRORS: dict[int, type[ApiError]] = {404: Conflict, 409: Conflict, 502: Unavailable, 503: Unavailable}


class PodSocket:
    """One task may receive while others send."""

    def __init__(self, connection: ClientConnection) -> None:
        self.exit_code: int | None = None
        self._connection = connection

    @classmethod
    async def open(cls, http: Transport, path: str, query: Mapping[str, Any]) -> "PodSocket":
        """Returns once the server has reached the pod."""
        socket = cls(await _connect(http, path, query))
        try:
            await socket.receive()
        except BaseException:
            await socket.close()
            raise
        return socket

    async def send(self, channel: int, data: bytes) -> bool:
        """Returns whether the stream goes on. If it does not, `receive` says why."""
        with suppress(ConnectionClosed):
            for start in range(0, len(data), CHUNK):
                await self._connection.send(bytes([channel]) + data[start : start + CHUNK])
            return self.exit_code is None
        return False

    async def close_stdin(self) -> None:
        await self.send(CLOSE, bytes([STDIN]))

    async def receive(self) -> tuple[int, bytes] | None:
        """None at the end, when `exit_code` is set."""
        if self.exit_code is not None:
            return None
        try:
            message = await self._connection.recv(decode=False)
        except ConnectionClosed as closed:
            if closed.rcvd and closed.rcvd.code == CloseCode.POLICY_VIOLATION:
                raise Forbidden(closed.rcvd.reason) from None
            reason = closed.rcvd and closed.rcvd.reason
            raise Unavailable(reason or "the connection to the server was lost") from None
        if message[0] != STATUS:
            return message[0], message[1:]
        self.exit_code = _exit_code(json.loads(message[1:]))
        return None

    async def close(self) -> None:
        """Before the end, a close frame could wait behind input that the command does not read."""
        if self.exit_code is None:
            self._connection.transport.abort()
        await self._connection.close()


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, _loop(os.getpid()))


def call(work: Coroutine[Any, Any, T]) -> T:
    """Waits for the result. Ctrl-C cancels the work."""
    future = submit(work)
    try:
        return future.result()
    finally:
        future.cancel()


_starting = threading.RLock()  # a signal handler may come in
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process, since a fork keeps no thread


def _loop(process: int) -> asyncio.AbstractEventLoop:
    with _starting:
        if process not in _loops:
            _loops[process] = asyncio.new_event_loop()
            threading.Thread(target=_loops[process].run_forever, name="batchyard", daemon=True).start()
        return _loops[process]


async def _connect(http: Transport, path: str, query: Mapping[str, Any]) -> ClientConnection:
    given = {key: value for key, value in query.items() if value is not None}
    try:
        parameters = urlencode(given, doseq=True)
    except UnicodeEncodeError:
        raise ApiError("a command or a path in the container must be UTF-8") from None
    if len(parameters) > _LONGEST_QUERY:
        raise TooLarge(f"the command is over {_LONGEST_QUERY:,} bytes in a URL; send a script on its input")
    url, began = f"ws{http.url.removeprefix('http')}/api/v1/{path}?{parameters}", time.monotonic()
    while True:
        try:
            return await connect(
                url,
                additional_headers=http.headers,
                compression=None,
                proxy=None,
                open_timeout=60,
                ping_timeout=None,  # a pong waits behind output that has not been read
                close_timeout=2,
                ssl=_tls() if url.startswith("wss:") else None,
            )
        except InvalidStatus as error:
            answer = error.response
            pause = answer.headers.get("Retry-After", "") if answer.status_code == 429 else ""
            if not pause.isdecimal() or time.monotonic() + int(pause) > began + _RATE_LIMIT_SECONDS:
                raise http.error_in(Response.of(answer.status_code, bytes(answer.body)))[0] from None
            await asyncio.sleep(max(int(pause), 1))
        except (OSError, WebSocketException) as error:
            raise Unavailable(f"{http.url} cannot be reached: {error}") from None


_tls = cache(ssl.create_default_context)  # reading the authorities takes longer than connecting


def _exit_code(status: dict[str, Any]) -> int:
    if status["status"] == "Success":
        return 0
    if status.get("reason") == "NonZeroExitCode":
        return int(status["details"]["causes"][0]["message"])
    raise _ERRORS.get(status["code"], ApiError)(status["message"])
