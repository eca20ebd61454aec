"""A place in a manifest. Whatever is read through it can say where it went wrong."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, NoReturn, TypeVar, cast

from batchyard.core.errors import Invalid, Problem
from batchyard.manifests.yaml_values import Lines, Path, describe_path

INT32_MAX = 2**31 - 1

Choice = TypeVar("Choice", bound=str)


@dataclass(slots=True)
class Document:
    source: str = ""
    lines: Callable[[], Lines] = dict
    warnings: list[Problem] = field(default_factory=list)


class Filled(str):
    """Text that a parameter has filled in. Where a number or a truth value is wanted, it is read as one."""

    def read_as(self, kind: type) -> object:
        if kind is int and re.fullmatch(r"-?[0-9]{1,19}", self):
            return int(self)
        if kind is bool and self in ("true", "false"):
            return self == "true"
        return str(self)


class Field:
    """A null reads as absent, as it does in Kubernetes."""

    __slots__ = ("document", "path", "value")

    def __init__(self, value: Any, path: Path = (), document: Document | None = None) -> None:
        self.value = value
        self.path = path
        self.document = document or Document()

    def __getitem__(self, key: str) -> "Field":
        return Field(self._as(dict, "a mapping", {}).get(key), (*self.path, key), self.document)

    def __bool__(self) -> bool:
        return self.value is not None

    def holding(self, value: Any) -> "Field":
        """The same place, with a value that has been cleaned."""
        return Field(value, self.path, self.document)

    def items(self) -> list["Field"]:
        values = self._as(list, "a list", [])
        return [Field(value, (*self.path, index), self.document) for index, value in enumerate(values)]

    def entries(self) -> Iterator[tuple[str, "Field"]]:
        return ((key, self[key]) for key in self._as(dict, "a mapping", {}))

    def mappings_under(self, keys: Collection[str]) -> Iterator[tuple[str, "Field"]]:
        """The mappings, at any depth, that stand under one of the keys, each with its key."""
        if isinstance(self.value, list):
            for item in self.items():
                yield from item.mappings_under(keys)
        elif isinstance(self.value, dict):
            for key, value in self.value.items():
                if key in keys and isinstance(value, dict):
                    yield key, self[key]
                elif isinstance(value, list | dict):
                    yield from self[key].mappings_under(keys)

    def only(self, *known: str) -> "Field":
        for key in self._as(dict, "a mapping", {}):
            if key not in known:
                self[key].fail(f"is not a known field{nearest(key, known)}")
        return self

    def required(self) -> "Field":
        if self.value in (None, "", []):
            self.fail("is required")
        return self

    def text(self, default: str = "") -> str:
        return str(self._as(str, "text", "")) or default

    def boolean(self, default: bool = False) -> bool:
        return bool(self._as(bool, "true or false", default))

    def integer(self, default: int = 0, low: int = 0, high: int = INT32_MAX) -> int:
        if self.value is None:
            return default
        is_whole = isinstance(self.value, float) and self.value.is_integer()
        number = int(self.value if is_whole else self._as(int, "a whole number", default))
        if not low <= number <= high:
            self.fail(f"must be between {low:,} and {high:,}, not {show(number)}")
        return number

    def choice(self, choices: Collection[Choice], default: Choice | None = None) -> Choice:
        """An absent field with no default reads as empty text, so call `required` first to rule that out."""
        text = self.text(default or "")
        if text != (default or "") and text not in choices:
            self.fail(f"must be one of {', '.join(choices)}, not {show(text)}")
        return cast(Choice, text)

    def problem(self, message: str) -> Problem:
        lines = self.document.lines()
        enclosing = (self.path[:length] for length in range(len(self.path), -1, -1))
        line = next((lines[path] for path in enclosing if path in lines), None)
        return Problem(message, self.document.source, line, describe_path(self.path))

    def fail(self, message: str) -> NoReturn:
        raise Invalid(self.problem(message))

    def warn(self, message: str) -> None:
        self.document.warnings.append(self.problem(message))

    def warn_of(self, keys: Collection[str]) -> None:
        for key in keys:
            if self[key].value:
                self[key].warn("has no effect: Batchyard does not act on this field")

    def _as(self, kind: type, description: str, default: Any) -> Any:
        if self.value is None:
            return default
        value = self.value.read_as(kind) if isinstance(self.value, Filled) else self.value
        if type(value) is not kind:
            hint = "; put it in quotes" if kind is str and not isinstance(value, dict | list) else ""
            self.fail(f"must be {description}, not {show(value)}{hint}")
        return value


def nearest(name: str, known: Collection[str]) -> str:
    by_lower = {each.lower(): each for each in known}
    matches = get_close_matches(name[:100].lower(), by_lower, n=1)
    return f"; did you mean {by_lower[matches[0]]}?" if matches else ""


def show(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= 70 else f"{text[:67]}..."
