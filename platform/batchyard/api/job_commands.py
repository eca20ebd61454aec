"""The routes of the commands on jobs: one for a single job, and one for all that match a filter."""

from typing import Any, ClassVar
from uuid import UUID

from django.db import transaction
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import status, viewsets
from rest_framework.decorators import action
from rest_framework.fields import BooleanField
from rest_framework.request import Request
from rest_framework.response import Response

from batchyard.accounts.models import User
from batchyard.api.authentication import caller
from batchyard.api.bodies import arguments_in, json_body
from batchyard.api.idempotency import Replays, idempotent, takes_key
from batchyard.api.job_serializers import BulkResultSerializer, JobSerializer
from batchyard.core.errors import Invalid
from batchyard.jobs import management
from batchyard.jobs.admission.edits import RESIZING
from batchyard.jobs.models import Job

_PRIORITY = json_body(priorityClassName="string")
_SCALE = json_body(replicas="integer", task="string")
RESIZING_TYPES = dict.fromkeys(RESIZING, "string") | {"gpus": "number", "gpuModels": "array"}
_EDIT = json_body(queue="string", **RESIZING_TYPES)
_CLONE = json_body(name="string", queue="string")


def _bulk_schema(command: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
    return {
        "request": body,
        "description": f"`{command}` for each of up to {management.MAX_BULK:,} jobs that match a filter.",
        "parameters": [OpenApiParameter("dryRun", bool)],
        "responses": BulkResultSerializer,
        "filters": True,
    }


class CommandRoutes(viewsets.GenericViewSet[Job]):
    """A base of `JobViewSet`, which supplies the jobs and the filters."""

    filterset_class: ClassVar[Any]

    @extend_schema(request=None)
    @action(["post"], detail=True)
    @idempotent
    def cancel(self, request: Request, id: str) -> Response:
        """Stops the job for good."""
        return self._run_on_one("cancel")

    @extend_schema(request=None)
    @action(["post"], detail=True)
    @idempotent
    def suspend(self, request: Request, id: str) -> Response:
        """Stops the job so that it can be resumed."""
        return self._run_on_one("suspend")

    @extend_schema(request=None)
    @action(["post"], detail=True)
    @idempotent
    def resume(self, request: Request, id: str) -> Response:
        """Queues a suspended job again. Pods that have succeeded do not run again."""
        return self._run_on_one("resume")

    @extend_schema(request=None)
    @action(["post"], detail=True)
    @idempotent
    def restart(self, request: Request, id: str) -> Response:
        """Stops every pod and queues the job again, using no retry."""
        return self._run_on_one("restart")

    @extend_schema(request=_PRIORITY)
    @action(["post"], detail=True)
    @idempotent
    def priority(self, request: Request, id: str) -> Response:
        """Gives the job another priority class."""
        return self._run_on_one("priority")

    @extend_schema(request=_SCALE)
    @action(["post"], detail=True)
    @idempotent
    def scale(self, request: Request, id: str) -> Response:
        """Changes a task's replicas, down to its minimum."""
        return self._run_on_one("scale")

    @extend_schema(request=_EDIT)
    @action(["post"], detail=True)
    @idempotent
    def edit(self, request: Request, id: str) -> Response:
        """Changes the queue, time limit, GPU models or size of a job that has no pod on a node."""
        return self._run_on_one("edit")

    @extend_schema(request=_CLONE, responses={201: JobSerializer})
    @action(["post"], detail=True)
    @idempotent
    def clone(self, request: Request, id: str) -> Response:
        """Submits the job again, and answers with the new one."""
        return self._run_on_one("clone")

    @extend_schema(**_bulk_schema("cancel"))
    @action(["post"], detail=False, url_path="bulk/cancel")
    @takes_key
    def bulk_cancel(self, request: Request) -> Response:
        return self._run_on_matching("cancel")

    @extend_schema(**_bulk_schema("suspend"))
    @action(["post"], detail=False, url_path="bulk/suspend")
    @takes_key
    def bulk_suspend(self, request: Request) -> Response:
        return self._run_on_matching("suspend")

    @extend_schema(**_bulk_schema("resume"))
    @action(["post"], detail=False, url_path="bulk/resume")
    @takes_key
    def bulk_resume(self, request: Request) -> Response:
        return self._run_on_matching("resume")

    @extend_schema(**_bulk_schema("restart"))
    @action(["post"], detail=False, url_path="bulk/restart")
    @takes_key
    def bulk_restart(self, request: Request) -> Response:
        return self._run_on_matching("restart")

    @extend_schema(**_bulk_schema("priority", _PRIORITY))
    @action(["post"], detail=False, url_path="bulk/priority")
    @takes_key
    def bulk_priority(self, request: Request) -> Response:
        return self._run_on_matching("priority")

    @extend_schema(**_bulk_schema("scale", _SCALE))
    @action(["post"], detail=False, url_path="bulk/scale")
    @takes_key
    def bulk_scale(self, request: Request) -> Response:
        return self._run_on_matching("scale")

    @extend_schema(**_bulk_schema("edit", _EDIT))
    @action(["post"], detail=False, url_path="bulk/edit")
    @takes_key
    def bulk_edit(self, request: Request) -> Response:
        return self._run_on_matching("edit")

    @extend_schema(**_bulk_schema("clone", _CLONE))
    @action(["post"], detail=False, url_path="bulk/clone")
    @takes_key
    def bulk_clone(self, request: Request) -> Response:
        return self._run_on_matching("clone")

    def _run_on_one(self, command: str) -> Response:
        job_id = self.get_object().id
        shown = management.read_action(command, arguments_in(self.request))(caller(self.request), job_id)
        return Response(
            self._describe(shown), status.HTTP_200_OK if shown == job_id else status.HTTP_201_CREATED
        )

    def _run_on_matching(self, command: str) -> Response:
        request = self.request
        jobs, filters = self.filter_queryset(self.get_queryset()), self.filterset_class.base_filters
        if not any(request.query_params.get(key, "").strip() for key in filters):
            raise Invalid(f"choose the jobs with one of the filters {', '.join(filters)}")
        dry_run = BooleanField().to_internal_value(request.query_params.get("dryRun", "false") or "true")
        chosen = management.read_action(command, arguments_in(request))
        if phases := request.query_params.getlist("phase"):
            chosen = management.only_in(phases, chosen)
        replays = Replays(request, dry_run)

        def act_once(user: User, job_id: UUID) -> UUID:
            return UUID(replays.once(lambda: str(chosen(user, job_id)), job_id.hex))

        def act_on_all() -> Any:
            # Each job has a transaction of its own. An attempt that follows a crash must take the same jobs,
            # although the first attempt has changed what the filters match.
            matching = jobs.order_by("id").values_list("id", flat=True)[: management.MAX_BULK + 1]
            ids = replays.once(lambda: [str(each) for each in matching], "jobs")
            outcomes = management.act_on_all(
                caller(request), Job.objects.filter(id__in=ids), act_once, dry_run
            )
            with transaction.atomic():
                return replays.store(BulkResultSerializer({"results": outcomes}).data)

        return Response(replays.earlier_or(act_on_all), headers=replays.headers)

    def _describe(self, job_id: UUID) -> Any:
        job = Job.objects.select_related("owner", "diagnosis").get(id=job_id)
        return JobSerializer(job, context=self.get_serializer_context()).data
