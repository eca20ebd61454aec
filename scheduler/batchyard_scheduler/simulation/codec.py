"""Converts the model's values to JSON data and back."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

# What a field must be, by the type of pydantic's error.
_EXPECTED = {
    "string_type": "str",
    "int_type": "int",
    "float_type": "float",
    "bool_type": "bool",
    "tuple_type": "list",
    "dict_type": "dict",
    "dataclass_type": "dict",
    "named_tuple_type": "dict",
}


class DecodeError(Exception):
    pass


def encode(value: Any) -> Any:
    """The format writes a named tuple as an object. pydantic can read that, but writes only arrays.

    A field that is marked `sparse` is left out while it has its default.
    """
    if isinstance(value, Enum):
        return value.value
    if is_dataclass(value):
        return {
            each.name: encode(getattr(value, each.name))
            for each in fields(value)
            if not (
                each.metadata and each.metadata["sparse"] and getattr(value, each.name) in (each.default, {})
            )
        }
    if hasattr(value, "_asdict"):
        return encode(value._asdict())
    if isinstance(value, Mapping):
        return {key: encode(each) for key, each in value.items()}
    return [encode(each) for each in value] if isinstance(value, tuple | list) else value


def decode(kind: type, data: Any) -> Any:
    """A field that the data lacks takes its default, so older data stays readable."""
    try:
        # Strict mode builds dataclasses and tuples only from JSON text, not from dicts and lists.
        return _adapter(kind).validate_json(json.dumps([data]), strict=True)[0]
    except ValidationError as error:
        raise DecodeError(_describe(error)) from None


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    """For a list of `kind`, because pydantic takes no configuration for a bare dataclass."""
    return TypeAdapter(list[kind], config=ConfigDict(extra="forbid"))


def _describe(error: ValidationError) -> str:
    first = error.errors()[0]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"][1:])
    expected = _EXPECTED.get(first["type"])
    problem = f"must be {expected}, not {type(first['input']).__name__}" if expected else first["msg"]
    return f"{path.removeprefix('.') or 'it'}: {problem}"
