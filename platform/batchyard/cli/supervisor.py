"""The child processes of `batchyard up`."""

import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import psutil

from batchyard.cli.startup import Part
from batchyard.core.errors import Unavailable
from batchyard.core.garbage_collection import gc_paused
from batchyard_client.commands.output import warn

_STOP_SECONDS = 20
_STARTING_SECONDS = 10
_MAY_FORK = sys.platform == "linux"  # macOS's own libraries do not survive it


class Child:
    """One component in a child process, which exits if this process dies.

    It is first forked, which saves it loading Django, and loads its own modules until `start`. So make it
    while this process has no other thread and no database connection. Each child has a session of its own, so
    that Ctrl-C reaches only the supervisor, and logs to standard error.
    """

    def __init__(self, part: Part, *options: str, sockets: Sequence[int] = ()) -> None:
        self._part = part
        self._arguments = ["serve", part.value, "--supervised", *options]
        self._sockets = sockets
        self._input, self._lifeline = os.pipe()  # the child stops when its input ends
        self._process: psutil.Process | None = None
        self._started_at: float | None = None
        if _MAY_FORK:
            sys.stdout.flush()
            self._process = psutil.Process(os.fork() or self._run_forked())

    def start(self) -> None:
        self._started_at = time.monotonic()
        if self._process:
            os.write(self._lifeline, b"\n")
            return
        command = [sys.executable, "-P", "-m", "batchyard", *self._arguments]
        self._process = psutil.Popen(
            command,
            stdin=self._input,
            stdout=subprocess.DEVNULL,
            pass_fds=self._sockets,
            start_new_session=True,
        )

    def keep_alive(self, restart: bool) -> None:
        if self._started_at is None or (code := self._wait(0)) is None:
            return
        if not restart or (code > 0 and time.monotonic() - self._started_at < _STARTING_SECONDS):
            raise Unavailable(f"the {self._part} process stopped as it started, with status {code}")
        warn(f"the {self._part} process stopped with status {code}; starting it again")
        self.await_stop()
        self._input, self._lifeline = os.pipe()
        self.start()

    def ask_to_stop(self) -> None:
        self._signal(signal.SIGTERM)

    def await_stop(self) -> None:
        if self._wait(_STOP_SECONDS) is None:
            self._signal(signal.SIGKILL)
            self._wait(None)
        self._process = None
        os.close(self._input)
        os.close(self._lifeline)

    def _signal(self, number: int) -> None:
        if self._process:
            with suppress(psutil.NoSuchProcess):
                self._process.send_signal(number)

    def _wait(self, seconds: float | None) -> int | None:
        """Returns the exit status, or None if the process still runs."""
        try:
            return int(self._process.wait(seconds) or 0) if self._process else 0
        except psutil.TimeoutExpired:
            return None

    def _run_forked(self) -> NoReturn:
        """Never returns into the supervisor's code, whose clean-up is not the child's to do."""
        status = 1
        try:
            self._detach()
            with gc_paused(), suppress(Exception):  # `serve` meets any fault again, and reports it
                self._part.load()
            if os.read(0, 1):
                from batchyard.cli.main import main

                sys.argv[1:] = self._arguments
                main()
            status = 0
        except SystemExit as error:
            status = error.code if isinstance(error.code, int) else int(bool(error.code))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def _detach(self) -> None:
        os.setsid()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        # `top` shows this name, in 15 characters at most.
        Path("/proc/self/comm").write_text(f"yard-{self._part}")
        os.dup2(self._input, 0)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        opened = {int(each.name) for each in Path("/proc/self/fd").iterdir()}
        for descriptor in opened - {0, 1, 2, *self._sockets}:
            with suppress(OSError):  # one was the listing's own
                os.close(descriptor)
