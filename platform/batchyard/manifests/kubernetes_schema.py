"""Checks the shape of a Kubernetes object offline, against the official client's model classes."""

import re
from functools import cache
from typing import Any, NamedTuple

from batchyard.manifests.field import Field, Filled
from batchyard.manifests.quantities import read_quantities, read_quantity

_INT64_MAX = 2**63 - 1
_CONTAINER_TYPE = re.compile(r"(List|Dict)\[(?:str, )?(.+)\]")
# The models call these text, but Kubernetes takes numbers too.
_QUANTITY_MAPS = {"limits", "requests", "overhead"}
_QUANTITIES = {"sizeLimit": "storage", "divisor": "cpu"}


class _Model(NamedTuple):
    types: dict[str, str]
    required: tuple[str, ...]


def conform(field: Field, type_name: str) -> Any:
    """A copy of the value without its nulls, and with its quantities in one spelling."""
    if type_name == "str":
        return field.text()
    if type_name == "int":
        return field.integer(low=-_INT64_MAX, high=_INT64_MAX)
    if type_name == "bool":
        return field.boolean()
    if type_name == "object" and field.path[-1] == "port":
        port = field.value.read_as(int) if isinstance(field.value, Filled) else field.value
        return port if isinstance(port, str) else field.integer(low=1, high=65535)
    if type_name in ("object", "datetime"):
        return field.value
    if match := _CONTAINER_TYPE.fullmatch(type_name):
        if match[1] == "List":
            return [conform(item if item else item.required(), match[2]) for item in field.items()]
        return {key: conform(entry, match[2]) for key, entry in field.entries()}
    return _conform_object(field, _model(type_name))


def load_pod_schema(model: str = "V1PodTemplateSpec") -> None:
    """Does now what the first check would otherwise wait for."""
    for type_name in _model(model).types.values():
        if nested := re.search(r"\w*V1\w+", type_name):
            load_pod_schema(nested[0])


def _conform_object(field: Field, model: _Model) -> dict[str, Any]:
    field.only(*model.types)
    for key in model.required:
        if not field[key]:
            field[key].required()
    result: dict[str, Any] = {}
    for key, entry in field.entries():
        if not entry:
            continue
        if key in _QUANTITY_MAPS:
            result[key] = read_quantities(entry)
        elif key in _QUANTITIES:
            result[key] = read_quantity(entry, _QUANTITIES[key])
        else:
            result[key] = conform(entry, model.types[key])
    return result


@cache
def _model(name: str) -> _Model:
    import kubernetes.client  # takes half a second, which commands that read no pod should not pay

    model = getattr(kubernetes.client, name)
    keys = model.attribute_map
    return _Model(
        types={keys[attribute]: type_name for attribute, type_name in model.openapi_types.items()},
        required=tuple(keys[each] for each, info in model.model_fields.items() if info.is_required()),
    )
