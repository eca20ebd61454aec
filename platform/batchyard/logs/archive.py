"""Kept logs, in the storage named `logs`."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import IO

from django.conf import settings
from django.core.files import File
from django.core.files.storage import storages

from batchyard.cluster.interface import PodRef
from batchyard.logs.tail import read_tail

_IN_MEMORY = 256 * 1024
_WHOLE = ".done"  # not every storage writes atomically, so an empty second file says that the log is whole


def kept_as(pod: PodRef, uid: str, is_adopted: bool) -> PodRef:
    """Other operators use a pod's name again."""
    return pod._replace(name=uid) if is_adopted else pod


class Spool:
    """Collects a log of any length, and holds at most twice the cap of its end."""

    def __init__(self) -> None:
        self._cap = settings.LOG_CAP_BYTES
        self._file = _temporary()
        self._dropped = 0

    def write(self, chunk: bytes) -> None:
        self._file.write(chunk)
        if self._file.tell() > 2 * self._cap:
            self._cut()

    def keep(self, pod: PodRef, container: str) -> None:
        self._cut()
        with _temporary() as whole:
            if self._dropped:
                whole.write(f"(the first {self._dropped:,} bytes of this log were not kept)\n".encode())
            self._file.seek(0)
            shutil.copyfileobj(self._file, whole)
            if not is_kept(pod, container):
                storages["logs"].save(_path(pod, container), File(whole))
                storages["logs"].save(_path(pod, container) + _WHOLE, File(_temporary()))

    def close(self) -> None:
        self._file.close()

    def _cut(self) -> None:
        if (excess := self._file.seek(0, os.SEEK_END) - self._cap) > 0:
            with self._file as longer:
                self._file, self._dropped = _temporary(), self._dropped + longer.seek(excess)
                shutil.copyfileobj(longer, self._file)


def is_kept(pod: PodRef, container: str) -> bool:
    return storages["logs"].exists(_path(pod, container) + _WHOLE)


def read_kept(pod: PodRef, container: str, tail: int | None) -> Iterator[bytes]:
    with storages["logs"].open(_path(pod, container)) as file:
        yield from read_tail(file, tail)


def drop_kept(pod: PodRef) -> None:
    folder = f"{pod.namespace}/{pod.name}"
    with suppress(FileNotFoundError):
        for name in sorted(storages["logs"].listdir(folder)[1], reverse=True):
            storages["logs"].delete(f"{folder}/{name}")
        storages["logs"].delete(folder)


def _path(pod: PodRef, container: str) -> str:
    return f"{pod.namespace}/{pod.name}/{container}.log"


def _temporary() -> IO[bytes]:
    return SpooledTemporaryFile(_IN_MEMORY)
