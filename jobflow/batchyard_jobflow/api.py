from collections.abc import Callable
from typing import Any, ClassVar

import django_filters
from django.db import transaction
from django.db.models import QuerySet
from django.http.response import HttpResponseBase
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BaseSerializer, BooleanField, Serializer

from batchyard.accounts.models import User
from batchyard.api.authentication import caller
from batchyard.api.bodies import arguments_in, json_body, one_manifest, read_query
from batchyard.api.errors import NamedInErrors, with_warnings
from batchyard.api.idempotency import REPLAYED, idempotent, takes_key
from batchyard.api.job_commands import RESIZING_TYPES
from batchyard.api.job_serializers import JobSerializer
from batchyard.api.lists import WITH_MANIFESTS, ListsManifests, RunFilter
from batchyard.api.openapi import manifest_body
from batchyard.core.errors import Conflict
from batchyard.jobs.hooks import hooks_for
from batchyard.jobs.models import Job
from batchyard.manifests.kinds import Admitted, Applied, admit, warnings_of
from batchyard_jobflow import declared, serializers
from batchyard_jobflow.flows import actions
from batchyard_jobflow.flows.services import start_flow
from batchyard_jobflow.item_api import ItemPageSerializer, ItemQuerySerializer, list_items
from batchyard_jobflow.job_templates import services as templates
from batchyard_jobflow.models import Flow, JobTemplate, Schedule
from batchyard_jobflow.schedules import services as schedules


class OwnedFilter(django_filters.FilterSet):  # type: ignore[misc]
    name = django_filters.CharFilter()
    namespace = django_filters.CharFilter()
    queue = django_filters.CharFilter()
    owner = django_filters.CharFilter("owner__username")


class FlowFilter(OwnedFilter, RunFilter):
    parent = django_filters.CharFilter()
    sweep = django_filters.BooleanFilter("item_counts", "isnull", exclude=True)
    phase = django_filters.MultipleChoiceFilter(
        choices=[(each, each) for each in serializers.FLOW_PHASES], distinct=False
    )


@extend_schema_view(list=extend_schema(parameters=[WITH_MANIFESTS]))
class OwnedViewSet(ListsManifests, NamedInErrors, viewsets.ReadOnlyModelViewSet[Any]):
    kind: ClassVar[str]
    summary_class: ClassVar[type[BaseSerializer[Any]]]
    summary_with_manifest_class: ClassVar[type[BaseSerializer[Any]]]
    remove: Callable[[User, Any], None]
    lookup_field = "id"
    filterset_class = OwnedFilter

    def get_queryset(self) -> QuerySet[Any]:
        rows: Any = super().get_queryset()
        return rows.visible_to(caller(self.request)).select_related("owner")  # type: ignore[no-any-return]

    def get_serializer_class(self) -> type[BaseSerializer[Any]]:
        if self.action != "list":
            return super().get_serializer_class()
        return self.summary_with_manifest_class if self.lists_manifests else self.summary_class

    def destroy(self, request: Request, id: str) -> Response:
        """Deletes it. A flow's jobs go with it; what a schedule or a template has started stays."""
        self.remove(caller(request), self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)

    def _admit(self) -> Admitted:
        read_query(self.request)
        return admit(one_manifest(self.request), [self.kind], hooks_for(caller(self.request)))

    def _show(self, row: Any, code: int = status.HTTP_200_OK, *admitted: Admitted) -> Response:
        body = self.get_serializer(row).data
        return Response(with_warnings(body, warnings_of(admitted)) if admitted else body, code)


def _taking(kind: str) -> Any:
    described = extend_schema(request=manifest_body(kind))
    return extend_schema_view(create=described, update=described)


class EditableViewSet(OwnedViewSet):
    store: Callable[[User, list[Admitted]], list[Applied]]

    @idempotent
    @transaction.atomic
    def create(self, request: Request) -> Response:
        """Creates one from its manifest."""
        [applied] = self.store(caller(request), [admitted := self._admit()])
        if applied.action != "created":
            raise Conflict(f"{self.kind} {admitted.name} exists already", code="NameInUse")
        return self._show(self.get_queryset().get(id=applied.id), status.HTTP_201_CREATED, admitted)

    def update(self, request: Request, id: str) -> Response:
        """Replaces the manifest."""
        row, admitted = self.get_object(), self._admit()
        for key in ("name", "namespace"):
            if admitted.manifest["metadata"][key] != getattr(row, key):
                admitted.origin["metadata"][key].fail(f"must be {getattr(row, key)}: it cannot change")
        self.store(caller(request), [admitted._replace(replaces=row.id.hex)])
        return self._show(self.get_object(), status.HTTP_200_OK, admitted)


@_taking("JobTemplate")
class TemplateViewSet(EditableViewSet):
    kind = "JobTemplate"
    queryset = JobTemplate.objects.select_related("author")
    serializer_class = serializers.TemplateSerializer
    summary_class = summary_with_manifest_class = serializers.TemplateSummarySerializer
    store = staticmethod(templates.apply_templates)
    remove = staticmethod(declared.remove)

    @extend_schema(
        request=json_body(name="string", queue="string", parameters="object"), responses={201: JobSerializer}
    )
    @action(["post"], detail=True)
    @idempotent
    def submit(self, request: Request, id: str) -> Response:
        """Submits a job from the template."""
        job_id = templates.submit_template(caller(request), self.get_object(), arguments_in(request))
        return Response(JobSerializer(Job.objects.get(id=job_id)).data, status.HTTP_201_CREATED)


@_taking("CronJob")
class ScheduleViewSet(EditableViewSet):
    kind = "CronJob"
    queryset = Schedule.objects.all()
    serializer_class = serializers.ScheduleSerializer
    summary_class = serializers.ScheduleSummarySerializer
    summary_with_manifest_class = serializers.ScheduleSerializer
    store = staticmethod(schedules.apply_schedules)
    remove = staticmethod(declared.remove)

    @extend_schema(request=None)
    @action(["post"], detail=True)
    @idempotent
    def suspend(self, request: Request, id: str) -> Response:
        """Starts no more runs. Those under way go on."""
        return self._show(schedules.suspend_schedule(caller(request), self.get_object(), True))

    @extend_schema(request=None)
    @action(["post"], detail=True)
    @idempotent
    def resume(self, request: Request, id: str) -> Response:
        """Goes on, with the latest missed time if its deadline allows."""
        return self._show(schedules.suspend_schedule(caller(request), self.get_object(), False))

    @extend_schema(request=None, responses={201: serializers.TriggeredSerializer})
    @action(["post"], detail=True)
    @idempotent
    def trigger(self, request: Request, id: str) -> Response:
        """Starts a run now."""
        started = schedules.trigger_schedule(caller(request), self.get_object())
        return Response(serializers.TriggeredSerializer(started).data, status.HTTP_201_CREATED)


class FlowQuerySerializer(Serializer[None]):
    items = BooleanField(default=True, help_text="With false, each step's `items` is empty.")


class FlowViewSet(OwnedViewSet):
    kind = "JobFlow"
    queryset = Flow.objects.all()
    serializer_class = serializers.FlowSerializer
    summary_class = serializers.FlowSummarySerializer
    summary_with_manifest_class = serializers.FlowWithManifestSerializer
    filterset_class = FlowFilter
    remove = staticmethod(actions.delete_flow)

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        """Two routes read their own query."""
        return queryset if self.action in ("retrieve", "items") else super().filter_queryset(queryset)

    @extend_schema(parameters=[FlowQuerySerializer])
    def retrieve(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        """Shows a flow with its steps."""
        with_items = read_query(request, FlowQuerySerializer)["items"]
        context = {**self.get_serializer_context(), "with_items": with_items}
        return Response(serializers.FlowSerializer(self.get_object(), context=context).data)

    @extend_schema(
        parameters=[ItemQuerySerializer],
        responses={(200, "application/json"): ItemPageSerializer, (200, "text/csv"): str},
    )
    @action(["get"], detail=True)
    def items(self, request: Request, id: str) -> HttpResponseBase:
        """Lists the items of a sweep, or of one step, with their parameters, phases and outputs."""
        return list_items(request, self.get_object())

    @extend_schema(request=manifest_body("JobFlow"))
    @takes_key
    def create(self, request: Request) -> Response:
        """Starts a flow."""
        admitted = self._admit()
        flow, replayed = start_flow(caller(request), admitted, request.headers.get("Idempotency-Key"))
        response = self._show(flow, status.HTTP_201_CREATED, admitted)
        response["Location"] = f"{request.path}{flow.id}/"
        if replayed:
            response[REPLAYED] = "true"
        return response

    @extend_schema(request=None)
    @action(["post"], detail=True)
    @idempotent
    def suspend(self, request: Request, id: str) -> Response:
        """Starts no more jobs. Those under way go on."""
        return self._command()

    @extend_schema(request=None)
    @action(["post"], detail=True)
    @idempotent
    def resume(self, request: Request, id: str) -> Response:
        """Goes on after a suspension."""
        return self._command()

    @extend_schema(request=None)
    @action(["post"], detail=True)
    @idempotent
    def abort(self, request: Request, id: str) -> Response:
        """Stops its steps and runs the `always` ones. After any earlier abort, it stops those too."""
        return self._command()

    @extend_schema(request=json_body(**RESIZING_TYPES))
    @action(["post"], detail=True)
    @idempotent
    def retry(self, request: Request, id: str) -> Response:
        """Runs what did not complete, and what comes after it, or an unfinished flow's failed items.

        The arguments, such as `{"memory": "32Gi"}`, change those steps' further jobs as `edit` does.
        """
        return self._command()

    @extend_schema(
        request=json_body(name="string", parameters="object"), responses={201: serializers.FlowSerializer}
    )
    @action(["post"], detail=True)
    @idempotent
    def clone(self, request: Request, id: str) -> Response:
        """Starts it again as a new flow, with other parameters if they are given."""
        flow = actions.clone_flow(caller(request), self.get_object(), arguments_in(request))
        return self._show(flow, status.HTTP_201_CREATED)

    def _command(self) -> Response:
        user, arguments = caller(self.request), arguments_in(self.request)
        return self._show(actions.command_flow(user, self.get_object(), self.action, arguments))
