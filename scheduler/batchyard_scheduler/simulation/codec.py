"""Converts the model's values to JSON data and back."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from batchyard_scheduler.model.decisions import Placement
from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.quantity import ONE_GPU, whole_unit
from batchyard_scheduler.model.resources import LARGEST_AMOUNT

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
_NO_AMOUNTS = ("weights", "resource_weights", "parts", "attributes", "labels")


class DecodeError(Exception):
    pass


def encode(value: Any) -> Any:
    return _with_gpus(
        _encode(value), lambda amount: amount / ONE_GPU if amount % ONE_GPU else amount // ONE_GPU
    )


def _encode(value: Any) -> Any:
    """The format writes a named tuple as an object. pydantic can read that, but writes only arrays.

    A field that is marked `sparse` is left out while it has its default, and so are a pod's `devices`.
    """
    if isinstance(value, Enum):
        return value.value
    if is_dataclass(value):
        return {
            each.name: _encode(getattr(value, each.name))
            for each in fields(value)
            if not (
                each.metadata and each.metadata["sparse"] and getattr(value, each.name) in (each.default, {})
            )
        }
    if hasattr(value, "_asdict"):
        return {
            name: _encode(each)
            for name, each in value._asdict().items()
            if each or name != "devices" or not isinstance(value, Pod | Placement)
        }
    if isinstance(value, Mapping):
        return {key: _encode(each) for key, each in value.items()}
    return [_encode(each) for each in value] if isinstance(value, tuple | list) else value


def decode(kind: type, data: Any) -> Any:
    """A field that the data lacks takes its default, so older data stays readable."""
    try:
        # Strict mode builds dataclasses and tuples only from JSON text, not from dicts and lists.
        return _adapter(kind).validate_json(json.dumps([_with_gpus(data, _in_thousandths)]), strict=True)[0]
    except ValidationError as error:
        raise DecodeError(_describe(error)) from None


def _with_gpus(data: Any, convert: Callable[[Any], Any]) -> Any:
    """The format counts GPUs, where the model counts their thousandths. An unlimited amount stays."""
    if isinstance(data, list):
        return [_with_gpus(each, convert) for each in data]
    if not isinstance(data, dict):
        return data
    converted = dict(data)
    for key, each in data.items():
        if type(each) in (int, float):
            if "/gpu" in key and whole_unit(key) > 1 and abs(each) < LARGEST_AMOUNT:
                converted[key] = convert(each)
        elif each and key not in _NO_AMOUNTS and not isinstance(each, str):
            converted[key] = _with_gpus(each, convert)
    return converted


def _in_thousandths(gpus: float) -> float:
    amount = gpus * ONE_GPU
    return round(amount) if math.isclose(amount, round(amount), rel_tol=1e-14) else amount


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
