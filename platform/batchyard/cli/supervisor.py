import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from batchyard.core.errors import Unavailable
from batchyard_client.commands.output import warn

_STOP_SECONDS = 20
_STARTING_SECONDS = 10


class Child:
    """One component in a child process, which exits if this process dies."""

    def __init__(self, part: str, *options: str, sockets: Sequence[int] = ()) -> None:
        self._part = part
        self._command = [sys.executable, "-P", "-m", "batchyard", "serve", part, "--supervised", *options]
        self._sockets = sockets
        self._start()

    def keep_alive(self, restart: bool) -> None:
        if (code := self._process.poll()) is None:
            return
        if not restart or (code > 0 and time.monotonic() - self._started_at < _STARTING_SECONDS):
            raise Unavailable(f"the {self._part} process stopped as it started, with status {code}")
        warn(f"the {self._part} process stopped with status {code}; starting it again")
        self.await_stop()
        self._start()

    def ask_to_stop(self) -> None:
        self._process.terminate()

    def await_stop(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_SECONDS)
        self._process.kill()
        self._process.communicate()

    def _start(self) -> None:
        self._started_at = time.monotonic()
        # The child gets its own session, so that Ctrl-C reaches only the supervisor. It logs to standard
        # error.
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=self._sockets,
            start_new_session=True,
        )
