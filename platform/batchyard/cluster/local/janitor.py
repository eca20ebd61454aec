"""Makes sure that no process of a pod outlives its container, or the scheduler that started it.

Run as a program, it notes the process groups named on its input, and kills them when the input
ends: that is, when the scheduler has died, however it did.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

# Processes that leave their group still carry this variable.
MARK = "BATCHYARD_LOCAL_CONTAINER"


def signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def marked_with(prefix: str) -> list[psutil.Process]:
    return [each for each in psutil.process_iter() if _mark_of(each).startswith(prefix)]


def kill_marked(prefix: str) -> None:
    for _ in range(5):  # again, for those that forked while we looked
        marked = marked_with(prefix)
        if not marked:
            return
        for process in marked:
            with suppress(psutil.Error):
                process.kill()


def _mark_of(process: psutil.Process) -> str:
    try:
        return process.environ().get(MARK, "")
    except (psutil.Error, OSError):
        return ""


class Janitor:
    def __init__(self) -> None:
        self.mark = f"{os.urandom(8).hex()}/"
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, self.mark],
            stdin=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )

    def note(self, group: int, alive: bool) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(b"%d\n" % (group if alive else -group))

    def close(self) -> None:
        self._process.communicate()


def _main(mark: str) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    groups: set[int] = set()
    for group in map(int, sys.stdin):
        if group > 0:
            groups.add(group)
        else:
            groups.discard(-group)
    for group in groups:
        signal_group(group, signal.SIGKILL)
    kill_marked(mark)


if __name__ == "__main__":
    _main(sys.argv[1])
