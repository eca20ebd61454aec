"""Goes on reading a kubelet's log where an earlier reading stopped. The API has no offsets, only times."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from batchyard.cluster.log_gaps import gap, kubelet_error

_STAMP = re.compile(rb"^(\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:\d\d)) ", re.MULTILINE)
_LONGEST_STAMP = 40
_DISORDER = timedelta(seconds=1)  # the lines of two streams are not strictly in the order of their times


class LogCursor(NamedTuple):
    stamp: bytes  # the latest time that a line has had
    length: int  # of the text from the start of that line on


class Continuation:
    """Takes a log with timestamps, in chunks, and gives its plain text after a cursor."""

    def __init__(self, cursor: LogCursor | None = None, after: bytes = b"") -> None:
        """`after` is the end of the text so far."""
        self._first, self._after = cursor, after
        self._reached: LogCursor | None = None
        self._unwanted = 0  # bytes that were read before
        self._held = self._passed = b""
        self._is_mid_line = False

    @property
    def options(self) -> dict[str, str]:
        """For the request."""
        if self._first is None:
            return {"timestamps": "true"}
        since = datetime.fromisoformat(self._first.stamp.decode()).astimezone(UTC) - _DISORDER
        return {"timestamps": "true", "sinceTime": f"{since:%Y-%m-%dT%H:%M:%SZ}"}

    @property
    def cursor(self) -> LogCursor | None:
        return self._first if self._unwanted else self._reached or self._first

    def take(self, chunk: bytes) -> bytes:
        text, self._held = self._held + chunk, b""
        start = (text.find(b"\n") + 1 or len(text)) if self._is_mid_line else 0
        rest_of_line, lines = text[:start], text[start:]
        last = lines.rfind(b"\n") + 1
        if len(lines) - last < _LONGEST_STAMP and not _STAMP.match(lines, last):  # it may be half a stamp
            lines, self._held = lines[:last], lines[last:]
        if taken := lines or rest_of_line:
            self._is_mid_line = not taken.endswith(b"\n")
        if self._first is None or self._reached:
            return self._plain(rest_of_line, lines)
        if not (
            found := next((each for each in _STAMP.finditer(lines) if each[1] >= self._first.stamp), None)
        ):
            self._passed = taken
            return b""
        if found[1] == self._first.stamp:
            self._unwanted = self._first.length
            return self._plain(b"", lines[found.start() :])
        # The kubelet has begun a new file, or the container has restarted.
        return gap("some of this log may be missing here", self._after) + self._plain(
            b"", lines[found.start() :]
        )

    def finish(self) -> bytes:
        """What was held back. Before the cursor, only the kubelet's own error counts."""
        if self._first is None or self._reached:
            return self._held
        error = kubelet_error(self._passed + self._held)
        return str(error).encode("latin-1") if error else b""

    def _plain(self, rest_of_line: bytes, lines: bytes) -> bytes:
        text, newest = rest_of_line + _STAMP.sub(b"", lines), max(_STAMP.findall(lines), default=b"")
        if newest > (self._reached.stamp if self._reached else b""):
            self._reached = LogCursor(newest, len(_STAMP.sub(b"", lines[lines.find(newest + b" ") :])))
        elif self._reached:
            self._reached = self._reached._replace(length=self._reached.length + len(text))
        text, self._unwanted = text[self._unwanted :], max(0, self._unwanted - len(text))
        return text
