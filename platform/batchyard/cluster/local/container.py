import asyncio
import os
import signal
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil

from batchyard.cluster.helpers import WORK
from batchyard.cluster.interface import ClusterError, Object
from batchyard.cluster.local.janitor import MARK, Janitor, kill_marked, marked_with, signal_group
from batchyard.cluster.local.output import Output
from batchyard.cluster.local.process import LocalProcess
from batchyard.cluster.local.termination import TerminationMessage
from batchyard.cluster.local.variables import environment_for, expand, inherited_environment
from batchyard.cluster.streams import Size
from batchyard.core.backoff import backoff

_START_ERROR = 128  # containerd's exit code for a command that cannot be started
_MAX_RESTART_DELAY = 300


def timestamp(at: datetime | None = None) -> str:
    return (at or datetime.now(UTC)).isoformat()


def starting_folder(pod_folder: Path, working_dir: str) -> Path:
    """A container runtime would make a folder that does not exist. Here that is inside the pod's own."""
    if (wanted := Path(working_dir)).is_absolute() and wanted.is_dir():
        return wanted
    return pod_folder / WORK / os.path.normpath(Path("/", wanted)).lstrip("/")


class Container:
    """One container's process, and its status in Kubernetes' form."""

    def __init__(
        self,
        pod: Object,
        spec: Object,
        folder: Path,
        devices: Mapping[str, str],
        secrets: Mapping[str, str],
        janitor: Janitor,
        on_change: Callable[[], None],
    ) -> None:
        self.spec = spec
        self.status: Object = {"name": spec["name"], "restartCount": 0, "state": {"waiting": {}}}
        self.launched = asyncio.Event()
        self._folder = folder
        self._output = Output(folder, spec["name"])
        self._janitor = janitor
        self._on_change = on_change
        self._mark = f"{janitor.mark}{pod['metadata']['uid']}/{spec['name']}/"
        self._message = TerminationMessage(spec, folder)
        spec = self._message.redirected
        variables = environment_for(pod, spec, secrets) | dict(devices)
        self._command = [expand(each, variables) for each in spec.get("command", []) + spec.get("args", [])]
        self._environment = inherited_environment(pod) | variables | {MARK: self._mark}
        self._group: int | None = None
        self._exec_groups: set[int] = set()
        self._working_folder = folder
        self._stopping = asyncio.Event()
        self._last_signal = signal.SIGTERM

    async def run(self, restart_policy: str) -> bool:
        """Whether it succeeded in the end."""
        while not self._stopping.is_set():
            async with AsyncExitStack() as stack:
                end = await self._run_once(stack)
            self.status["state"] = {"terminated": end}
            if restart_policy == "Never" or (restart_policy == "OnFailure" and end["exitCode"] == 0):
                break
            await self._wait_to_restart(end)
        self.launched.set()
        return bool(self.status["state"].get("terminated", {}).get("exitCode") == 0)

    def stop(self, number: signal.Signals) -> None:
        self._stopping.set()
        self._last_signal = number
        if self._group:
            signal_group(self._group, number)

    @asynccontextmanager
    async def exec(self, command: Sequence[str], terminal: Size | None) -> AsyncIterator[LocalProcess]:
        """A further command, with the container's folder and variables. It ends with the container."""
        process, first = LocalProcess(terminal), self._group
        async with process.running(command, self._working_folder, self._environment):
            if first is None or self._group != first:
                raise ClusterError(409, f"container {self.spec['name']} is not running")
            self._exec_groups.add(process.pid)
            self._janitor.note(process.pid, alive=True)
            try:
                yield process
            finally:
                self._exec_groups.discard(process.pid)
                self._janitor.note(process.pid, alive=False)

    def processes(self) -> Iterator[psutil.Process]:
        """The first process, its descendants, and then those that carry its mark, which is slow to find."""
        for pid in filter(None, (self._group, *self._exec_groups.copy())):
            with suppress(psutil.Error):
                yield (first := psutil.Process(pid))
                yield from first.children(recursive=True)
        yield from marked_with(self._mark)

    async def _run_once(self, stack: AsyncExitStack) -> Object:
        started_at = timestamp()
        try:
            process = await self._spawn(await stack.enter_async_context(self._output.pipe()))
        except (OSError, ValueError) as error:
            end = {"exitCode": _START_ERROR, "reason": "StartError", "message": str(error)}
            return end | {"finishedAt": timestamp()}
        self._group = process.pid
        self._janitor.note(process.pid, alive=True)
        if self._stopping.is_set():
            signal_group(process.pid, self._last_signal)
        self.launched.set()
        self._enter({"running": {"startedAt": started_at}})
        code = await process.wait()
        finished_at, self._group = timestamp(), None
        # A container ends with its first process.
        for group in (process.pid, *self._exec_groups):
            signal_group(group, signal.SIGKILL)
        await asyncio.to_thread(kill_marked, self._mark)
        self._janitor.note(process.pid, alive=False)
        return {
            "exitCode": code if code >= 0 else 128 - code,
            "reason": "Error" if code else "Completed",
            "startedAt": started_at,
            "finishedAt": finished_at,
        } | self._message.take()

    async def _spawn(self, output: int) -> asyncio.subprocess.Process:
        wanted = starting_folder(self._folder, self.spec.get("workingDir", ""))
        for folder in (self._folder / WORK, wanted):
            folder.mkdir(parents=True, exist_ok=True)
        self._working_folder = wanted
        return await asyncio.create_subprocess_exec(
            *self._command,
            cwd=wanted,
            env=self._environment,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    async def _wait_to_restart(self, end: Object) -> None:
        if self._stopping.is_set():
            return
        delay = backoff(self.status["restartCount"], 1, _MAX_RESTART_DELAY)
        self.status["lastState"] = {"terminated": end}
        cause = end.get("message") or f"it exited with code {end['exitCode']}"
        self._enter(
            {"waiting": {"reason": "CrashLoopBackOff", "message": f"{cause}; restarting in {delay:g} s"}}
        )
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), delay)
        self.status["state"] = {"terminated": end}
        self.status["restartCount"] += not self._stopping.is_set()

    def _enter(self, state: Object) -> None:
        self.status["state"] = state
        self._on_change()
