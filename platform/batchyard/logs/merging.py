"""Several logs as one text."""

import re

_LONGEST_HELD = 64 * 1024
_REWRITE = re.compile(rb"\r(?=[^\r\n])")


class MergedText:
    """Takes chunks of logs in any order, and gives text in which no line mixes two logs.

    A labelled line is held until it is whole. A progress bar, which rewrites its line after `\\r` and may
    not end it for hours, is passed on at once, with its label before each version.
    """

    def __init__(self, is_labelled: bool) -> None:
        self._is_labelled = is_labelled
        self._held: dict[str, bytes] = {}
        self._open: str | None = None  # the log whose line the text so far has not ended
        self._last = b""

    def add(self, label: str, chunk: bytes) -> bytes:
        text = self._held.pop(label, b"") + chunk
        cut = text.rfind(b"\n") + 1
        rest, goes_on = text[cut:], not cut and self._open == label
        if self._is_labelled and not (goes_on or b"\r" in rest or len(rest) > _LONGEST_HELD):
            text, self._held[label] = text[:cut], rest
        return self._write(label, text)

    def end(self, label: str) -> bytes:
        """What is left of a log that has ended. One without a label is left just as it was written."""
        return self.end_line(label) if self._is_labelled else b""

    def end_line(self, label: str) -> bytes:
        text = self._write(label, self._held.pop(label, b""))
        return text + (self._write(label, b"\n") if self._open == label else b"")

    def _write(self, label: str, text: bytes) -> bytes:
        if not text:
            return b""
        is_continued = self._open == label
        start = b"" if is_continued or self._open is None else b"\n"
        if self._is_labelled:
            prefix = f"[{label}] ".encode()
            is_rewritten = self._last == b"\r" and not text.startswith(b"\n")
            if (is_rewritten or not is_continued) and not _REWRITE.match(text):
                start += prefix
            text = _REWRITE.sub(b"\r" + prefix, text)[:-1].replace(b"\n", b"\n" + prefix) + text[-1:]
        self._last = text[-1:]
        self._open = None if self._last == b"\n" else label
        return start + text
