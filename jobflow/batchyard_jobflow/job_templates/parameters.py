"""Typed parameters: their declarations, and the values given for them."""

import math
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from batchyard.core.errors import Invalid
from batchyard.manifests.field import Field, nearest, show
from batchyard.manifests.json_values import load_json
from batchyard.manifests.pod_template import check_unique_names
from batchyard.manifests.yaml_values import storable
from batchyard_jobflow.job_templates.references import as_text
from batchyard_jobflow.job_templates.spec import Parameter, ParameterType

_TYPES: dict[ParameterType, tuple[tuple[type, ...], str]] = {
    "string": ((str,), "text"),
    "integer": ((int,), "a whole number"),
    "number": ((int, float), "a number"),
    "boolean": ((bool,), "true or false"),
    "list": ((list,), "a list"),
}
_NAME = re.compile(r"[A-Za-z_][\w-]{0,62}", re.ASCII)


class Unknown(str):
    """Stands for a value that is not known until a job starts, so that the rest can be checked now."""


def read_parameters(field: Field) -> list[Parameter]:
    parameters = [_read_parameter(entry) for entry in field.items()]
    check_unique_names([entry["name"] for entry in field.items()], "parameter")
    return parameters


def values_for(parameters: list[Parameter], given: Field) -> dict[str, Any]:
    given.only(*(each["name"] for each in parameters))
    values = {}
    for each in parameters:
        if field := given[each["name"]]:
            values[each["name"]] = _typed(each, field)
        elif "default" in each:
            values[each["name"]] = each["default"]
        else:
            field.fail("is required: the parameter has no default")
    return values


def sample_value(parameter: Parameter, unknown: Unknown) -> Any:
    """A value to try a template with, when none is given."""
    return parameter.get("default", parameter.get("choices", [stand_in(parameter, unknown)])[0])


def stand_in(parameter: Parameter, unknown: Unknown) -> Any:
    by_type = {"integer": int(unknown), "number": int(unknown), "boolean": unknown == "1", "list": [unknown]}
    return by_type.get(parameter["type"], unknown)


def parameter_value(values: Mapping[str, Any], name: str, place: Field) -> Any:
    kind, _, key = name.partition(".")
    if kind != "params" or key not in values:
        refuse_reference(name, place, [f"params.{each}" for each in values])
    return values[key]


def refuse_reference(name: str, place: Field, known: Collection[str]) -> None:
    place.fail(f"refers to {name}, which is not known here{nearest(name, known)}")


def read_json(text: str) -> Any:
    """The JSON value in the text, or None unless there is exactly one and it can be stored."""
    with suppress(Invalid, ValueError):
        [value] = load_json(text, "")
        return value
    return None


def _read_parameter(entry: Field) -> Parameter:
    entry.only("name", "type", "default", "description", "choices")
    if not _NAME.fullmatch(name := entry["name"].required().text()):
        entry["name"].fail(f"{show(name)} is not a valid name: use up to 63 letters, digits, '_' and '-'")
    implied = next((key for key, (kinds, _) in _TYPES.items() if type(entry["default"].value) in kinds), None)
    parameter: Parameter = {"name": name, "type": entry["type"].choice(_TYPES, implied or "string")}
    if entry["description"].text():
        parameter["description"] = entry["description"].text()
    if entry["choices"]:
        parameter["choices"] = [_typed(parameter, each) for each in entry["choices"].required().items()]
    if entry["default"]:
        parameter["default"] = _typed(parameter, entry["default"])
    return parameter


def _typed(parameter: Parameter, field: Field) -> Any:
    """Forms, command lines and outputs give only text, so text is read as the type that is wanted."""
    value, (kinds, description) = field.value, _TYPES[parameter["type"]]
    if isinstance(value, Unknown):
        return parameter["choices"][0] if "choices" in parameter else stand_in(parameter, value)
    if parameter["type"] == "string":
        if isinstance(value, float):  # 3.10 has become 3.1 by now
            field.fail(f"must be text, not the number {show(value)}; put it in quotes")
        value = as_text(value)
    elif isinstance(value, str):
        value = _from_text(value.strip())
    if parameter["type"] == "integer" and isinstance(value, float) and value.is_integer():
        value = int(value)
    value = storable(value) if type(value) is int else value
    if type(value) not in kinds:
        field.fail(f"must be {description}, not {show(field.value)}")
    if "choices" in parameter and value not in parameter["choices"]:
        field.fail(f"must be one of {', '.join(map(as_text, parameter['choices']))}, not {show(value)}")
    return value


def _from_text(text: str) -> Any:
    """JSON, or a number or a truth value as people and programs write them: `.5`, `007`, `True`."""
    if re.fullmatch(r"[-+]?[0-9]{1,19}", text):
        return int(text)
    if re.fullmatch(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text):
        return number if math.isfinite(number := float(text)) else None
    return read_json(text.lower() if text.lower() in ("true", "false") else text)
