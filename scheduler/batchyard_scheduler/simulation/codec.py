"""The model's values to plain data and back, going by their type annotations."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints


class DecodeError(Exception):
    pass


def encode(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if is_dataclass(value):
        return {each.name: encode(getattr(value, each.name)) for each in fields(value)}
    if hasattr(value, "_asdict"):
        return encode(value._asdict())
    if isinstance(value, Mapping):
        return {key: encode(each) for key, each in value.items()}
    return [encode(each) for each in value] if isinstance(value, tuple | list) else value


def decode(kind: Any, data: Any, path: str = "") -> Any:
    """A field that the data lacks takes its default, so older data stays readable."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return data
    if origin in (Union, UnionType):
        return (
            None
            if data is None
            else decode(next(each for each in arguments if each is not NoneType), data, path)
        )
    if origin is tuple:
        items = enumerate(_checked(data, list, path))
        return tuple(decode(arguments[0], each, f"{path}[{index}]") for index, each in items)
    if origin in (dict, Mapping):
        return {
            key: decode(arguments[1], each, f"{path}.{key}")
            for key, each in _checked(data, dict, path).items()
        }
    if kind in (str, int, float, bool):
        return _checked(data, int if kind is float and type(data) is int else kind, path)
    try:
        if issubclass(kind, Enum):
            return kind(data)
        hints = _hints(kind)
        values = _checked(data, dict, path)
        return kind(
            **{key: decode(hints.get(key, Any), each, f"{path}.{key}") for key, each in values.items()}
        )
    except (TypeError, ValueError) as error:
        raise DecodeError(f"{path.removeprefix('.') or 'it'}: {error}") from None


@cache
def _hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


def _checked(data: Any, kind: type, path: str) -> Any:
    if type(data) is not kind:
        raise DecodeError(
            f"{path.removeprefix('.') or 'it'}: must be {kind.__name__}, not {type(data).__name__}"
        )
    return data
