"""Moves files into and out of a pod's helper containers, through the API server."""

import asyncio
from collections.abc import Callable, Mapping
from io import BytesIO
from typing import IO

from batchyard.cluster import helpers
from batchyard.cluster.helpers import ARTIFACT_HELPER, CODE_HELPER, shell
from batchyard.cluster.interface import Cluster, ClusterError, PodRef
from batchyard.cluster.streams import Channel, Process
from batchyard.controller.transfers.limits import Threads
from batchyard.controller.transfers.selection import MAX_LISTED, Selection
from batchyard_client.archives import Member

_PIECE = 2**20  # is read or written by a thread at a time
_SILENCE_SECONDS = 60
_LISTING_BYTES = 8 * 2**20
_ERROR_BYTES = 300
_SIGNALLED = 128
_ABSENT = "No such file or directory"  # a selection says that in its own words


class TooMuchOutput(ClusterError):
    pass


class PodHelpers:
    """Every failure is a ClusterError, or an OSError of this machine's files."""

    def __init__(self, cluster: Cluster, pod: PodRef, threads: Threads) -> None:
        self._cluster, self._pod, self._threads = cluster, pod, threads

    async def unpack_code(self, archive: IO[bytes], size: int, is_shared: bool) -> None:
        command = shell(helpers.UNPACK_CODE, size, "shared" if is_shared else "own")
        if failure := await self._run(CODE_HELPER, command, source=archive):
            raise ClusterError(500, failure)

    async def has_ended_within(self, seconds: float) -> bool:
        """Whether the pod's own containers have."""
        command = shell(helpers.AWAIT_END, int(seconds * 10))
        return not await self._run(ARTIFACT_HELPER, command, patience=2 * seconds + _SILENCE_SECONDS)

    async def select(self, roots: Mapping[str, str]) -> Selection:
        """`roots` has each artifact's name by its path in the pod, without the first slash."""
        output, command = BytesIO(), shell(helpers.LIST_FILES, *(f"./{each}" for each in roots))
        try:
            failure = await self._run(ARTIFACT_HELPER, command, sink=output, limit=_LISTING_BYTES)
        except TooMuchOutput:
            failure = "there are too many"
        return await self._threads.run(_read_listing, roots, output.getvalue(), failure)

    async def pack(self, selection: Selection, archive: IO[bytes]) -> str:
        """Returns why some files may be missing."""
        names = b"".join(_encoded(f"./{each.name}\0") for each in selection.to_send)
        if not names:
            return ""
        command, limit = shell(helpers.PACK_FILES, len(names)), selection.longest_archive
        try:
            return await self._run(ARTIFACT_HELPER, command, BytesIO(names), archive, limit)
        except TooMuchOutput:
            return "they grew beyond the limit"

    async def release(self) -> None:
        await self._run(ARTIFACT_HELPER, shell(helpers.RELEASE))

    async def _run(
        self,
        container: str,
        command: list[str],
        source: IO[bytes] | None = None,
        sink: IO[bytes] | None = None,
        limit: int = 0,
        patience: float = _SILENCE_SECONDS,
    ) -> str:
        """Returns what the command says of its failure, or nothing if it has succeeded."""
        await self._cluster.throttle.wait()
        loop = asyncio.get_running_loop()
        try:
            async with (
                asyncio.timeout(patience) as silence,
                self._cluster.streams.exec(self._pod, container, command, stdin=bool(source)) as process,
            ):

                def note_progress() -> None:
                    if not silence.expired():
                        silence.reschedule(loop.time() + patience)

                async with asyncio.TaskGroup() as tasks:
                    feeding = tasks.create_task(self._feed(process, source, note_progress))
                    errors = await self._drain(process, sink or BytesIO(), limit, note_progress)
                    feeding.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        except TimeoutError:
            raise ClusterError(0, f"container {container} was silent for {patience:.0f} s") from None
        if (process.exit_code or 0) > _SIGNALLED:  # with its container, so its output is not whole
            raise ClusterError(500, f"container {container} was stopped")
        return (errors or f"it exited with code {process.exit_code}") if process.exit_code else ""

    async def _feed(
        self, process: Process, source: IO[bytes] | None, on_progress: Callable[[], None]
    ) -> None:
        while source and (piece := await self._threads.run(source.read, _PIECE)):
            await process.write(piece)
            on_progress()

    async def _drain(
        self, process: Process, sink: IO[bytes], limit: int, on_progress: Callable[[], None]
    ) -> str:
        piece, errors, size = bytearray(), b"", 0
        try:
            async for channel, data in process.output():
                on_progress()
                if channel == Channel.STDERR:
                    errors = (errors + data)[: 100 * _ERROR_BYTES]
                    continue
                piece += data
                if (size := size + len(data)) > limit:
                    raise TooMuchOutput(500, "it sent more than the limit")
                if len(piece) >= _PIECE:
                    full, piece = piece, bytearray()
                    await self._threads.run(sink.write, full)
        finally:
            sink.write(piece)
        lines = errors.decode(errors="replace").splitlines()
        return min(lines, key=lambda each: each.endswith(_ABSENT), default="")[-_ERROR_BYTES:]


def _read_listing(roots: Mapping[str, str], output: bytes, failure: str) -> Selection:
    members, records = [], output.split(helpers.RECORD_END)[:-1]
    for record in records[:MAX_LISTED]:
        mode, size, mtime, name = record.decode(errors="surrogateescape").split(" ", 3)
        members.append(Member.from_stat(name.removeprefix("./"), int(mode, 16), int(size), int(mtime)))
    if len(records) > MAX_LISTED:
        failure = "there are too many"
    is_whole = not failure or failure.endswith(_ABSENT)
    return Selection(roots, members, "" if is_whole else f"not all files could be listed: {failure}")


def _encoded(name: str) -> bytes:
    return name.encode(errors="surrogateescape")
