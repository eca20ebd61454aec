"""Processes and ports that belong to one run, and that end with it however it ends."""

import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]


class Children:
    def __init__(self, folder):
        self.folder = folder
        self._processes, self._ports = [], []
        # The kernel kills a child when the thread that started it ends, so one lasting thread starts all.
        self._parent = ThreadPoolExecutor(1)

    def start(self, log, command, environment=None, user=None, cwd=ROOT):
        """In a process group of its own. Its output is added to `log`.log."""
        as_user = ["--reuid", user, "--regid", user, "--clear-groups"] if user else []
        with (self.folder / f"{log}.log").open("a") as output:
            process = self._parent.submit(
                subprocess.Popen,
                ["setpriv", *as_user, "--pdeathsig", "KILL", *map(str, command)],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=cwd,
                start_new_session=True,
            ).result()
        self._processes.append(process)
        return process

    def run(self, log, command, **options):
        """Gives its output."""
        status = self.start(log, command, **options).wait(300)
        output = (self.folder / f"{log}.log").read_text()
        assert status == 0, output
        return output

    def port(self):
        """It stays bound here, so that no stranger is given it while its server is down."""
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        self._ports.append(holder)
        return holder.getsockname()[1]

    def close(self):
        for process in reversed(self._processes):
            kill(process)
        self._parent.shutdown()
        for holder in self._ports:
            holder.close()


def send(process, number):
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, number)


def kill(process):
    send(process, signal.SIGKILL)
    process.wait()
