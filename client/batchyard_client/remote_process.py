"""A command that runs in a job's container."""

import json
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from batchyard_client.sockets import RESIZE, STDERR, STDIN, PodSocket, call, submit


class Output(NamedTuple):
    data: bytes
    is_stderr: bool


class RemoteProcess:
    """Iterating gives the output as it comes, until the command ends. Use it in a `with` block."""

    def __init__(self, socket: PodSocket, has_terminal: bool = False) -> None:
        self._socket, self._has_terminal = socket, has_terminal
        self._input_error: Exception | None = None
        self._ends_line = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        call(self._socket.close())

    def __iter__(self) -> Iterator[Output]:
        try:
            while message := call(self._socket.receive()):
                yield Output(message[1], message[0] == STDERR)
        except Exception:
            if self._input_error:
                raise self._input_error from None
            raise

    @property
    def exit_code(self) -> int | None:
        """None until the output has been read to its end."""
        return self._socket.exit_code

    def write(self, data: bytes) -> bool:
        """Waits while the command is slow to read, and returns whether it still runs."""
        self._ends_line = data.endswith((b"\n", b"\r")) if data else self._ends_line
        return call(self._socket.send(STDIN, data))

    def close_stdin(self) -> None:
        """A terminal is sent Ctrl-D, since closing it would lose the output that is still to come."""
        if self._has_terminal:
            self.write(b"\x04" if self._ends_line else b"\x04\x04")
        else:
            call(self._socket.close_stdin())

    def feed(self, chunks: Iterable[bytes]) -> None:
        """Writes the whole input on another thread. If `chunks` raises, so does reading the output."""

        def write_all() -> None:
            try:
                if all(map(self.write, chunks)):
                    self.close_stdin()
            except Exception as error:
                self._input_error = error
                call(self._socket.close())

        threading.Thread(target=write_all, daemon=True).start()

    def resize(self, columns: int, rows: int) -> None:
        """Does not wait, so a signal handler may call it."""
        submit(self._socket.send(RESIZE, json.dumps({"Width": columns, "Height": rows}).encode()))
