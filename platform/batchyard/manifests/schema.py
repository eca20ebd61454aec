"""The models as pydantic reads them, for validation and JSON Schema. Client commands must not import this."""

from collections.abc import Collection
from functools import cache
from pkgutil import resolve_name
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from batchyard.manifests.registry import MANIFEST_KINDS


@cache
def adapter_for(model: Any) -> TypeAdapter[Any]:
    return TypeAdapter(model)


def model_of(kind: str) -> Any:
    return resolve_name(MANIFEST_KINDS[kind].model)


def openapi_schema(model: Any) -> tuple[JsonSchemaValue, dict[str, JsonSchemaValue]]:
    """The model's schema, and by name the components that the schema refers to."""
    schemas, shared = TypeAdapter.json_schemas(
        [(None, "serialization", adapter_for(model))],
        ref_template="#/components/schemas/{model}",
        schema_generator=_OpenApi30,
    )
    return schemas[None, "serialization"], shared.get("$defs", {})


def request_components(kinds: Collection[str]) -> dict[str, JsonSchemaValue]:
    """The manifests as they may be written, each as `KINDManifestRequest`, and their parts."""
    _, shared = TypeAdapter.json_schemas(
        [(kind, "validation", adapter_for(model_of(kind))) for kind in kinds],
        ref_template="#/components/schemas/{model}Request",
        schema_generator=_AsWritten,
    )
    for each in shared["$defs"].values():  # a generator would name the class by it, as it has the answer's
        each.pop("title", None)
    components = {f"{name}Request": each for name, each in shared["$defs"].items()}
    for kind in kinds:
        manifest = components.pop(f"{model_of(kind).__name__}Request")
        versions = MANIFEST_KINDS[kind].api_versions
        manifest["description"] = (
            f"A {kind} as it is written. Admission fills the defaults, and reads shorthands."
        )
        manifest["properties"] |= {
            "apiVersion": {"type": "string", "default": versions[0], "description": " or ".join(versions)},
            "kind": {"type": "string", "enum": [kind], "default": kind},
        }
        components[f"{kind}ManifestRequest"] = manifest
    return components


class _OpenApi30(GenerateJsonSchema):
    """The dialect of OpenAPI 3.0, which custom resource definitions use too."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def literal_schema(self, schema: Any) -> JsonSchemaValue:
        result = super().literal_schema(schema)
        if "const" in result:  # 3.0 has no such keyword
            result["enum"] = [result.pop("const")]
        # drf-spectacular would move a bare enum into a component, and rename the API's others to make room.
        return {"allOf": [result]}

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        inner = self.generate_inner(schema["schema"])
        return ({"allOf": [inner]} if "$ref" in inner else inner) | {"nullable": True}

    def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
        result = super().typed_dict_schema(schema)
        if result.get("additionalProperties") is False:  # a client must accept a later release's fields
            del result["additionalProperties"]
        for name, field in result["properties"].items():
            if "$ref" in field and len(field) > 1:  # 3.0 ignores whatever stands beside a reference
                result["properties"][name] = {"allOf": [{"$ref": field.pop("$ref")}], **field}
        return result


class _AsWritten(_OpenApi30):
    def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
        """Which fields may be left out depends on the others, so that is for admission to say."""
        result = super().typed_dict_schema(schema)
        result.pop("required", None)
        return result
