"""YAML as Kubernetes reads it, built from the parser's events so that limits hold before work is done."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, NoReturn

import yaml

from batchyard.core.errors import Invalid, Problem
from batchyard.manifests.limits import MAX_DEPTH, MAX_EXPANDED_BYTES, MAX_VALUES, TOO_DEEP, too_many_values

Path = tuple[str | int, ...]
Lines = dict[Path, int]

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_KNOWN_TAGS = {None, "!", *(_TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq"))}
_WORDS = {
    spelling: value
    for words, value in (
        (("", "~", "null"), None),
        (("true", "yes", "on"), True),
        (("false", "no", "off"), False),
    )
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_HINTS = {
    "\t": "there is a tab; indent with spaces",
    "\u00a0": "there is a no-break space; use a plain one",
    "```": "there is a Markdown fence; remove it",
}
_INTEGER = re.compile(r"[-+]?(?:0x[0-9a-fA-F]{1,16}|0o[0-7]{1,22}|0b[01]{1,64}|0|[1-9][0-9]{0,39})")
_OCTAL = re.compile(r"[-+]?0[0-7]{1,22}")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]{1,40}|[0-9]{1,40}(?:\.[0-9]{0,40})?)(?:[eE][-+]?[0-9]{1,3})?")


class _Anchor(NamedTuple):
    value: Any
    values: int
    characters: int
    height: int


def load_yaml(text: str, source: str, scale: int = 1) -> Iterator[tuple[Any, Lines]]:
    """Each document, with the line of every value in it."""
    if _has_too_many_values(text, MAX_VALUES * scale):
        raise too_many_values(source, scale)
    try:
        yield from _Builder(yaml.parse(text, Loader=_LOADER), source, scale).documents()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = mark.line + 1 if mark else None
        if "nesting depth" in str(error.problem):  # the scanner looks ahead, and may notice before we do
            raise Invalid(Problem(TOO_DEEP, source, line)) from None
        cause = " ".join(filter(None, (error.problem, error.context)))
        nearby = "".join(text.splitlines()[max(0, mark.line - 1) : mark.line + 1]) if mark else ""
        cause += next((f" ({hint})" for sign, hint in _HINTS.items() if sign in nearby), "")
        raise Invalid(Problem(f"is not valid YAML: {cause}", source, line)) from None
    except yaml.YAMLError as error:
        raise Invalid(Problem(f"is not valid YAML: {str(error).splitlines()[0]}", source)) from None


def storable(number: int) -> int | float:
    """Beyond 64 bits a number is a float, as it is to Kubernetes."""
    return number if abs(number) < 2**63 else float(number)


def describe_path(path: Path) -> str:
    parts = (f"[{step}]" if isinstance(step, int) else f".{step[:100]}" for step in path)
    return "".join(parts).removeprefix(".")


def _has_too_many_values(text: str, most: int) -> bool:
    """Tells it from the parser's events, far sooner than the builder would. Other faults are left to that."""
    if len(text) <= most or sum(map(text.count, ",-:")) < most // 2:
        return False
    brackets, keys = text.count("[") + text.count("{"), text.count(":")
    with suppress(yaml.YAMLError):
        parser: Any = _LOADER(text)
        # libyaml can count by itself, but cannot be stopped, and slows down with each level of nesting.
        if brackets <= 2 * MAX_DEPTH and hasattr(parser, "raw_parse"):
            ends = brackets + keys + MAX_DEPTH  # with room for the events of the stream and its documents
            return bool(parser.raw_parse() - keys - ends > most)
        seen: Counter[type] = Counter()
        events = iter(parser.get_event, None)
        while batch := list(map(type, islice(events, 1000))):
            seen.update(batch)
            starts = seen[yaml.SequenceStartEvent] + seen[yaml.MappingStartEvent]
            if starts - seen[yaml.SequenceEndEvent] - seen[yaml.MappingEndEvent] > MAX_DEPTH:
                break
            if starts + seen[yaml.ScalarEvent] - keys > most:
                return True
    return False


class _Builder:
    def __init__(self, events: Iterator[Any], source: str, scale: int) -> None:
        self._most_values, self._most_characters = MAX_VALUES * scale, MAX_EXPANDED_BYTES * scale
        self._events = events
        self._source = source
        self._anchors: dict[str, _Anchor] = {}
        self._lines: Lines = {}
        self._values = self._characters = self._deepest = 0
        self._scale, self._has_aliases = scale, False

    def documents(self) -> Iterator[tuple[Any, Lines]]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors, self._lines = {}, {}
                yield self._value(next(self._events), ()), self._lines

    def _value(self, event: Any, path: Path) -> Any:
        self._lines.setdefault(path, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, path)
        if event.tag not in _KNOWN_TAGS:
            self._fail(event, path, f"has the tag {event.tag[:60]}, which manifests cannot use")
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self._count(event, path, 1, len(getattr(event, "value", "")), 0)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event, path)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._value(item, (*path, len(value))))
        else:
            value = self._mapping(path)
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(
                value, self._values - values, self._characters - characters, self._deepest - len(path)
            )
        self._deepest = max(self._deepest, deepest)
        return value

    def _alias(self, event: Any, path: Path) -> Any:
        anchor = self._anchors.get(event.anchor)
        if anchor is None:
            self._fail(
                event, path, f"refers to the anchor {event.anchor[:60]}, which is not defined before it"
            )
        self._has_aliases = True
        self._count(event, path, anchor.values, anchor.characters, anchor.height)
        return anchor.value

    def _mapping(self, path: Path) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                self._fail(event, path, "has a key that is not text (is a template's {{ }} left unfilled?)")
            key = self._text(event, path)
            self._characters += len(key)
            if key == "<<" and not event.style:
                value = self._value(next(self._events), path)
                for each in value if isinstance(value, list) else [value]:
                    if not isinstance(each, dict):
                        self._fail(event, path, "can merge only mappings with <<")
                    merged = each | merged
            elif key in own:
                self._fail(event, (*path, key), f"is given twice, first on line {self._lines[*path, key]}")
            else:
                self._lines[*path, key] = event.start_mark.line + 1 if event.start_mark else 0
                own[key] = self._value(next(self._events), (*path, key))
        return merged | own

    def _scalar(self, event: Any, path: Path) -> Any:
        text = self._text(event, path)
        if event.tag in ("!", _TAG + "str") or (event.style and not event.tag):
            return text
        if text in _WORDS:
            return _WORDS[text]
        if text[0] not in "+-.0123456789":
            return text
        digits = text.replace("_", "")
        if _OCTAL.fullmatch(digits):
            return storable(int(digits, 8))
        if _INTEGER.fullmatch(digits):
            return storable(int(digits, 0))
        return float(digits) if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)) else text

    def _text(self, event: Any, path: Path) -> str:
        if "\0" in event.value:
            self._fail(event, path, "holds a NUL character")
        return str(event.value)

    def _count(self, event: Any, path: Path, values: int, characters: int, height: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, len(path) + height)
        if self._deepest > MAX_DEPTH:
            self._fail(event, path[:4], TOO_DEEP)
        if self._values > self._most_values or self._characters > self._most_characters:
            if not self._has_aliases:
                raise too_many_values(self._source, self._scale)
            limits = f"{self._most_values:,} values or {self._most_characters // 2**20} MiB"
            self._fail(event, path[:4], f"grows beyond the limit of {limits} once its aliases are expanded")

    def _fail(self, event: Any, path: Path, message: str) -> NoReturn:
        raise Invalid(Problem(message, self._source, event.start_mark.line + 1, describe_path(path)))
