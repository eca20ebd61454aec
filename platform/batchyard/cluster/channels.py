"""The client's side of Kubernetes' WebSocket protocols for exec and port forwarding."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

import aiohttp
import orjson

from batchyard.cluster.interface import ClusterError, PodRef
from batchyard.cluster.streams import Channel, Process, Size

V5, V4 = "v5.channel.k8s.io", "v4.channel.k8s.io"  # only the first can end a command's input
_FRAME_BYTES = 64 * 1024
_PING_SECONDS = 20  # well under the idle limits of load balancers
_LINGER_SECONDS = 2
_PORT_DATA, _PORT_ERROR = 0, 1

Socket = aiohttp.ClientWebSocketResponse
# Takes a path, its query and the protocols to offer.
OpenSocket = Callable[[str, list[tuple[str, str]], Sequence[str]], AbstractAsyncContextManager[Socket]]


class ChannelStreams:
    def __init__(self, open_socket: OpenSocket) -> None:
        self._open_socket = open_socket

    @asynccontextmanager
    async def exec(
        self,
        pod: PodRef,
        container: str,
        command: Sequence[str],
        *,
        stdin: bool = False,
        terminal: Size | None = None,
    ) -> AsyncIterator[Process]:
        wanted = {"stdin": stdin, "stdout": True, "stderr": not terminal, "tty": terminal}
        query = [("container", container), *(("command", each) for each in command)]
        query += [(name, "true") for name, is_wanted in wanted.items() if is_wanted]
        async with self._opened(ChannelProcess, path_of(pod, "exec"), query, [V5, V4]) as process:
            if terminal:
                await process.resize(terminal)
            yield process

    def port_forward(self, pod: PodRef, port: int) -> AbstractAsyncContextManager[Process]:
        return self._opened(_Tunnel, path_of(pod, "portforward"), [("ports", str(port))], [V4])

    @asynccontextmanager
    async def _opened(
        self, kind: Callable[[Socket], Process], path: str, query: list[tuple[str, str]], protocols: list[str]
    ) -> AsyncIterator[Process]:
        async with self._open_socket(path, query, protocols) as socket:
            yield kind(socket)


class ChannelProcess:
    def __init__(self, socket: Socket) -> None:
        self.exit_code: int | None = None
        self._socket = socket

    async def write(self, data: bytes) -> None:
        await _send(self._socket, Channel.STDIN, data)

    async def close_stdin(self) -> None:
        if self._socket.protocol != V5:
            raise ClusterError(400, "ending a command's input needs Kubernetes 1.30 or later")
        await _send(self._socket, Channel.CLOSE, bytes([Channel.STDIN]))

    async def resize(self, size: Size) -> None:
        await _send(self._socket, Channel.RESIZE, orjson.dumps({"Width": size.columns, "Height": size.rows}))

    async def output(self) -> AsyncIterator[tuple[Channel, bytes]]:
        async for channel, data in _messages(self._socket):
            if channel == Channel.STATUS:
                self.exit_code = _exit_code(data)
                return
            yield Channel(channel), data
        raise ClusterError(0, "the connection to the container was lost before the command ended")


class _Tunnel:
    """The protocol cannot end one direction alone, so after the input's end a silence ends both."""

    def __init__(self, socket: Socket) -> None:
        self.exit_code: int | None = None
        self._socket = socket
        self._longest_silence: float | None = None
        self._silence: asyncio.Timeout | None = None

    async def write(self, data: bytes) -> None:
        await _send(self._socket, _PORT_DATA, data)

    async def close_stdin(self) -> None:
        if self._silence and not self._longest_silence:
            self._silence.reschedule(asyncio.get_running_loop().time() + _LINGER_SECONDS)
        self._longest_silence = _LINGER_SECONDS

    async def resize(self, size: Size) -> None:
        pass

    async def output(self) -> AsyncIterator[tuple[Channel, bytes]]:
        messages, begun = _messages(self._socket), set()
        while message := await self._next(messages):
            channel, data = message
            if channel not in begun:  # each channel's first message is the port's number
                begun.add(channel)
            elif channel == _PORT_ERROR:
                raise ClusterError(502, data.decode(errors="replace"))
            else:
                yield Channel.STDOUT, data
        self.exit_code = 0

    async def _next(self, messages: AsyncIterator[tuple[int, bytes]]) -> tuple[int, bytes] | None:
        try:
            async with asyncio.timeout(self._longest_silence) as self._silence:
                return await anext(messages, None)
        except TimeoutError:
            return None
        finally:
            self._silence = None


def path_of(pod: PodRef, subresource: str) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/{subresource}"


async def _send(socket: Socket, channel: int, data: bytes) -> None:
    with suppress(ConnectionError, aiohttp.ClientError):  # the reader reports how the stream ended
        for start in range(0, len(data), _FRAME_BYTES):
            await socket.send_bytes(bytes([channel]) + data[start : start + _FRAME_BYTES])
            await asyncio.sleep(0)  # a send need not yield, and the reader must see a command's end in time


async def _messages(socket: Socket) -> AsyncIterator[tuple[int, bytes]]:
    """No pong is awaited, since the server reads no ping while a command leaves its input unread."""
    while True:
        try:
            message = await socket.receive(_PING_SECONDS)
        except TimeoutError:
            with suppress(OSError, aiohttp.ClientError):
                await asyncio.wait_for(socket.ping(), 1)
            continue
        if message.type != aiohttp.WSMsgType.BINARY:
            return
        if len(message.data) > 1:
            yield message.data[0], message.data[1:]


def _exit_code(text: bytes) -> int:
    status = orjson.loads(text)
    if status.get("status") == "Success":
        return 0
    for cause in (status.get("details") or {}).get("causes") or ():
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    error = ClusterError.from_answer(status.get("code") or 500, text)
    raise error.reworded(str(error).rpartition("OCI runtime exec failed: ")[2])  # after four layers' prefixes


@asynccontextmanager
async def closing_socket(socket: Socket) -> AsyncIterator[Socket]:
    """A close frame can wait for ever behind input that is not read, so the connection is then dropped."""
    try:
        yield socket
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(socket.close(), 1)


async def raise_refusals(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """A middleware. aiohttp's own error for a refused handshake leaves out the body, which says why."""
    response = await send(request)
    if response.status >= 300:
        async with response:
            raise ClusterError.from_answer(response.status, await response.read())
    return response
