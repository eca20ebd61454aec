"""A local port whose connections are passed to a port of a job's pod."""

import asyncio
import json
import logging
import os
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from typing import Any, Self

from batchyard_client.errors import ApiError, Invalid, Unavailable
from batchyard_client.sockets import CHUNK, STDIN, PodSocket, call, submit

logger = logging.getLogger(__name__)

_OUTAGE_SECONDS = 60

Opener = Callable[[dict[str, Any]], Awaitable[PodSocket]]  # takes further parameters of the query


class PortForward:
    """Forwards in the background until its `with` block ends, its pod stops or the right is lost."""

    def __init__(
        self, opener: Opener, address: str, port: int, on_error: Callable[[ApiError], object] | None
    ) -> None:
        self._open = opener
        self._on_error = on_error or (lambda error: logger.warning("%s", error))
        self._pod: dict[str, Any] = {}  # every connection goes to the pod that was chosen first
        self._connections: set[asyncio.Task[None]] = set()
        try:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            self._listener = socket.create_server((address, port), family=family)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise Invalid(f"port {port} of {address} cannot be used: {cause}") from None
        self.address = address
        self.port: int = self._listener.getsockname()[1]
        try:
            self._task = call(self._start())
        except BaseException:
            self._listener.close()
            raise
        self.ended = submit(asyncio.wait_for(self._task, None))
        """Gets the error that ends the forwarding."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        call(self._stop())

    @property
    def pod(self) -> str:
        return f"{self._pod['task']}-{self._pod['index']}"

    def wait(self) -> None:
        """Blocks for as long as the forwarding lasts, and raises what has ended it."""
        self.ended.result()

    async def _start(self) -> asyncio.Task[None]:
        watch = await self._watch()
        server = await asyncio.start_server(self._accept, sock=self._listener, backlog=1024)
        return asyncio.create_task(self._serve(server, watch))

    async def _stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _watch(self) -> PodSocket:
        watch = await self._open(self._pod | {"watch": True})
        message = await watch.receive()
        assert message
        self._pod = json.loads(message[1])
        return watch

    async def _serve(self, server: asyncio.Server, watch: PodSocket) -> None:
        try:
            while True:
                with suppress(Unavailable):
                    await watch.receive()
                watch = await self._watch_again()
        finally:
            server.close()
            for each in self._connections:
                each.cancel()
            await asyncio.gather(watch.close(), *self._connections, return_exceptions=True)

    async def _watch_again(self) -> PodSocket:
        """The local port stays open while the server restarts."""
        began = time.monotonic()
        while True:
            await asyncio.sleep(0.5)
            try:
                return await self._watch()
            except Unavailable:
                if time.monotonic() > began + _OUTAGE_SECONDS:
                    raise

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections.add(task := asyncio.create_task(self._forward(reader, writer)))
        task.add_done_callback(self._connections.discard)

    async def _forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            try:
                remote = await self._open(self._pod)
                sending = asyncio.create_task(_send_all(reader, remote))
                try:
                    while message := await remote.receive():
                        writer.write(message[1])
                        await writer.drain()
                finally:
                    sending.cancel()
                    await remote.close()
            except ApiError as error:
                if not writer.is_closing():
                    self._on_error(error)


async def _send_all(reader: asyncio.StreamReader, remote: PodSocket) -> None:
    try:
        while data := await reader.read(CHUNK):
            if not await remote.send(STDIN, data):
                return
        await remote.close_stdin()
    except OSError:
        await remote.close()
