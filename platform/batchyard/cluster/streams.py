"""Commands run in a container, and connections to a pod's ports, as both back ends give them.

One task may read a stream while another writes to it. Nothing is buffered without bound, so a command that
writes much stalls until its output is read. Every failure is a ClusterError.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from enum import IntEnum
from typing import Protocol

from batchyard.cluster.interface import PodRef


class Channel(IntEnum):
    """The first byte of each message in Kubernetes' protocol for exec."""

    STDIN = 0
    STDOUT = 1
    STDERR = 2
    STATUS = 3
    RESIZE = 4
    CLOSE = 255


class Process(Protocol):
    exit_code: int | None  # set once `output` has ended

    async def write(self, data: bytes) -> None:
        """Waits while the command is slow to read. Input for a command that has ended is dropped."""

    async def close_stdin(self) -> None: ...

    async def resize(self, columns: int, rows: int) -> None: ...

    def output(self) -> AsyncIterator[tuple[Channel, bytes]]:
        """Ends when the command has. It raises if the command could not start, or if the stream was cut."""


class Tunnel(Protocol):
    """One TCP connection to a port of a pod."""

    async def write(self, data: bytes) -> None: ...

    def output(self) -> AsyncIterator[bytes]:
        """Ends when the pod closes the connection. It raises if nothing listens on the port."""


class PodStreams(Protocol):
    def exec(
        self, pod: PodRef, container: str, command: Sequence[str], *, stdin: bool = False, tty: bool = False
    ) -> AbstractAsyncContextManager[Process]:
        """With a terminal, all output is on STDOUT."""

    def port_forward(self, pod: PodRef, port: int) -> AbstractAsyncContextManager[Tunnel]: ...
