"""Commands that enter a running job."""

import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from typing import Annotated

import typer

from batchyard_client import Client
from batchyard_client.commands.jobs import Name, Namespace
from batchyard_client.commands.output import warn
from batchyard_client.remote_process import RemoteProcess
from batchyard_client.shell import ContainerChoice
from batchyard_client.sockets import CHUNK

app = typer.Typer()

Task = Annotated[str | None, typer.Option(help="A pod of this task, not of the first that runs.")]
Index = Annotated[int | None, typer.Option(min=0, help="This replica, not the first that runs.")]
Container = Annotated[str | None, typer.Option("--container", "-c", help="This container, not the first.")]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for the job to start running.")]

_IN_JOB = re.compile(r"([a-z0-9][-a-z0-9.]*):(.*)", re.DOTALL)
_PORTS = re.compile(r"(?:([0-9]{0,5}):)?([0-9]{1,5})")
_HIGHEST_PORT = 65_535
_DEFAULT_SIZE = (80, 24)


@app.command("exec")
def exec_(
    name: Name,
    command: Annotated[
        list[str] | None, typer.Argument(help="After `--`. By default, bash or else sh.")
    ] = None,
    namespace: Namespace = None,
    task: Task = None,
    index: Index = None,
    container: Container = None,
    stdin: Annotated[bool, typer.Option("--stdin/--no-stdin", "-i", help="Pass on standard input.")] = True,
    tty: Annotated[
        bool | None,
        typer.Option("--tty/--no-tty", "-t/-T", help="Give it a terminal. By default, if this is one."),
    ] = None,
    wait: Wait = False,
) -> None:
    """Run a command or a shell in a running job, and exit with its code."""
    client, is_typed = Client(), stdin and sys.stdin.isatty()
    job_id = _job_id(client, name, namespace, wait)
    has_terminal = (is_typed and sys.stdout.isatty()) if tty is None else tty
    choice = ContainerChoice(task=task, index=index, container=container)
    with ExitStack() as stack:
        terminal = _terminal_size() if has_terminal else None
        process = client.shell.start(job_id, command or (), stdin=stdin, terminal=terminal, **choice)
        stack.enter_context(process)
        if has_terminal and is_typed and sys.platform != "win32":
            stack.enter_context(_raw_terminal(process))
        if stdin:
            process.feed(_standard_input())
        for piece in process:
            stream = (sys.stderr if piece.is_stderr else sys.stdout).buffer
            stream.write(piece.data)
            stream.flush()
    raise typer.Exit(process.exit_code or 0)


@app.command("port-forward")
def port_forward(
    name: Name,
    ports: Annotated[
        list[str],
        typer.Argument(metavar="LOCAL:REMOTE...", help="One number is both. `:REMOTE` takes a free port."),
    ],
    namespace: Namespace = None,
    task: Task = None,
    index: Index = None,
    address: Annotated[str, typer.Option(help="The address of this machine to listen on.")] = "127.0.0.1",
    wait: Wait = False,
) -> None:
    """Pass connections to local ports on to a running job, until Ctrl-C."""
    pairs, client = [_port_pair(each) for each in ports], Client()
    job_id = _job_id(client, name, namespace, wait)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        ends = []
        for local, remote in pairs:
            forward = client.shell.port_forward(
                job_id, remote, local, address=address, on_error=warn, task=task, index=index
            )
            ends.append(stack.enter_context(forward).ended)
            print(f"Forwarding from {address}:{forward.port} to port {remote} of {forward.pod}", flush=True)
        next(futures.as_completed(ends)).result()


@app.command()
def cp(
    paths: Annotated[
        list[str], typer.Argument(metavar="SOURCE... DESTINATION", help="A job's path is NAME:PATH.")
    ],
    namespace: Namespace = None,
    task: Task = None,
    index: Index = None,
    container: Container = None,
    wait: Wait = False,
) -> None:
    """Copy files and folders into a running job, or out of it."""
    *sources, destination = paths
    into, out_of = _IN_JOB.fullmatch(destination), [_IN_JOB.fullmatch(each) for each in sources]
    if not sources or any(bool(each) == bool(into) for each in out_of):
        raise typer.BadParameter(
            "give either the sources or the destination as NAME:PATH, and begin a local path that has "
            "a colon with ./"
        )
    client, choice = Client(), ContainerChoice(task=task, index=index, container=container)
    place = into[2] if into else destination
    place += "/" if len(sources) > 1 and place else ""
    with _progress() as on_progress:
        for source, match in zip(sources, out_of, strict=True):
            remote = into or match
            assert remote
            job_id = _job_id(client, remote[1], namespace, wait)
            if into:
                client.shell.copy_to(job_id, source, place, on_progress=on_progress, **choice)
            else:
                client.shell.copy_from(job_id, remote[2], place, on_progress=on_progress, **choice)


def _job_id(client: Client, name: str, namespace: str | None, wait: bool) -> str:
    job, shown = client.jobs.find(name, namespace), ""
    for each in client.jobs.states(job) if wait else ():
        if each.phase == "Running" and each.pods.get("running"):
            break
        if each.reason and each.reason != shown:
            warn(f"job {job.name} waits: {(shown := each.reason)}")
    return job.id


def _port_pair(text: str) -> tuple[int, int]:
    if match := _PORTS.fullmatch(text):
        remote = int(match[2])
        local = remote if match[1] is None else int(match[1] or 0)
        if local <= _HIGHEST_PORT and 0 < remote <= _HIGHEST_PORT:
            return local, remote
    raise typer.BadParameter(f"{text} is not PORT, LOCAL:REMOTE or :REMOTE, with ports up to {_HIGHEST_PORT}")


def _standard_input() -> Iterator[bytes]:
    """Reads below the buffer, whose lock a waiting thread would still hold when Python exits."""
    file = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    while (chunk := file.read(CHUNK)) != b"":
        if chunk is None:  # the caller has left it non-blocking
            time.sleep(0.02)
        else:
            yield chunk


def _terminal_size() -> tuple[int, int]:
    for descriptor in (1, 0):
        with suppress(OSError):
            if all(size := os.get_terminal_size(descriptor)):
                return size.columns, size.lines
    return _DEFAULT_SIZE


@contextmanager
def _raw_terminal(process: RemoteProcess) -> Iterator[None]:
    """Every key goes to the command, Ctrl-C too. The terminal is restored however this program ends."""
    import termios
    import tty

    with ExitStack() as stack:
        stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
        tty.setraw(0, termios.TCSADRAIN)  # keeps what was typed ahead
        for number, handler in (
            (signal.SIGWINCH, lambda *_: process.resize(*_terminal_size())),
            (signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM)),
        ):
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def _progress() -> Iterator[Callable[[int], object]]:
    from rich.console import Console
    from rich.progress import FileSizeColumn, Progress, SpinnerColumn, TransferSpeedColumn

    columns = SpinnerColumn(), FileSizeColumn(), TransferSpeedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=None)
        yield lambda size: progress.advance(task, size)
