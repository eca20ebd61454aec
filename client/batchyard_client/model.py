"""Typed views of the API's answers."""

from datetime import datetime
from functools import cache
from inspect import get_annotations
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints


class Model:
    """Each annotation of a subclass is a read-only attribute: `exit_code` reads the answer's `exitCode`.

    Values are converted when they are read, so a field or a phase that a newer server adds breaks nothing.
    A field that the answer lacks is the class's default for it, or None.
    """

    def __init__(self, raw: dict[str, Any]) -> None:
        self.raw = raw
        """The answer as the server gave it."""

    def __init_subclass__(cls) -> None:
        for name in get_annotations(cls):
            setattr(cls, name, _attribute(cls, name, vars(cls).get(name)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and other.raw == self.raw

    def __repr__(self) -> str:
        shown = [key for key in ("name", "phase", "id") if key in self.raw] or self.raw
        return f"{type(self).__name__}({', '.join(f'{key}={self.raw[key]!r}' for key in shown)})"


def json_name(name: str) -> str:
    """A trailing underscore is dropped, so `from_` is `from`."""
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))


def _attribute(model: type, name: str, default: Any) -> property:
    key = json_name(name)
    return property(lambda self: _convert(self.raw.get(key, default), _hints(model)[name]))


_hints = cache(get_type_hints)


def _convert(value: Any, hint: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if value is None:
        return None
    if origin is UnionType:
        return _convert(value, next(each for each in arguments if each is not NoneType))
    if origin is list:
        return [_convert(each, arguments[0]) for each in value]
    if origin is dict and arguments[1] is not Any:
        return {key: _convert(each, arguments[1]) for key, each in value.items()}
    if hint is datetime:
        return datetime.fromisoformat(value)
    return hint(value) if isinstance(hint, type) and issubclass(hint, Model) else value
