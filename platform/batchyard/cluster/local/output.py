"""Writes a container's output to disk, and beyond the cap drops its oldest part, apart from its start.

A log is a few files, each named by the offset of its first byte. So a reader can tell what is missing.
"""

import asyncio
import os
import threading
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from django.conf import settings

from batchyard.cluster.log_gaps import kept_start_bytes
from batchyard.core.disk import has_room_for_logs
from batchyard.core.tail import CHUNK

_PARTS_PER_CAP = 4
_DRAIN_SECONDS = 5  # a process that has escaped its container may hold the pipe for ever


def part_path(folder: Path, container: str, start: int) -> Path:
    return folder / (f"{container}.log.{start}" if start else f"{container}.log")


def part_starts(folder: Path, container: str) -> list[int]:
    named = (each.name.partition(".log") for each in folder.iterdir())
    return sorted(
        int(end[1:] or 0)
        for name, log, end in named
        if log and name == container and (not end or end[1:].isdecimal())
    )


class Output:
    def __init__(self, folder: Path, container: str) -> None:
        self._folder, self._container = folder, container
        self._cap: int = settings.LOG_CAP_BYTES
        self._lock = threading.Lock()
        self._starts = deque([0])
        self._written = 0

    @asynccontextmanager
    async def pipe(self) -> AsyncIterator[int]:
        """The descriptor for a process to write to. On exit, all that it wrote is on disk."""
        readable, writable = os.pipe()
        # A thread, so that a slow disk holds up the process and not the cluster's event loop.
        copier = threading.Thread(target=self._copy, args=[readable], name="output", daemon=True)
        copier.start()
        try:
            yield writable
        finally:
            os.close(writable)
            await asyncio.to_thread(copier.join, _DRAIN_SECONDS)

    def _copy(self, readable: int) -> None:
        with open(readable, "rb", buffering=0) as pipe:
            while chunk := pipe.read(CHUNK):
                with self._lock:
                    self._write(chunk)

    def _write(self, chunk: bytes) -> None:
        try:
            self._rotate()
            with self._path(self._starts[-1]).open("ab") as file:
                file.write(chunk)
            self._written += len(chunk)
        except OSError:  # the process must go on, so the chunk is dropped
            self._written += len(chunk)
            self._skip()

    def _rotate(self) -> None:
        """On a disk that is nearly full, the log stops growing: each small new part replaces the oldest."""
        size = self._written - self._starts[-1]
        if size < CHUNK:
            return
        is_tight = not has_room_for_logs(self._folder, CHUNK)
        if is_tight or size >= self._cap // _PARTS_PER_CAP:
            self._starts.append(self._written)
            while len(self._starts) > 2 and (is_tight or self._written - self._starts[1] >= self._cap):
                self._drop(self._starts.popleft())
                is_tight = False

    def _drop(self, start: int) -> None:
        if start or not self._path(0).exists():
            self._path(start).unlink(missing_ok=True)
        else:
            os.truncate(self._path(0), min(self._path(0).stat().st_size, kept_start_bytes()))

    def _skip(self) -> None:
        """An empty part needs no space, and shows a reader where the gap ends."""
        last = self._path(self._starts[-1])
        with suppress(OSError):
            if not last.exists() or not last.stat().st_size:
                self._starts.pop()
                last.unlink(missing_ok=True)
        self._starts.append(self._written)
        with suppress(OSError):
            self._path(self._written).touch()

    def _path(self, start: int) -> Path:
        return part_path(self._folder, self._container, start)
