import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from batchyard.cluster.interface import PodRef

_CHUNK = 64 * 1024


def pod_folder(root: Path, pod: PodRef) -> Path:
    return root / pod.namespace / pod.name


class LocalLogs:
    def __init__(self, root: Path) -> None:
        self._root = root

    def read(self, pod: PodRef, container: str, tail: int | None) -> Iterator[bytes]:
        path = pod_folder(self._root, pod) / f"{container}.log"
        if not path.exists():
            return
        with path.open("rb") as file:
            end = file.seek(0, os.SEEK_END)  # a container that writes fast must not make this endless
            position = file.seek(0 if tail is None else _start_of_last_lines(file, end, tail))
            while chunk := file.read(min(_CHUNK, end - position)):
                position += len(chunk)
                yield chunk

    def forget(self, pod: PodRef) -> None:
        shutil.rmtree(pod_folder(self._root, pod), ignore_errors=True)


def _start_of_last_lines(file: BinaryIO, end: int, lines: int) -> int:
    if not lines:
        return end
    position = end - 1  # a final line break starts no line
    while position > 0:
        start = file.seek(max(0, position - _CHUNK))
        pieces = file.read(position - start).rsplit(b"\n", lines)
        if len(pieces) > lines:
            return start + len(pieces[0]) + 1
        lines -= len(pieces) - 1
        position = start
    return 0
