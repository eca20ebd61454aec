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
from typing import IO

from django.conf import settings
from django.core.files import File
from django.core.files.storage import FileSystemStorage, Storage, storages

from batchyard.cluster.interface import PodRef
from batchyard.cluster.log_gaps import END_BYTES, bytes_not_kept
from batchyard.core.disk import has_room_for_logs
from batchyard.core.tail import CHUNK, read_tail

_IN_MEMORY = 256 * 1024
_WHOLE = ".done"  # not every storage writes atomically, so an empty second file says that the log is whole
_PROVISIONAL = ".provisional"  # or that it is all written, but that the pod's own log may have more


def kept_as(pod: PodRef, uid: str, is_adopted: bool) -> PodRef:
    """Other operators use a pod's name again."""
    return pod._replace(name=uid) if is_adopted else pod


class Spool:
    """Collects a log of any length, and holds at most twice the cap of its end."""

    def __init__(self, is_capped: bool = True) -> None:
        self._cap = settings.LOG_CAP_BYTES if is_capped else sys.maxsize
        self._file = _temporary()
        self._dropped = 0
        self.size = 0
        self.end = b""

    def write(self, chunk: bytes) -> None:
        self._file.write(chunk)
        self.size, self.end = self.size + len(chunk), (self.end + chunk[-END_BYTES:])[-END_BYTES:]
        if self.size - self._dropped > 2 * self._cap:
            self._cut()

    def extend(self, other: "Spool") -> None:
        for chunk in other._text():
            self.write(chunk)

    def drop_last(self, count: int) -> None:
        self.size, self.end = max(self.size - count, self._dropped), self.end[:-count]
        self._file.truncate(self._file.seek(self.size - self._dropped))

    def keep(self, pod: PodRef, container: str, is_final: bool, note: bytes) -> None:
        """Replaces any provisional copy."""
        storage, path = storages["logs"], _path(pod, container)
        with _temporary() as whole:
            for chunk in chain(self._text(), [note]):
                whole.write(chunk)
            if is_kept(pod, container):
                return
            _check_room(storage, whole.tell())
            if storage.exists(path):
                storage.delete(path + _PROVISIONAL)
                storage.delete(path)
            storage.save(path, File(whole))
            storage.save(path + (_WHOLE if is_final else _PROVISIONAL), File(_temporary()))

    def close(self) -> None:
        self._file.close()

    def _text(self) -> Iterator[bytes]:
        self._cut()
        if self._dropped:
            yield bytes_not_kept(self._dropped, is_start=True)
        yield from read_tail(self._file, None)

    def _cut(self) -> None:
        if (excess := self._file.seek(0, os.SEEK_END) - self._cap) > 0:
            with self._file as longer:
                self._file, self._dropped = _temporary(), self._dropped + longer.seek(excess)
                shutil.copyfileobj(longer, self._file)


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
