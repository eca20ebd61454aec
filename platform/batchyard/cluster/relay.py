"""The server's side of Kubernetes' protocol for exec: it joins a WebSocket to a command or a connection."""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress

import orjson
from aiohttp import WSMsgType
from aiohttp.web import WebSocketResponse

from batchyard.cluster.interface import ClusterError, Object
from batchyard.cluster.streams import MOST_CELLS, Channel, Process, Size


async def relay(socket: WebSocketResponse, opening: AbstractAsyncContextManager[Process]) -> None:
    """Sends an empty message once the process is open, then its output, and last its status."""
    try:
        async with opening as process:
            await socket.send_bytes(bytes([Channel.STDOUT]))
            status = await _pass_both_ways(socket, process)
    except ClusterError as error:
        status = {"status": "Failure", "code": error.status or 503, "message": str(error)}
    if status:
        # Closing over unread input would reset the connection, and lose what the client has yet to read.
        await asyncio.gather(socket.send_bytes(bytes([Channel.STATUS]) + orjson.dumps(status)), drain(socket))


async def drain(socket: WebSocketResponse) -> None:
    """Drops messages until the client closes."""
    async for _ in socket:
        pass


def read_size(data: bytes) -> Size:
    with suppress(orjson.JSONDecodeError, KeyError, TypeError):
        given = orjson.loads(data)
        size = Size(given["Width"], given["Height"])
        if all(isinstance(each, int) and 0 <= each <= MOST_CELLS for each in size):
            return size
    raise ClusterError(400, f"a terminal's size needs a Width and a Height from 0 to {MOST_CELLS}")


async def _pass_both_ways(socket: WebSocketResponse, process: Process) -> Object | None:
    """Returns the status, or None if the client has left."""
    tasks = [asyncio.create_task(each(socket, process)) for each in (_pass_output, _pass_input)]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
    if process.exit_code is None:
        return None
    if process.exit_code == 0:
        return {"status": "Success"}
    causes = [{"reason": "ExitCode", "message": str(process.exit_code)}]
    return {"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": causes}}


async def _pass_output(socket: WebSocketResponse, process: Process) -> None:
    async for channel, data in process.output():
        await socket.send_bytes(bytes([channel]) + data)


async def _pass_input(socket: WebSocketResponse, process: Process) -> None:
    async for message in socket:
        if message.type == WSMsgType.ERROR:
            return
        channel = message.data[0] if message.type == WSMsgType.BINARY and message.data else None
        if channel == Channel.STDIN:
            await process.write(message.data[1:])
        elif channel == Channel.RESIZE:
            await process.resize(read_size(message.data[1:]))
        elif channel == Channel.CLOSE:
            await process.close_stdin()
        else:
            raise ClusterError(400, "a message must be binary, and begin with the byte 0, 4 or 255")
