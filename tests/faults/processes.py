"""Batchyard's own processes, each started again when it dies, as a Deployment would."""

import os
import sys
import threading
from typing import NamedTuple

import psutil

from tests.faults.patience import wait_until

_PARTS = ("web", "worker", "scheduler", "scheduler", "scheduler")


class Lease(NamedTuple):
    holder: object  # its process, if that lives
    is_scheduling: bool


class Processes:
    def __init__(self, children, postgres, settings):
        self._children, self._postgres = children, postgres
        self._traps = children.folder / "traps"
        self._traps.mkdir()
        self.address = f"127.0.0.1:{children.port()}"
        theirs = ("BATCHYARD_", "DJANGO_", "PYTEST_", "KUBE", "PYTHONDONTWRITEBYTECODE")
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
        self._environment |= {f"BATCHYARD_{name}": str(value) for name, value in settings.items()}
        self._current, self._ever = [], {}
        self._closing = threading.Event()
        self._keeper = threading.Thread(target=self._keep_alive, daemon=True)

    def manage(self, *arguments):
        command = [sys.executable, "-m", "batchyard", "manage", *arguments]
        return self._children.run(arguments[0], command, environment=self._environment)

    def start(self):
        self._current = [self._start(part) for part in _PARTS]
        self._keeper.start()

    def close(self):
        self._closing.set()
        if self._keeper.is_alive():
            self._keeper.join()

    def one(self, part):
        def find():
            process = self._current[_PARTS.index(part)]
            return process.poll() is None and process

        return wait_until(f"a {part} runs", find)

    def lease(self):
        rows = self._postgres.rows("SELECT holder, problem FROM control_lease WHERE expires_at > now()")
        holder, problem = rows[0] if rows else ("", "")
        process = self._schedulers().get(holder)
        return Lease(process, bool(process) and not problem)

    def leader(self, other_than=None):
        """Once it schedules."""

        def find():
            lease = self.lease()
            return lease.is_scheduling and lease.holder is not other_than and lease.holder

        return wait_until("a leader schedules" if other_than is None else "another leader schedules", find)

    def standbys(self):
        leader = self.leader()
        return wait_until(
            "a scheduler stands by", lambda: [each for each in self._schedulers().values() if each != leader]
        )

    def trap(self, step, number):
        """Gives the process that reached the step and got the signal, and the time of that."""
        (draft := self._traps / "draft" / step).parent.mkdir(exist_ok=True)
        draft.write_text(str(int(number)))
        draft.rename(self._traps / step)
        sprung = wait_until(f"a process has {step}", lambda: next(self._traps.glob(f"{step}.*"), None))
        at = sprung.stat().st_ctime
        process = self._ever[int(sprung.suffix[1:])]
        # Not before the process has read it.
        wait_until("it has the signal", lambda: process.poll() is not None or _is_stopped(process))
        sprung.unlink()
        return process, at

    def crashes(self):
        """How many have ended with an error of their own."""
        return sum((process.poll() or 0) > 0 for process in list(self._ever.values()))

    def _schedulers(self):
        """By their names in the lease: those that live and have got as far as asking for it."""
        names = (file.name.split(".") for file in self._traps.glob("holder.*"))
        named = {holder: self._ever.get(int(pid)) for _, pid, holder in names}
        return {holder: process for holder, process in named.items() if process and process.poll() is None}

    def _start(self, part):
        options = ["--bind", self.address] if part == "web" else []
        command = [sys.executable, "-m", "tests.faults.launcher", self._traps, part, *options]
        process = self._children.start(f"{part}-{len(self._ever)}", command, self._environment)
        self._ever[process.pid] = process
        return process

    def _keep_alive(self):
        while not self._closing.wait(0.1):
            for place, process in enumerate(self._current):
                if process.poll() is not None:
                    self._current[place] = self._start(_PARTS[place])


def _is_stopped(process):
    try:
        return psutil.Process(process.pid).status() == psutil.STATUS_STOPPED
    except psutil.NoSuchProcess:
        return False
