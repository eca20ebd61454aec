"""The stream that a forwarding client keeps open beside its connections, to learn when to stop."""

import asyncio
from collections.abc import AsyncIterator

import orjson

from batchyard.cluster.interface import ClusterError
from batchyard.cluster.streams import Channel, Size
from batchyard.core.threads import with_database
from batchyard.shell.access import Target, is_running

CHECK_SECONDS = 2.0


class PodWatch:
    """A `Process` that prints the pod's task and index, and fails once the pod has stopped."""

    exit_code: int | None = None

    def __init__(self, target: Target) -> None:
        self._target = target

    async def write(self, data: bytes) -> None:
        pass

    async def close_stdin(self) -> None:
        pass

    async def resize(self, size: Size) -> None:
        pass

    async def output(self) -> AsyncIterator[tuple[Channel, bytes]]:
        job, pod, _ = self._target
        yield Channel.STDOUT, orjson.dumps({"task": pod.task, "index": pod.index})
        while await with_database(is_running, self._target):
            await asyncio.sleep(CHECK_SECONDS)
        raise ClusterError(409, f"pod {pod.task}-{pod.index} of job {job.name} has stopped")
