"""Every error has one form: `code` for programs, `detail` for people, and `errors` with the place of each."""

import logging
from collections.abc import Iterable
from typing import Any

from django.db import InterfaceError, OperationalError
from django.http import Http404
from rest_framework import exceptions, serializers
from rest_framework.generics import GenericAPIView
from rest_framework.response import Response
from rest_framework.views import exception_handler

from batchyard.api.rate_limit import TooFast, count_request
from batchyard.core.errors import ApiError, Invalid, NotFound, Problem, Unavailable
from batchyard.health.database import UNREACHABLE, cause_of
from batchyard_client.errors import error_class

logger = logging.getLogger(__name__)


class NamedInErrors(GenericAPIView[Any]):
    def get_object(self) -> Any:
        try:
            return super().get_object()
        except Http404:
            kind = self.get_queryset().model._meta.verbose_name
            raise NotFound(f"there is no {kind} {self.kwargs[self.lookup_field][:100]}") from None


def handle_exception(error: Exception, context: dict[str, Any]) -> Response | None:
    if isinstance(error, OperationalError | InterfaceError):
        logger.warning("the database failed: %s", error)
        cause = cause_of(error)
        headers = {"Retry-After": "1"} if cause.startswith(UNREACHABLE) else None  # a full disk stays full
        return Response(error_body(Unavailable(cause)), Unavailable.status, headers=headers)
    if isinstance(error, exceptions.ValidationError) and isinstance(error.detail, dict):
        details: dict[str, Any] = error.detail  # type: ignore[assignment]
        error = Invalid(*(Problem(str(each[0]), field=name) for name, each in details.items()))
    elif isinstance(error, exceptions.ValidationError):
        error = Invalid(str(error.detail[0]))  # type: ignore[index]
    elif isinstance(error, exceptions.NotAuthenticated | exceptions.AuthenticationFailed):
        error = count_request(context["request"], None) or error  # no throttle has seen it
    if isinstance(error, ApiError):
        return Response(
            error_body(error), error.status, headers=error.headers if isinstance(error, TooFast) else None
        )
    if response := exception_handler(error, context):
        kind = error_class(response.status_code)
        is_method = isinstance(error, exceptions.MethodNotAllowed)
        response.data = error_body(
            kind(str(response.data["detail"]), code="MethodNotAllowed" if is_method else None)
        )
    return response


def error_body(refusal: ApiError) -> dict[str, Any]:
    problems = [problem._asdict() for problem in refusal.problems]
    return {"code": refusal.code, "detail": str(refusal), "errors": problems}


class WithWarnings(serializers.Serializer[Any]):
    """Tells the schema of what `with_warnings` adds."""

    warnings = serializers.ListField(
        child=serializers.CharField(), required=False, help_text="Only in the answer to a manifest."
    )


def with_warnings(body: Any, warnings: Iterable[Problem]) -> dict[str, Any]:
    return {**body, "warnings": [str(warning) for warning in warnings]}
