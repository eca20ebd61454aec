"""Reads YAML or JSON documents from bytes, in any encoding that an editor may have saved."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

from batchyard.core.errors import Invalid, Problem
from batchyard.manifests.field import Document, Field
from batchyard.manifests.json_values import load_json
from batchyard.manifests.yaml_values import Lines, load_yaml
from batchyard_client.manifest_files import MAX_BYTES, too_large


def read_manifests(content: bytes, source: str = "", scale: int = 1) -> list[Field]:
    manifests = read_documents(content, source, scale)
    if not manifests:
        raise Invalid(Problem("holds no manifest", source or "the request"))
    return manifests


def read_documents(content: bytes, source: str, scale: int = 1) -> list[Field]:
    """YAML or JSON: several documents, a list, or a `kind: List`. `scale` multiplies the size limits."""
    return [
        manifest
        for value, lines in _documents(decode_text(content, source, scale), source, scale)
        for manifest in _unwrap(Field(value, (), Document(source, lines)))
    ]


def decode_text(content: bytes, source: str, scale: int = 1) -> str:
    if len(content) > MAX_BYTES * scale:
        raise too_large(source, scale)
    # As plain UTF-8, the position of an error counts the byte order mark too.
    encoding = json.detect_encoding(content).removesuffix("-sig")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        cause = f"is not {encoding.upper()} text (byte {content[error.start]:#04x}); save it as UTF-8"
        raise Invalid(Problem(cause, source, line)) from None
    # Files joined with `cat` carry a byte order mark each.
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n")


def _documents(text: str, source: str, scale: int) -> list[tuple[Any, Callable[[], Lines]]]:
    if not text.lstrip().startswith(("{", "[")):
        return _yaml_documents(text, source, scale)
    try:
        values = load_json(text, source, scale)
    except json.JSONDecodeError as error:
        try:
            return _yaml_documents(text, source, scale)
        except Invalid:
            if not text.lstrip("{[ \t\r\n").startswith('"'):
                raise
            raise Invalid(Problem(f"is not valid JSON: {error.msg}", source, error.lineno)) from None
    lines = cache(partial(_json_lines, text, source))
    return [(value, lines) for value in values]


def _yaml_documents(text: str, source: str, scale: int) -> list[tuple[Any, Callable[[], Lines]]]:
    def constant(lines: Lines) -> Callable[[], Lines]:
        return lambda: lines

    return [(value, constant(lines)) for value, lines in load_yaml(text, source, scale)]


def _json_lines(text: str, source: str) -> Lines:
    """The JSON parser keeps no positions. Nearly all JSON is YAML too, so ask that one when needed."""
    if not source and "\n" not in text.strip():  # a program wrote this request, and its user saw no line
        return {}
    with suppress(Invalid, ValueError):
        [(_, lines)] = load_yaml(text, source)
        return lines
    return {}


def _unwrap(root: Field) -> Iterator[Field]:
    if isinstance(root.value, list):
        for item in root.items():
            yield from _unwrap(item)
    elif isinstance(root.value, dict) and str(root.value.get("kind")).endswith("List"):
        for item in root["items"].items():
            yield from _unwrap(item)
    elif root.value is not None:
        yield root
