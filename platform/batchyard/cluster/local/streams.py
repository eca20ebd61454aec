"""Commands and ports of local pods. The scheduler runs the pods, so it serves these as a kubelet would.

Web processes reach it over a Unix socket. That has a private temporary folder, since the path of a socket
must be short, and a link in the state folder leads there.
"""

import asyncio
import logging
import shutil
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
from aiohttp import web

from batchyard.cluster.channels import V5, ChannelProcess, ChannelStreams, Socket, closing_socket, path_of
from batchyard.cluster.interface import ClusterError, PodRef
from batchyard.cluster.local.pod import LocalPod
from batchyard.cluster.local.ports import connected
from batchyard.cluster.relay import read_size, relay
from batchyard.cluster.streams import Process, Size

logger = logging.getLogger(__name__)

_LINK = "streams.sock"  # beside the namespaces' folders, whose names have no dot
_FOLDER_PREFIX = "batchyard-streams-"


class LocalStreams:
    """In the scheduler's process."""

    def __init__(self, find: Callable[[PodRef], LocalPod], folder: Path) -> None:
        self._find, self._link = find, folder / _LINK
        self._server: asyncio.Task[None] | None = None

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
        found = self._find(pod).running_containers().get(container)
        if found is None:
            raise ClusterError(409, f"container {container} is not running")
        async with found.exec(command, terminal) as process:
            if not stdin:
                await process.close_stdin()
            yield process

    @asynccontextmanager
    async def port_forward(self, pod: PodRef, port: int) -> AsyncIterator[Process]:
        containers = self._find(pod).running_containers().values()
        async with connected(chain.from_iterable(each.processes() for each in containers), port) as process:
            yield process

    def serve(self) -> None:
        """Call it for each new pod, so that only a scheduler that has pods takes the link."""
        if self._server is None or self._server.done():
            self._server = asyncio.create_task(self._serve())

    async def close(self) -> None:
        if self._server:
            self._server.cancel()
            await asyncio.wait([self._server])

    async def _serve(self) -> None:
        runner = web.ServerRunner(
            web.Server(self._answer, handler_cancellation=True, access_log=None, max_line_size=2**16),
            shutdown_timeout=0.1,
        )
        await runner.setup()
        try:
            with TemporaryDirectory(prefix=_FOLDER_PREFIX) as folder:
                await web.UnixSite(runner, f"{folder}/socket").start()
                self._point_link_at(Path(folder, "socket"))
                await asyncio.Event().wait()
        except OSError as error:
            logger.warning("exec and port forwarding cannot be served: %s", error)
        finally:
            await runner.cleanup()

    def _point_link_at(self, socket: Path) -> None:
        with suppress(OSError):  # a scheduler that was killed has left its folder
            if (old := self._link.readlink().parent).name.startswith(_FOLDER_PREFIX):
                shutil.rmtree(old)
        self._link.parent.mkdir(parents=True, exist_ok=True)
        self._link.unlink(missing_ok=True)
        self._link.symlink_to(socket)

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        *_, namespace, _, name, subresource = request.path.split("/")
        pod, query = PodRef(namespace, name), request.query
        socket = web.WebSocketResponse(protocols=[V5], compress=False)
        await socket.prepare(request)
        if subresource == "portforward":
            opening = self.port_forward(pod, int(query["ports"]))
        else:
            terminal = read_size((await socket.receive_bytes())[1:]) if "tty" in query else None
            command = query.getall("command")
            opening = self.exec(pod, query["container"], command, stdin="stdin" in query, terminal=terminal)
        with suppress(ConnectionError):
            await relay(socket, opening)
        return socket


class SchedulerStreams(ChannelStreams):
    """In a web process."""

    def __init__(self, folder: Path) -> None:
        super().__init__(partial(_open_socket, folder / _LINK))

    def port_forward(self, pod: PodRef, port: int) -> AbstractAsyncContextManager[Process]:
        """The scheduler relays a connection as it does a command, which lets one direction end first."""
        return self._opened(ChannelProcess, path_of(pod, "portforward"), [("ports", str(port))], [V5])


@asynccontextmanager
async def _open_socket(
    link: Path, path: str, query: list[tuple[str, str]], protocols: Sequence[str]
) -> AsyncIterator[Socket]:
    async with aiohttp.ClientSession(connector=aiohttp.UnixConnector(str(link.resolve()))) as session:
        try:
            socket = await session.ws_connect(f"http://scheduler{path}", params=query, protocols=protocols)
        except (aiohttp.ClientError, OSError):
            raise ClusterError(0, "the scheduler, which runs the local pods, cannot be reached") from None
        async with closing_socket(socket):
            yield socket
