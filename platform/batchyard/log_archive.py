"""Kept logs, in the storage named `logs`."""

import errno
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

from django.conf import settings
from django.core.files import File
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage, Storage, storages

from batchyard.cluster.interface import PodRef
from batchyard.cluster.log_cursors import Continuation, LogCursor
from batchyard.cluster.log_gaps import END_BYTES, bytes_not_kept, kept_start_bytes
from batchyard.core.disk import has_room_for_logs
from batchyard.core.tail import CHUNK, read_tail

_IN_MEMORY = 256 * 1024
_SMALL_PART = 256 * 1024
_READING_TRIES = 3
_PART = ".part."
_WHOLE = ".done"  # not every storage writes atomically, so an empty second file says that the log is whole
_PROVISIONAL = ".provisional"  # or that it is all written, but that the pod's own log may have more


def kept_as(pod: PodRef, uid: str, is_adopted: bool) -> PodRef:
    """Other operators use a pod's name again."""
    return pod._replace(name=uid) if is_adopted else pod


class Spool:
    """Collects a log of any length. It holds its start, and at most twice the cap of its end."""

    def __init__(self, is_capped: bool = True) -> None:
        self._cap = settings.LOG_CAP_BYTES if is_capped else sys.maxsize
        self._start = b""
        self._file = _temporary()
        self._dropped = 0  # the bytes before the file's first, with the start
        self.size = 0
        self.end = b""

    def write(self, chunk: bytes) -> None:
        if self.size == len(self._start):
            self._start += chunk[: kept_start_bytes() - self.size]
        self._file.write(chunk)
        self.size, self.end = self.size + len(chunk), (self.end + chunk[-END_BYTES:])[-END_BYTES:]
        if self.size - self._dropped > 2 * self._cap:
            self._cut()

    def skip_to(self, offset: int) -> None:
        """What lies between is not to be had."""
        if offset > self.size:
            self.size = self._dropped = offset
            self._file.truncate(self._file.seek(0))

    def extend(self, other: "Spool") -> None:
        for chunk in other.text():
            self.write(chunk)

    def drop_last(self, count: int) -> None:
        self.size, self.end = max(self.size - count, self._dropped), self.end[:-count]
        self._start = self._start[: self.size]
        self._file.truncate(self._file.seek(self.size - self._dropped))

    def keep(self, pod: PodRef, container: str, is_final: bool, note: bytes) -> None:
        """Replaces any provisional copy."""
        storage, path = storages["logs"], _path(pod, container)
        with _temporary() as whole:
            for chunk in chain(self.text(), [note]):
                whole.write(chunk)
            if is_kept(pod, container):
                return
            _check_room(storage, whole.tell())
            if storage.exists(path):
                storage.delete(path + _PROVISIONAL)
                storage.delete(path)
            storage.save(path, File(whole))
            storage.save(path + (_WHOLE if is_final else _PROVISIONAL), File(_temporary()))
        for part in _parts(pod, container) if is_final else ():
            storage.delete(part.path)

    def close(self) -> None:
        self._file.close()

    def text(self, tail: int | None = None) -> Iterator[bytes]:
        self._cut()
        if tail is None:
            yield (start := self._start[: self._dropped])
            if missing := self._dropped - len(start):
                yield bytes_not_kept(missing, not start, start)
        yield from read_tail(self._file, tail)
        self._file.seek(0, os.SEEK_END)

    def _cut(self) -> None:
        if (excess := self._file.seek(0, os.SEEK_END) - self._cap) > 0:
            with self._file as longer:
                self._file, self._dropped = _temporary(), self._dropped + longer.seek(excess)
                shutil.copyfileobj(longer, self._file)


class _Part(NamedTuple):
    """Some of a running container's log. Not every storage can append, so each write is a file."""

    start: int
    end: int
    cursor: LogCursor  # at its end
    path: str


class RunningCopy:
    """What has been stored of a log while its container ran. Each method blocks."""

    def __init__(self, pod: PodRef, container: str) -> None:
        self._pod, self._container = pod, container
        self._parts = _whole_parts(pod, container)

    @property
    def size(self) -> int:
        return self._parts[-1].end if self._parts else 0

    @property
    def cursor(self) -> LogCursor | None:
        return self._parts[-1].cursor if self._parts else None

    def append(self, text: bytes, cursor: LogCursor) -> None:
        """A small last part is written anew with the text, so that a slow log does not make many files."""
        storage, start, end = storages["logs"], self.size, self.size + len(text)
        if self._parts and (last := self._parts[-1]).end - last.start < _SMALL_PART:
            with storage.open(last.path) as file:
                start, text = last.start, file.read() + text
        name = f"{_path(self._pod, self._container)}{_PART}{start}.{end}.{cursor.length}.{cursor.stamp.hex()}"
        _check_room(storage, len(text))
        storage.delete(name)  # a killed leader may have left half of it
        storage.save(name, ContentFile(text))
        parts, self._parts = self._parts, []
        for each in parts:
            is_in_middle = each.start >= kept_start_bytes() and each.end <= end - settings.LOG_CAP_BYTES
            if is_in_middle or each.start == start:
                storage.delete(each.path)
            else:
                self._parts.append(each)
        self._parts.append(_Part(start, end, cursor, name))


def read_running_copy(pod: PodRef, container: str) -> tuple[Spool, Continuation] | None:
    """The stored text, and how to go on after it. The caller closes the spool."""
    for _ in range(_READING_TRIES):
        text = Spool()
        with suppress(FileNotFoundError):  # the leader has just replaced a part
            if not (parts := _whole_parts(pod, container)):
                break
            for part in parts:
                text.skip_to(part.start)
                with storages["logs"].open(part.path) as file:
                    text.write(file.read())
            return text, Continuation(parts[-1].cursor, text.end)
        text.close()
    return None


def _parts(pod: PodRef, container: str) -> list[_Part]:
    folder, _, prefix = (_path(pod, container) + _PART).rpartition("/")
    parts = []
    with suppress(FileNotFoundError):
        for name in (each for each in storages["logs"].listdir(folder)[1] if each.startswith(prefix)):
            start, end, length, stamp = name.removeprefix(prefix).split(".")
            cursor = LogCursor(bytes.fromhex(stamp), int(length))
            parts.append(_Part(int(start), int(end), cursor, f"{folder}/{name}"))
    return sorted(parts)


def _whole_parts(pod: PodRef, container: str) -> list[_Part]:
    whole = (
        each for each in _parts(pod, container) if storages["logs"].size(each.path) == each.end - each.start
    )
    return list({each.start: each for each in whole}.values())


def is_kept(pod: PodRef, container: str) -> bool:
    return storages["logs"].exists(_path(pod, container) + _WHOLE)


def has_copy(pod: PodRef, container: str) -> bool:
    """Whole or provisional."""
    return storages["logs"].exists(_path(pod, container) + _PROVISIONAL) or is_kept(pod, container)


def provisional_size(pod: PodRef, container: str) -> int:
    return storages["logs"].size(_path(pod, container)) if has_copy(pod, container) else 0


def read_kept(pod: PodRef, container: str, tail: int | None) -> Iterator[bytes]:
    with storages["logs"].open(_path(pod, container)) as file:
        yield from read_tail(file, tail)


def drop_kept(pod: PodRef) -> None:
    folder = f"{pod.namespace}/{pod.name}"
    with suppress(FileNotFoundError):
        for name in sorted(storages["logs"].listdir(folder)[1], reverse=True):
            storages["logs"].delete(f"{folder}/{name}")
        storages["logs"].delete(folder)


def _check_room(storage: Storage, size: int) -> None:
    if isinstance(storage, FileSystemStorage) and size > CHUNK:
        folder = Path(storage.location)
        if not has_room_for_logs(next(each for each in (folder, *folder.parents) if each.exists()), size):
            raise OSError(errno.ENOSPC, "the disk of the log storage is nearly full")


def _path(pod: PodRef, container: str) -> str:
    return f"{pod.namespace}/{pod.name}/{container}.log"


def _temporary() -> IO[bytes]:
    return SpooledTemporaryFile(_IN_MEMORY)
