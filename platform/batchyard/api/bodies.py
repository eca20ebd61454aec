"""What goes in and out of a request."""

from collections.abc import Collection, Iterable, Iterator
from typing import IO, Any

import orjson
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request
from rest_framework.serializers import Serializer

from batchyard.core.encoding import dump_json
from batchyard.core.errors import ApiError, Invalid, Problem
from batchyard.manifests.field import Field, nearest
from batchyard.manifests.files import read_bundle
from batchyard.manifests.reader import read_documents, read_manifests
from batchyard_client.archives import Readable
from batchyard_client.manifest_files import FILES_TYPE, MAX_BYTES, too_large

_BODY = "batchyard.body"  # a key of request.META
_MEDIA_TYPES = ("application/json", "application/yaml", "application/x-yaml", "text/yaml", "text/x-yaml")


class UnsupportedBody(ApiError):
    status = 415
    code = "UnsupportedMediaType"


class LeaveUnread(BaseParser):
    """`manifests_in` reads the body, with its limits and line numbers."""

    media_type = "*/*"

    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None
    ) -> dict[str, Any]:
        return {}


class JsonRenderer(BaseRenderer):
    media_type = "application/json"
    format = "json"
    charset = None

    def render(
        self, data: Any, accepted_media_type: str | None = None, renderer_context: Any = None
    ) -> bytes:
        return b"" if data is None else dump_json(data, option=orjson.OPT_APPEND_NEWLINE)


class Negotiation(DefaultContentNegotiation):
    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: str | None = None
    ) -> tuple[BaseRenderer, str]:
        """A route has one form of answer, so there is nothing to refuse."""
        renderer = next(iter(renderers))
        return renderer, renderer.media_type


def manifests_in(request: Request, source: str = "") -> list[Field]:
    media_type = request.content_type.partition(";")[0].strip().lower()
    if media_type == FILES_TYPE:
        return read_bundle(body_of(request, source))
    if media_type not in _MEDIA_TYPES and not media_type.endswith("+json"):
        raise UnsupportedBody("send the manifest with Content-Type: application/json or application/yaml")
    return read_manifests(body_of(request, source), source)


def body_of(request: Request, source: str = "") -> bytes:
    if (earlier := request.META.get(_BODY)) is not None:
        return bytes(earlier)
    length = request.META.get("CONTENT_LENGTH")
    if length and str(length).isdigit() and int(length) > MAX_BYTES:
        raise too_large(source)
    request.META[_BODY] = body = bytes(body_stream(request).read(MAX_BYTES + 1))
    return body


def body_stream(request: Request) -> Readable:
    """Django reads nothing of a chunked body, though the server has made it safe to read to its end."""
    is_chunked = not request.META.get("CONTENT_LENGTH") and request.META.get("wsgi.input_terminated")
    stream: Readable = request.META["wsgi.input"] if is_chunked else request._request
    return stream


def attachment(name: str, content_type: str, length: int, chunks: Iterator[bytes]) -> StreamingHttpResponse:
    """A browser saves it and never shows it, since a job's file may be a page with scripts."""
    headers = {"Content-Length": length, "Content-Disposition": content_disposition_header(True, name)}
    return StreamingHttpResponse(chunks, content_type, headers=headers)


def json_body(**types: str) -> dict[str, Any]:
    """The OpenAPI request body of a command, from the JSON type of each argument."""
    of_names = {"type": "array", "items": {"type": "string"}}
    properties = {name: of_names if each == "array" else {"type": each} for name, each in types.items()}
    return {"application/json": {"type": "object", "properties": properties}}


def arguments_in(request: Request) -> Field:
    """The body may be empty."""
    first, *others = read_documents(body_of(request), "") or [Field(None)]
    if others or first.path:
        raise Invalid("the body must be one object")
    return first


def one_manifest(request: Request) -> Field:
    first, *others = manifests_in(request)
    if others:
        raise Invalid(f"this route takes one manifest, not {len(others) + 1}; send several to apply/")
    return first


def read_query(request: Request, form: type[Serializer[None]] | None = None) -> dict[str, Any]:
    if form is None:
        refuse_unknown_parameters(request, ())
        return {}
    query = form(data=request.query_params)
    refuse_unknown_parameters(request, list(query.fields))
    query.is_valid(raise_exception=True)
    return dict(query.validated_data)


def refuse_unknown_parameters(request: Request, known: Collection[str]) -> None:
    """A mistyped `dryRun` or filter must not pass for none."""
    for name in request.query_params:
        if name not in known:
            raise Invalid(
                Problem(f"is not a parameter of this route{nearest(name, known)}", field=name[:100])
            )
