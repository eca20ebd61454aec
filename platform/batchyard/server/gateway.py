"""Takes a request from the event loop to Django on a thread, and its answer back.

A thread runs only Django's own work. It waits for a client only while a view reads a large body, and those
views have threads of their own.
"""

import asyncio
import io
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import unquote_to_bytes

from aiohttp import HttpVersion11, web
from django.core.handlers.wsgi import WSGIHandler
from django.http import FileResponse

from batchyard.api.errors import error_body
from batchyard.api.streams import Stream, WebSocket
from batchyard.core.errors import ApiError
from batchyard.server.streams import OpenStreams

REQUEST_THREADS = 24
UPLOAD_THREADS = 8
SMALL_BODY = 256 * 1024  # is read before the request gets a thread
_PIECE = 256 * 1024  # of a large answer, for each turn on a thread
_SILENCE_SECONDS = 60  # after which a client that has stopped sending its body is given up
_UNPREFIXED = ("CONTENT_TYPE", "CONTENT_LENGTH")

Headers = list[tuple[str, str]]


class Gateway:
    def __init__(self, django: WSGIHandler, streams: OpenStreams) -> None:
        self._django, self._streams = django, streams
        self._requests = ThreadPoolExecutor(REQUEST_THREADS, "requests")
        self._uploads = ThreadPoolExecutor(UPLOAD_THREADS, "uploads")
        self._probes = ThreadPoolExecutor(1, "probes")  # a process whose other threads all wait is alive
        self._loop = asyncio.get_running_loop()

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        environ = _environ(request)
        threads = self._probes if environ["PATH_INFO"] == "/healthz" else self._requests
        if not request.body_exists:
            environ["wsgi.input"] = io.BytesIO()
        elif (length := request.content_length) is not None and length <= SMALL_BODY:
            try:
                environ["wsgi.input"] = io.BytesIO(await _Body(request, self._loop).whole())
            except OSError:
                raise web.HTTPRequestTimeout from None
        else:
            environ["wsgi.input"], threads = io.BufferedReader(_Body(request, self._loop)), self._uploads
        call = threads.submit(self._call_django, environ)
        try:
            answer, headers = await asyncio.wrap_future(call)
        except asyncio.CancelledError:  # the client has left, and the answer may hold a file
            call.add_done_callback(lambda done: None if done.cancelled() else self._close(done.result()[0]))
            raise
        if isinstance(answer, Stream | WebSocket):
            try:
                return await self._streams.serve(request, answer, headers)
            except ApiError as error:
                return web.json_response(error_body(error), status=error.status)
        if answer.streaming:
            return await self._send_in_pieces(request, answer, headers)
        return web.Response(body=answer.content, status=answer.status_code, headers=headers)

    def close(self) -> None:
        for threads in (self._requests, self._uploads, self._probes):
            threads.shutdown(wait=False)

    def _call_django(self, environ: dict[str, Any]) -> tuple[Any, Headers]:
        headers: Headers = [("Server", "batchyard")]
        answer = self._django(environ, lambda status, given: headers.extend(given))  # type: ignore[arg-type]
        if isinstance(answer, Stream) or not answer.streaming:
            answer.close()
        return answer, [(name, value.lstrip()) for name, value in headers]

    async def _send_in_pieces(
        self, request: web.BaseRequest, answer: Any, headers: Headers
    ) -> web.StreamResponse:
        """Each piece may be made on another thread, so that a slow reader holds none."""
        if isinstance(answer, FileResponse):
            answer.block_size = _PIECE
        response, chunks = web.StreamResponse(status=answer.status_code, headers=headers), iter(answer)
        call = None
        try:
            await response.prepare(request)
            while request.method != "HEAD":
                call = self._requests.submit(_next_piece, chunks)
                if not (piece := await asyncio.wrap_future(call)):
                    break
                await response.write(piece)
        except ConnectionError:
            if request.transport:
                request.transport.abort()
        finally:
            if call:  # a generator cannot be closed while it runs
                call.add_done_callback(lambda _: self._close(answer))
            else:
                self._close(answer)
        return response

    def _close(self, answer: Any) -> None:
        if answer.streaming and not isinstance(answer, Stream):
            self._requests.submit(answer.close)


class _Body(io.RawIOBase):
    """A body that ends early raises OSError, and never passes for a shorter one."""

    def __init__(self, request: web.BaseRequest, loop: asyncio.AbstractEventLoop) -> None:
        self._request, self._loop = request, loop
        expects = request.headers.get("Expect", "").lower()
        self._awaits_consent = expects == "100-continue" and request.version >= HttpVersion11

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = asyncio.run_coroutine_threadsafe(self._read(len(buffer)), self._loop).result()
        buffer[: len(chunk)] = chunk
        return len(chunk)

    async def whole(self) -> bytes:
        return await self._read(-1)

    async def _read(self, size: int) -> bytes:
        try:
            if self._awaits_consent and (transport := self._request.transport):
                self._awaits_consent = False
                transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            async with asyncio.timeout(_SILENCE_SECONDS):
                return await self._request.content.read(size)
        except Exception as error:
            raise OSError("the request's body ended early") from error


def _environ(request: web.BaseRequest) -> dict[str, Any]:
    path, _, query = request.rel_url.raw_path_qs.partition("?")
    environ: dict[str, Any] = {
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": "",
        "PATH_INFO": unquote_to_bytes(_as_sent(path)).decode("latin-1"),
        "QUERY_STRING": _as_sent(query).decode("latin-1"),
        "REMOTE_ADDR": request.remote or "",
        "SERVER_NAME": "localhost",
        "SERVER_PORT": "80",
        "SERVER_PROTOCOL": "HTTP/{}.{}".format(*request.version),
        "wsgi.url_scheme": "http",
        "wsgi.errors": sys.stderr,
        "wsgi.input_terminated": True,
    }
    for name, value in request.raw_headers:
        if b"_" not in name:  # it could pass for a header with a dash, which a proxy has vouched for
            key = name.decode("latin-1").upper().replace("-", "_")
            key = key if key in _UNPREFIXED else f"HTTP_{key}"
            earlier = environ[key] + ("; " if key == "HTTP_COOKIE" else ",") if key in environ else ""
            environ[key] = earlier + value.decode("latin-1").strip(" \t")
    return environ


def _as_sent(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _next_piece(chunks: Iterator[bytes]) -> bytes:
    return next(filter(None, chunks), b"")
