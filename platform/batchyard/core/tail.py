import os
from collections.abc import Iterator
from typing import IO

CHUNK = 64 * 1024


def read_tail(file: IO[bytes], lines: int | None) -> Iterator[bytes]:
    """Up to the file's present end, so that a container that writes fast cannot make this endless."""
    end = file.seek(0, os.SEEK_END)
    position = file.seek(0 if lines is None else _start_of_last(lines, file, end))
    while chunk := file.read(min(CHUNK, end - position)):
        position += len(chunk)
        yield chunk


def _start_of_last(lines: int, file: IO[bytes], end: int) -> int:
    if not lines:
        return end
    position = end - 1  # a final line break starts no line
    while position > 0:
        start = file.seek(max(0, position - CHUNK))
        pieces = file.read(position - start).rsplit(b"\n", lines)
        if len(pieces) > lines:
            return start + len(pieces[0]) + 1
        lines -= len(pieces) - 1
        position = start
    return 0
