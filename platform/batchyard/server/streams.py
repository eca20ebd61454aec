"""Runs a web process's open streams: their limit, the checks of their rights, and their end."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

from aiohttp import WSCloseCode, web
from django.db import Error as DatabaseError

from batchyard.api.streams import Access, Stream, WebSocket, refusals
from batchyard.core.errors import ApiError, TooMany, Unavailable
from batchyard.core.threads import with_database

logger = logging.getLogger(__name__)

MOST_STREAMS = 1000  # of one user, in one web process
CHECK_SECONDS = 2.0
_UNCHECKED_SECONDS = 60  # for which streams outlast the database, as in a failover
_PING_SECONDS = 20  # proxies close a connection that is silent for a minute
_CLOSE_SECONDS = 2
_LONGEST_REASON = 123  # bytes, in a WebSocket's close frame
_STOPPING = "the server is stopping"


class OpenStreams:
    def __init__(self) -> None:
        self._ends: dict[Access, asyncio.Future[ApiError]] = {}  # each gets the reason to end its stream
        self._weights = Counter[int]()  # by user
        self._is_stopping = False

    async def serve(
        self, request: web.BaseRequest, answer: Stream | WebSocket, headers: list[tuple[str, str]]
    ) -> web.StreamResponse:
        """Raises an ApiError only before anything has been sent."""
        access = answer.access
        if self._is_stopping:
            raise Unavailable(_STOPPING)
        if self._weights[access.user_id] + access.weight > MOST_STREAMS:
            raise TooMany(
                f"a user can have {MOST_STREAMS} streams open, counting each followed log; close some first"
            )
        self._ends[access] = asyncio.get_running_loop().create_future()
        self._weights[access.user_id] += access.weight
        try:
            if isinstance(answer, WebSocket):
                return await self._talk(request, answer)
            return await self._send(request, answer, headers)
        finally:
            del self._ends[access]
            self._weights[access.user_id] -= access.weight

    async def keep_checking(self) -> None:
        checked_at = time.monotonic()
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            try:
                async with asyncio.timeout(_UNCHECKED_SECONDS):
                    refused = await with_database(refusals, list(self._ends)) if self._ends else {}
                checked_at = time.monotonic()
            except Exception as error:  # nothing may end the checks
                if not isinstance(error, DatabaseError | TimeoutError):
                    logger.exception("the rights of open streams could not be checked")
                is_overdue = time.monotonic() > checked_at + _UNCHECKED_SECONDS
                refused = dict.fromkeys(
                    self._ends if is_overdue else (), Unavailable("rights cannot be checked")
                )
            for access, refusal in refused.items():
                self._end(access, refusal)

    def stop(self) -> None:
        self._is_stopping = True
        for access in self._ends:
            self._end(access, Unavailable(_STOPPING))

    def _end(self, access: Access, reason: ApiError) -> None:
        if (end := self._ends.get(access)) and not end.done():
            end.set_result(reason)

    async def _send(
        self, request: web.BaseRequest, stream: Stream, headers: list[tuple[str, str]]
    ) -> web.StreamResponse:
        response = web.StreamResponse(status=stream.status_code, headers=headers)

        async def send() -> None:
            await response.prepare(request)
            async with aclosing(stream.chunks) as chunks:
                if request.method != "HEAD":
                    async for chunk in chunks:
                        await response.write(chunk)
            await response.write_eof()

        if await self._run(stream.access, send) and request.transport:
            request.transport.abort()
        return response

    async def _talk(self, request: web.BaseRequest, answer: WebSocket) -> web.StreamResponse:
        socket = web.WebSocketResponse(compress=False)
        await socket.prepare(request)
        # aiohttp's own heartbeat would end a socket whose pong waits behind input that we are not reading.
        pings = asyncio.create_task(_keep_pinging(socket))
        try:
            reason = await self._run(answer.access, lambda: answer.talk(socket))
        finally:
            pings.cancel()
        text = str(reason or "").encode()[:_LONGEST_REASON].decode(errors="ignore")
        with suppress(TimeoutError):
            # After an orderly end the client may still have much to read, and may take its time.
            async with asyncio.timeout(_CLOSE_SECONDS if reason else None):
                await socket.close(code=self._close_code(reason), message=text.encode())
        if reason and request.transport:
            request.transport.abort()
        return socket

    def _close_code(self, reason: ApiError | None) -> WSCloseCode:
        if reason is None:
            return WSCloseCode.OK
        if reason.status < Unavailable.status:
            return WSCloseCode.POLICY_VIOLATION
        return WSCloseCode.SERVICE_RESTART if self._is_stopping else WSCloseCode.INTERNAL_ERROR

    async def _run(self, access: Access, work: Callable[[], Awaitable[None]]) -> ApiError | None:
        """Returns why the work did not reach its end, if it did not."""
        task, end = asyncio.ensure_future(work()), self._ends[access]
        try:
            either: list[asyncio.Future[Any]] = [task, end]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
            await asyncio.wait([task])
        if task.cancelled():
            return end.result() if end.done() else Unavailable("the stream was cancelled")
        if (error := task.exception()) is None or isinstance(error, ApiError):
            return error
        if not isinstance(error, ConnectionError):
            logger.error("a stream failed", exc_info=error)
        return Unavailable("the stream failed")


async def _keep_pinging(socket: web.WebSocketResponse) -> None:
    with suppress(ConnectionError):
        while not socket.closed:
            await asyncio.sleep(_PING_SECONDS)
            await socket.ping()
