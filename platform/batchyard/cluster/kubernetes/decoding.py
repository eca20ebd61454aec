"""Decoding a listing or a watch event, whatever one object in it holds."""

import re
from typing import Any

import orjson

_DEEPEST = 100  # far below any field that Batchyard reads
_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[][{}]')


def decode(text: bytes) -> Any:
    """A custom resource may nest 10,000 levels deep, and orjson refuses the whole text at 1,024."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return orjson.loads(_without_deep_values(text))


def _without_deep_values(text: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _DEEPEST:
                kept.append(text[start : token.start()])
        elif token[0] in (b"]", b"}"):
            if depth == _DEEPEST:
                start = token.end()
            depth -= 1
    return b"null".join([*kept, text[start:]])
