"""Unpacks an archive as it arrives from the server."""

import gzip
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from batchyard_client.archives import Readable, unpack
from batchyard_client.connections import Disconnected, Response
from batchyard_client.errors import Invalid
from batchyard_client.transport import Transport

Progress = Callable[[str, int, int], object]
"""Takes what is being done, the bytes that are done, and the total."""

_PAUSES = (0.5, 2, 5)


class _Reporting:
    def __init__(self, response: Response, on_progress: Progress | None) -> None:
        self._response, self._on_progress = response, on_progress
        self._done, self._total = 0, int(response.headers.get("Content-Length", 0))

    def read(self, size: int, /) -> bytes:
        self._done += len(data := self._response.read(size))
        if self._on_progress:
            self._on_progress("receiving", self._done, self._total)
        return data


def unpack_answer(
    http: Transport, path: str, folder: Path, on_progress: Progress | None, /, **query: Any
) -> None:
    """A download that is cut begins again. It leaves no half of a file."""
    for pause in (*_PAUSES, None):
        try:
            with http.open("GET", path, None, **query) as response:
                stream: Readable = _Reporting(response, on_progress)
                if response.headers.get("Content-Type") == "application/gzip":
                    stream = gzip.GzipFile(fileobj=stream)  # type: ignore[call-overload]
                unpack(stream, folder)
                return
        except Disconnected:
            if pause is None:
                raise
            time.sleep(pause)
        except OSError as error:
            place = error.filename2 or error.filename or folder
            raise Invalid(f"{place} cannot be written: {error.strerror or error}") from None
