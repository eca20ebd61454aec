"""Every error has one form: `detail` for people, and `errors` with the source, line and field of each."""

import logging
from collections.abc import Iterable
from typing import Any

from django.db import InterfaceError, OperationalError
from django.http import Http404
from rest_framework import exceptions
from rest_framework.generics import GenericAPIView
from rest_framework.response import Response
from rest_framework.views import exception_handler

from batchyard.api.rate_limit import TooFast, count_request
from batchyard.core.errors import ApiError, Invalid, NotFound, Problem, Unavailable
from batchyard.health.database import cause_of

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
        error = Unavailable(cause_of(error))
    elif isinstance(error, exceptions.ValidationError) and isinstance(error.detail, dict):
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
        response.data = error_body(ApiError(str(response.data["detail"])))
    return response


def error_body(refusal: ApiError) -> dict[str, Any]:
    return {"detail": str(refusal), "errors": [problem._asdict() for problem in refusal.problems]}


def with_warnings(body: Any, warnings: Iterable[Problem]) -> dict[str, Any]:
    return {**body, "warnings": [str(warning) for warning in warnings]}
