"""Each command has a route for one job, and one for all that match a filter."""

from collections.abc import Callable
from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import status
from rest_framework.decorators import action
from rest_framework.fields import BooleanField
from rest_framework.request import Request
from rest_framework.response import Response

from batchyard.api.authentication import caller
from batchyard.api.bodies import arguments_in
from batchyard.api.job_serializers import BulkResultSerializer
from batchyard.core.errors import Invalid
from batchyard.jobs import management

_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_COMMANDS: dict[str, tuple[str, dict[str, Any]]] = {
    "cancel": ("Stops the job for good.", {}),
    "suspend": ("Stops the job so that it can be resumed.", {}),
    "resume": ("Queues a suspended job again. Pods that have succeeded do not run again.", {}),
    "restart": ("Stops every pod and queues the job again, using no retry.", {}),
    "priority": ("Gives the job another priority class.", {"priorityClassName": _TEXT}),
    "scale": ("Changes a task's replicas, down to its minimum.", {"replicas": _NUMBER, "task": _TEXT}),
    "clone": ("Submits the job again, and answers with the new one.", {"name": _TEXT, "queue": _TEXT}),
}


class CommandRoutes:
    """A base of the job view set."""


def _for_one(command: str) -> Callable[..., Response]:
    def view(self: Any, request: Request, id: str) -> Response:
        job_id = self.get_object().id
        shown = management.read_action(command, arguments_in(request))(caller(request), job_id)
        return Response(
            self.describe(shown), status.HTTP_200_OK if shown == job_id else status.HTTP_201_CREATED
        )

    return view


def _for_many(command: str) -> Callable[..., Response]:
    def view(self: Any, request: Request) -> Response:
        jobs, filters = self.filter_queryset(self.get_queryset()), self.filterset_class.base_filters
        if not any(request.query_params.get(key, "").strip() for key in filters):
            raise Invalid(f"choose the jobs with one of the filters {', '.join(filters)}")
        dry_run = BooleanField().to_internal_value(request.query_params.get("dryRun", "false") or "true")
        chosen = management.read_action(command, arguments_in(request))
        outcomes = management.act_on_all(caller(request), jobs, chosen, dry_run)
        return Response(BulkResultSerializer({"results": outcomes}).data)

    return view


def _add_route(name: str, view: Callable[..., Response], detail: bool, **schema: Any) -> None:
    view.__name__ = name
    routed = action(["post"], detail=detail, url_path=name.replace("_", "/"))(view)
    setattr(CommandRoutes, name, extend_schema(**schema)(routed))


for _command, (_summary, _arguments) in _COMMANDS.items():
    _body = {"application/json": {"type": "object", "properties": _arguments}} if _arguments else None
    _add_route(_command, _for_one(_command), detail=True, request=_body, description=_summary)
    _add_route(
        f"bulk_{_command}",
        _for_many(_command),
        detail=False,
        request=_body,
        description=f"`{_command}` for each of up to {management.MAX_BULK:,} jobs that match a filter.",
        parameters=[OpenApiParameter("dryRun", bool)],
        responses=BulkResultSerializer,
        filters=True,
    )
