"""Commands run in a container, and connections to a pod's ports, as both back ends give them.

One task may read a stream while another writes to it. Nothing is buffered without bound, so a command that
writes much stalls until its output is read. Every failure is a ClusterError.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from enum import IntEnum
from typing import NamedTuple, Protocol

from batchyard.cluster.interface import PodRef

MOST_CELLS = 65_535  # in a row or a column of a terminal


class Channel(IntEnum):
    """The first byte of each message in Kubernetes' protocol for exec."""

    STDIN = 0
    STDOUT = 1
    STDERR = 2
    STATUS = 3
    RESIZE = 4
    CLOSE = 255


class Size(NamedTuple):
    columns: int
    rows: int


class Process(Protocol):
    exit_code: int | None  # set once `output` has ended

    async def write(self, data: bytes) -> None:
        """Waits while the command is slow to read. Input for a command that has ended is dropped."""

    async def close_stdin(self) -> None: ...

    async def resize(self, size: Size) -> None: ...

    def output(self) -> AsyncIterator[tuple[Channel, bytes]]:
        """Ends when the command has. It raises if the command could not start, or if the stream was cut."""


class PodStreams(Protocol):
    def exec(
        self,
        pod: PodRef,
        container: str,
        command: Sequence[str],
        *,
        stdin: bool = False,
        terminal: Size | None = None,
    ) -> AbstractAsyncContextManager[Process]:
        """With a terminal, all output is on STDOUT."""

    def port_forward(self, pod: PodRef, port: int) -> AbstractAsyncContextManager[Process]:
        """One TCP connection, as `nc` would give it: its exit code is 0 once the pod has closed it."""
