"""Keeps a long stream going through restarts of the server and breaks in the network."""

import math
import time
from collections.abc import Iterable, Iterator

from batchyard_client.errors import Unavailable

PATIENCE_SECONDS = 600  # for a server that stays away
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0


class Reconnection:
    """Wraps each try. It pauses after one that found the server unavailable, until patience runs out."""

    def __init__(self, ends_at: float = math.inf) -> None:
        self._ends_at = ends_at
        self._failing_since: float | None = None

    def has_worked(self) -> None:
        self._failing_since = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Unavailable):
            return False
        now = time.monotonic()
        since = self._failing_since = self._failing_since or now
        if (left := min(self._ends_at, since + PATIENCE_SECONDS) - now) <= 0:
            return False
        time.sleep(min(_FIRST_PAUSE + (now - since) / 2, _LONGEST_PAUSE, left))
        return True


def lines_of(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A last line that is not whole means that the connection broke."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines
    if rest:
        raise Unavailable("the server's answer ended early")
