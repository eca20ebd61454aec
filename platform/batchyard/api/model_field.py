"""A serializer field for a stored manifest, or a part of one, that OpenAPI describes by its model."""

from typing import Any

from drf_spectacular.extensions import OpenApiSerializerFieldExtension
from drf_spectacular.plumbing import ResolvedComponent
from rest_framework import serializers


class ModelField(serializers.JSONField):
    """The value is sent as it is stored: admission has already checked it."""

    def __init__(self, model: Any, **options: Any) -> None:
        super().__init__(**options)
        self.model = model


class ModelFieldSchema(OpenApiSerializerFieldExtension):  # type: ignore[no-untyped-call]
    target_class = ModelField

    def map_serializer_field(self, auto_schema: Any, direction: Any) -> dict[str, Any]:
        from batchyard.manifests.schema import openapi_schema  # only a request for the schema loads pydantic

        schema, components = openapi_schema(self.target.model)
        for name, each in components.items():
            component = ResolvedComponent(name, ResolvedComponent.SCHEMA, each, name)  # type: ignore[no-untyped-call]
            auto_schema.registry.register_on_missing(component)
        return schema
