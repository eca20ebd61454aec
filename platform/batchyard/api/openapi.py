"""What the OpenAPI schema says of every route: its errors, its Idempotency-Key and the manifests it takes."""

from typing import Any, get_args

from drf_spectacular import openapi
from drf_spectacular.utils import OpenApiParameter

from batchyard.manifests.registry import MANIFEST_KINDS
from batchyard_client.errors import ErrorCode

Schema = dict[str, Any]

APPLIED_KINDS = [name for name, kind in MANIFEST_KINDS.items() if kind.store]
_IDEMPOTENCY_KEY = OpenApiParameter(
    "Idempotency-Key",
    location=OpenApiParameter.HEADER,
    description="The same request with the same key has no further effect, and gets the first answer.",
)
_ERRORS = {
    400: "The request is not valid.",
    401: "The token is missing, wrong or expired.",
    403: "The caller may not do this.",
    404: "There is no such object that the caller may view.",
    409: "The request does not suit the present state.",
    429: "A limit has been reached. With `Retry-After` it is the rate limit.",
    503: "A part of the installation is down. With `Retry-After`, the request can be sent again.",
}
_ERRORS_OF_BODIES = {413: "The body is too large.", 415: "The body's Content-Type is not one that is taken."}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _object(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


_ERROR_COMPONENTS = {
    "Error": _object(
        code=_ref("ErrorCode"),
        detail={"type": "string", "description": "All the problems, one on each line."},
        errors={"type": "array", "items": _ref("Problem")},
    ),
    "ErrorCode": {"type": "string", "enum": [each for each in get_args(ErrorCode) if each != "TimedOut"]},
    "Problem": _object(
        message={"type": "string"},
        source={"type": "string", "description": "The file, if the request named one."},
        line={"type": "integer", "nullable": True},
        field={"type": "string", "description": "Such as `spec.tasks[0].replicas`; empty if none."},
    ),
}


class AutoSchema(openapi.AutoSchema):
    def get_override_parameters(self) -> list[Any]:
        handler = getattr(self.view, getattr(self.view, "action", None) or self.method.lower(), None)
        return [_IDEMPOTENCY_KEY] if getattr(handler, "takes_key", False) else []


def manifest_body(*kinds: str, many: bool = False) -> Schema:
    """The request body of a route that takes a manifest of one of the kinds, or with `many` also a list."""
    forms = [_ref(f"{kind}ManifestRequest") for kind in kinds]
    one = forms[0] if len(forms) == 1 else {"anyOf": forms}
    schema = {"anyOf": [*forms, {"type": "array", "items": one}]} if many else one
    return {"application/json": schema, "application/yaml": schema}


def complete_schema(result: Schema, **_: Any) -> Schema:
    """A postprocessing hook of drf-spectacular."""
    from batchyard.manifests.schema import request_components  # only a request for the schema loads pydantic

    components = result["components"]["schemas"] | _ERROR_COMPONENTS | request_components(APPLIED_KINDS)
    result["components"]["schemas"] = _with_bare_enums(dict(sorted(components.items())))
    for operations in result["paths"].values():
        for operation in operations.values():
            errors = _ERRORS | (_ERRORS_OF_BODIES if "requestBody" in operation else {})
            errors |= {410: "The cursor is too old."} if operation["operationId"] == "changes_watch" else {}
            for status, description in sorted(errors.items()):
                answer = {
                    "description": description,
                    "content": {"application/json": {"schema": _ref("Error")}},
                }
                operation["responses"].setdefault(str(status), answer)
    return result


def _with_bare_enums(part: Any) -> Any:
    """Manifests' enums are wrapped to hide them from an earlier hook, but generators need them bare."""
    if isinstance(part, list):
        return [_with_bare_enums(each) for each in part]
    if not isinstance(part, dict):
        return part
    if len(wrapped := part.get("allOf", ())) == 1 and "enum" in wrapped[0]:
        return {**wrapped[0], **{key: each for key, each in part.items() if key != "allOf"}}
    return {key: _with_bare_enums(each) for key, each in part.items()}
