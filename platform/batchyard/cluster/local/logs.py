import os
import shutil
from asyncio import Event
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile

from django.conf import settings

from batchyard.cluster.interface import ClusterError, PodRef
from batchyard.cluster.local.output import part_path, part_starts
from batchyard.cluster.log_gaps import bytes_not_kept, kept_start_bytes
from batchyard.core.tail import CHUNK, read_tail
from batchyard.core.threads import from_thread, wait_for_event

_IN_MEMORY = 16 * 2**20
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 1.0  # between two looks at a followed log
_REMOVAL_TRIES = 20


def pod_folder(root: Path, pod: PodRef) -> Path:
    return root / pod.namespace / pod.name


class LocalLogs:
    def __init__(self, root: Path) -> None:
        self._root = root

    def read(
        self, pod: PodRef, container: str, tail: int | None, options: Mapping[str, str] = {}
    ) -> Iterator[bytes]:
        return _Reader(pod_folder(self._root, pod), container).first_text(tail)

    async def follow(
        self, pod: PodRef, container: str, tail: int | None, ended: Event, options: Mapping[str, str] = {}
    ) -> AsyncGenerator[bytes, None]:
        reader, pause = _Reader(pod_folder(self._root, pod), container), _SHORTEST_PAUSE
        is_last = ended.is_set()
        async for chunk in from_thread(reader.first_text(tail)):
            yield chunk
        while not is_last:
            await wait_for_event(ended, pause)
            is_last, pause = ended.is_set(), min(pause * 1.5, _LONGEST_PAUSE)
            for chunk in reader.new_text():  # just written, so the disk is not waited for
                pause = _SHORTEST_PAUSE
                yield chunk

    def forget(self, pod: PodRef) -> None:
        """On a full disk the pod may still run, and make a file in a folder that has just been emptied."""
        folder = pod_folder(self._root, pod)
        for _ in range(_REMOVAL_TRIES):
            shutil.rmtree(folder, ignore_errors=True)
            if not folder.exists():
                return


class _Reader:
    def __init__(self, folder: Path, container: str) -> None:
        self._folder, self._container = folder, container
        self._position = 0
        self._last = b""

    def first_text(self, tail: int | None) -> Iterator[bytes]:
        if tail is None:
            yield from self.new_text()
            return
        with SpooledTemporaryFile(_IN_MEMORY) as whole:
            for chunk in self.new_text():
                whole.write(chunk)
            yield from read_tail(whole, tail)

    def new_text(self) -> Iterator[bytes]:
        """What has been written since the last call. Of a log over the cap, that is its start and its end."""
        try:
            starts = part_starts(self._folder, self._container)
        except FileNotFoundError:
            raise ClusterError(404, f"the folder of pod {self._folder.name} has been removed") from None
        ends = {start: start + self._size(start) for start in starts}
        first = max(ends.values(), default=0) - settings.LOG_CAP_BYTES
        if self._position < (kept := min(ends.get(0, 0), kept_start_bytes())):
            yield from self._read(0, self._position, kept)
        for start, end in ends.items():
            if end >= (begin := max(start, first, self._position)):
                with suppress(FileNotFoundError):  # this part was just dropped, as the next will say
                    yield from self._read(start, begin, end)

    def _read(self, start: int, begin: int, end: int) -> Iterator[bytes]:
        with part_path(self._folder, self._container, start).open("rb") as file:
            if begin > self._position:
                yield bytes_not_kept(begin - self._position, not self._position, self._last)
                self._position, self._last = begin, b""
            file.seek(begin - start, os.SEEK_SET)
            while chunk := file.read(min(CHUNK, end - self._position)):
                self._position, self._last = self._position + len(chunk), chunk[-1:]
                yield chunk

    def _size(self, start: int) -> int:
        try:
            return part_path(self._folder, self._container, start).stat().st_size
        except FileNotFoundError:
            return 0
