"""A further command of a local container, on pipes or on a terminal."""

import asyncio
import fcntl
import os
import signal
import termios
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from batchyard.cluster.interface import ClusterError
from batchyard.cluster.local.janitor import signal_group
from batchyard.cluster.streams import Channel, Size

_CHUNK = 64 * 1024
_HANGUP_SECONDS = 3


class LocalProcess:
    def __init__(self, terminal: Size | None) -> None:
        self.exit_code: int | None = None
        self.pid = 0
        self._terminal = terminal
        self._input: int | None = None
        self._outputs: dict[int, Channel] = {}
        self._ended: asyncio.Task[int]

    @asynccontextmanager
    async def running(
        self, command: Sequence[str], folder: Path, environment: Mapping[str, str]
    ) -> AsyncIterator[None]:
        """A command that is left before its end is hung up on, and then killed."""
        try:
            await self._start(command, folder, environment)
            try:
                yield
            finally:
                if not self._ended.done():
                    signal_group(self.pid, signal.SIGHUP)
                    kill = asyncio.get_running_loop().call_later(
                        _HANGUP_SECONDS, signal_group, self.pid, signal.SIGKILL
                    )
                    self._ended.add_done_callback(lambda _: kill.cancel())
        finally:
            await self.close_stdin()
            for each in self._outputs:
                os.close(each)

    async def write(self, data: bytes) -> None:
        loop = asyncio.get_running_loop()
        while data and self._input is not None:
            try:
                data = data[os.write(self._input, data) :]
            except BlockingIOError:
                await self._ready(loop.add_writer, loop.remove_writer, [self._input])
                if self._ended.done():
                    await self.close_stdin()
            except OSError:
                await self.close_stdin()

    async def close_stdin(self) -> None:
        if self._input is not None:
            os.close(self._input)
            self._input = None

    async def resize(self, size: Size) -> None:
        if self._terminal:
            with suppress(termios.error):
                termios.tcsetwinsize(next(iter(self._outputs)), (size.rows, size.columns))

    async def output(self) -> AsyncIterator[tuple[Channel, bytes]]:
        """Does not wait for the pipes to close, since a process left in the background may hold them."""
        loop, outputs = asyncio.get_running_loop(), dict(self._outputs)
        while True:
            had_ended, is_quiet = self._ended.done(), True
            for each, channel in list(outputs.items()):
                if data := _read(each):
                    is_quiet = False
                    yield channel, data
                elif data is not None:
                    del outputs[each]
            if is_quiet and had_ended:
                break
            await (
                self._ready(loop.add_reader, loop.remove_reader, outputs) if is_quiet else asyncio.sleep(0)
            )
        code = self._ended.result()
        self.exit_code = code if code >= 0 else 128 - code

    async def _start(self, command: Sequence[str], folder: Path, environment: Mapping[str, str]) -> None:
        try:
            with ExitStack() as theirs:
                stdin, stdout, stderr = ends = self._open_terminal() if self._terminal else self._open_pipes()
                for end in set(ends):
                    theirs.callback(os.close, end)
                for each in (self._input, *self._outputs):
                    assert each is not None
                    os.set_blocking(each, False)
                process = await asyncio.create_subprocess_exec(
                    *command,
                    cwd=folder,
                    env={"TERM": "xterm", **environment} if self._terminal else environment,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=True,
                    preexec_fn=_take_terminal if self._terminal else None,
                )
        except (OSError, ValueError) as error:
            raise ClusterError(400, f"the command cannot be started: {error}") from None
        self.pid, self._ended = process.pid, asyncio.create_task(process.wait())

    def _open_terminal(self) -> tuple[int, int, int]:
        assert self._terminal
        ours, theirs = os.openpty()
        self._outputs[ours], self._input = Channel.STDOUT, os.dup(ours)
        termios.tcsetwinsize(ours, (self._terminal.rows, self._terminal.columns))
        return theirs, theirs, theirs

    def _open_pipes(self) -> tuple[int, int, int]:
        stdin, self._input = os.pipe()
        (our_stdout, stdout), (our_stderr, stderr) = os.pipe(), os.pipe()
        self._outputs = {our_stdout: Channel.STDOUT, our_stderr: Channel.STDERR}
        return stdin, stdout, stderr

    async def _ready(
        self,
        watch: Callable[[int, Callable[[], None]], object],
        unwatch: Callable[[int], object],
        descriptors: Collection[int],
    ) -> None:
        """Waits for one of the descriptors, or for the command's end."""
        ready = asyncio.Event()

        def on_end(_: object) -> None:
            ready.set()

        with ExitStack() as stack:
            self._ended.add_done_callback(on_end)
            stack.callback(self._ended.remove_done_callback, on_end)
            for each in descriptors:
                watch(each, ready.set)
                stack.callback(unwatch, each)
            await ready.wait()


def _read(descriptor: int) -> bytes | None:
    """None if there is nothing yet, and empty at the end."""
    try:
        return os.read(descriptor, _CHUNK)
    except BlockingIOError:
        return None
    except OSError:  # how a terminal says that its last user has closed it
        return b""


def _take_terminal() -> None:
    """Runs in the child, so that Ctrl-C and job control work even if the server ignores those signals."""
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
