"""Connections to a local pod. It shares the server's network, so only its own listeners may be reached."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing, suppress

import psutil

from batchyard.cluster.interface import ClusterError
from batchyard.cluster.streams import Channel, Process, Size

_CHUNK = 64 * 1024
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@asynccontextmanager
async def connected(processes: Iterable[psutil.Process], port: int) -> AsyncIterator[Process]:
    host = await asyncio.to_thread(_host_of, processes, port)
    if host is None:
        raise ClusterError(502, f"no process of the pod listens on port {port}")
    try:
        reader, writer = await asyncio.open_connection(host, port)
    except OSError as error:
        raise ClusterError(502, f"port {port} cannot be reached: {error}") from None
    with closing(writer):
        yield _Connection(reader, writer)


def _host_of(processes: Iterable[psutil.Process], port: int) -> str | None:
    for process in processes:
        with suppress(psutil.Error):
            for each in process.net_connections("tcp"):
                if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port:
                    return _LOOPBACK.get(each.laddr.ip, each.laddr.ip)
    return None


class _Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.exit_code: int | None = None
        self._reader, self._writer = reader, writer
        self._takes_input = True

    async def write(self, data: bytes) -> None:
        if self._takes_input and not self._writer.is_closing():
            with suppress(OSError):
                self._writer.write(data)
                await self._writer.drain()

    async def close_stdin(self) -> None:
        self._takes_input = False
        with suppress(OSError):
            self._writer.write_eof()

    async def resize(self, size: Size) -> None:
        pass

    async def output(self) -> AsyncIterator[tuple[Channel, bytes]]:
        try:
            while data := await self._reader.read(_CHUNK):
                yield Channel.STDOUT, data
        except OSError as error:
            raise ClusterError(502, f"the pod broke the connection: {error}") from None
        self.exit_code = 0
