"""Entering a running job: commands, ports and files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, Unpack

from batchyard_client import copying
from batchyard_client.errors import ApiError, Invalid
from batchyard_client.forwarding import PortForward
from batchyard_client.jobs import Job
from batchyard_client.remote_process import RemoteProcess
from batchyard_client.resource import Resource
from batchyard_client.sockets import PodSocket, call


class PodChoice(TypedDict, total=False):
    """By default, the job's first running pod."""

    task: str | None
    index: int | None


class ContainerChoice(PodChoice, total=False):
    container: str | None


class ExecResult(NamedTuple):
    exit_code: int
    stdout: bytes
    stderr: bytes


class Shell(Resource):
    def exec(
        self,
        job: Job | str,
        command: Sequence[str],
        *,
        input: bytes | None = None,
        **choice: Unpack[ContainerChoice],
    ) -> ExecResult:
        """Runs a command to its end. An exit code other than 0 raises nothing."""
        stdout, stderr = bytearray(), bytearray()
        with self.start(job, command, stdin=input is not None, **choice) as process:
            if input is not None:
                process.feed([input])
            for piece in process:
                (stderr if piece.is_stderr else stdout).extend(piece.data)
        assert process.exit_code is not None
        return ExecResult(process.exit_code, bytes(stdout), bytes(stderr))

    def start(
        self,
        job: Job | str,
        command: Sequence[str] = (),
        *,
        stdin: bool = True,
        terminal: tuple[int, int] | None = None,
        **choice: Unpack[ContainerChoice],
    ) -> RemoteProcess:
        """Starts a command, or by default a shell. `terminal` is its columns and rows."""
        if isinstance(command, str):
            raise Invalid("give the command as a list of words, such as ['sh', '-c', 'ls | wc']")
        query: dict[str, Any] = {"command": list(command), "stdin": stdin, **choice}
        if terminal:
            query |= {"tty": True, "columns": terminal[0], "rows": terminal[1]}
        return RemoteProcess(self._open(job, "exec", query), has_terminal=bool(terminal))

    def port_forward(
        self,
        job: Job | str,
        remote: int,
        local: int = 0,
        *,
        address: str = "127.0.0.1",
        on_error: Callable[[ApiError], object] | None = None,
        **choice: Unpack[PodChoice],
    ) -> PortForward:
        """Listens on `local`, or on a free port. `on_error` hears of each connection that fails."""
        path, query = self._path(job, "port-forward"), {"port": remote, **choice}
        return PortForward(
            lambda more: PodSocket.open(self._http, path, query | more), address, local, on_error
        )

    def copy_to(
        self,
        job: Job | str,
        source: str | PathLike[str],
        destination: str = "",
        *,
        on_progress: copying.Progress = lambda size: None,
        **choice: Unpack[ContainerChoice],
    ) -> None:
        """Copies a file or a folder into the container, as `cp -r` would."""
        with _naming_files():
            found = Path(source).resolve(strict=True)
            if not (found.is_file() or found.is_dir()):
                raise Invalid(f"{source} is neither a file nor a folder")
            query = {"path": destination, "name": copying.name_of(fspath(source)), **choice}
            with RemoteProcess(self._open(job, "cp", query)) as process:
                copying.send(process, found, on_progress)

    def copy_from(
        self,
        job: Job | str,
        source: str,
        destination: str | PathLike[str] = ".",
        *,
        on_progress: copying.Progress = lambda size: None,
        **choice: Unpack[ContainerChoice],
    ) -> None:
        """Copies a file or a folder out of the container, as `cp -r` would."""
        with _naming_files(), RemoteProcess(self._open(job, "cp", {"path": source, **choice})) as process:
            copying.receive(process, copying.name_of(source), fspath(destination), on_progress)

    def _open(self, job: Job | str, route: str, query: dict[str, Any]) -> PodSocket:
        return call(PodSocket.open(self._http, self._path(job, route), query))

    def _path(self, job: Job | str, route: str) -> str:
        return f"jobs/{self._client.jobs.id_of(job)}/{route}/"


@contextmanager
def _naming_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Invalid(f"{error.filename or 'the copy'}: {error.strerror}") from None
