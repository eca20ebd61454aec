from typing import Any
from uuid import UUID

import django_filters
from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BaseSerializer

from batchyard.accounts.authentication import caller
from batchyard.api.bodies import MANIFEST_BODY, one_manifest, read_query
from batchyard.api.lists import PagesOldestFirst
from batchyard.api.refusals import NamedInErrors, with_warnings
from batchyard.jobs import services
from batchyard.jobs.logs import LogChoice, read_logs
from batchyard.jobs.models import Job
from batchyard.jobs.serializers import (
    EventSerializer,
    JobSerializer,
    JobSummarySerializer,
    LogQuerySerializer,
    PodSerializer,
    WhySerializer,
)
from batchyard.jobs.state import Phase
from batchyard.jobs.waiting import explain
from batchyard.manifests.apply import hooks_for
from batchyard.manifests.kinds import admit, warnings_of

_IDEMPOTENCY_KEY = OpenApiParameter(
    "Idempotency-Key",
    location=OpenApiParameter.HEADER,
    description="Sending the same manifest with the same key again returns the first job.",
)


class JobFilter(django_filters.FilterSet):  # type: ignore[misc]
    name = django_filters.CharFilter()
    namespace = django_filters.CharFilter()
    queue = django_filters.CharFilter()
    owner = django_filters.CharFilter("owner__username")
    phase = django_filters.MultipleChoiceFilter(
        choices=[(each.value, each.value) for each in Phase], distinct=False
    )


class JobViewSet(NamedInErrors, viewsets.ReadOnlyModelViewSet[Job]):
    """Admins see every job, and others their own. Lists are newest first."""

    queryset = Job.objects.none()
    lookup_field = "id"
    filterset_class = JobFilter

    def get_queryset(self) -> QuerySet[Job]:
        jobs = Job.objects.visible_to(caller(self.request)).select_related("owner", "verdict")
        return jobs.defer("spec", "labels", "annotations", "measured") if self.action == "list" else jobs

    def get_serializer_class(self) -> type[BaseSerializer[Job]]:
        return JobSummarySerializer if self.action == "list" else JobSerializer

    @extend_schema(request=MANIFEST_BODY, parameters=[_IDEMPOTENCY_KEY])
    def create(self, request: Request) -> Response:
        """Submits a job. The answer also has `warnings`."""
        read_query(request)
        admitted = admit(one_manifest(request), ["Job"], hooks_for(caller(request)))
        job_id, replayed = services.submit_job(
            caller(request), admitted, request.headers.get("Idempotency-Key")
        )
        headers = {"Location": f"{request.path}{job_id}/"} | (
            {"Idempotent-Replayed": "true"} if replayed else {}
        )
        body = with_warnings(self._describe(job_id), warnings_of([admitted]))
        return Response(body, status.HTTP_201_CREATED, headers=headers)

    def destroy(self, request: Request, id: str) -> Response:
        """Cancels the job if need be, and removes it with its pods, logs and events."""
        services.delete_job(caller(request), self.get_object().id)
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(request=None)
    @action(["post"], detail=True)
    def cancel(self, request: Request, id: str) -> Response:
        """Stops the job's pods. It is Terminating until they have gone, and then Terminated."""
        job_id = self.get_object().id
        services.cancel_job(caller(request), job_id)
        return Response(self._describe(job_id))

    @extend_schema(responses=WhySerializer)
    @action(detail=True)
    def why(self, request: Request, id: str) -> Response:
        """Why the job waits, its place in line, when it may start, and its latest evictions."""
        return Response(WhySerializer(explain(self.get_object())).data)

    @extend_schema(responses=EventSerializer(many=True), filters=False)
    @action(detail=True, pagination_class=PagesOldestFirst)
    def events(self, request: Request, id: str) -> Response:
        """The job's history, oldest first."""
        return self._page(self.get_object().events.all(), EventSerializer)

    @extend_schema(responses=PodSerializer(many=True), filters=False)
    @action(detail=True, pagination_class=PagesOldestFirst)
    def pods(self, request: Request, id: str) -> Response:
        """Every attempt at every replica, in the order of placement."""
        return self._page(self.get_object().pods.all(), PodSerializer)

    @extend_schema(parameters=[LogQuerySerializer], responses={(200, "text/plain"): str})
    @action(detail=True, filter_backends=[])
    def logs(self, request: Request, id: str) -> StreamingHttpResponse:
        """The output of the job's containers. Where there are several, each line names its own."""
        choice = LogChoice(**read_query(request, LogQuerySerializer))
        return StreamingHttpResponse(
            read_logs(self.get_object(), choice), content_type="text/plain; charset=utf-8"
        )

    def _describe(self, job_id: UUID) -> Any:
        return JobSerializer(Job.objects.select_related("owner", "verdict").get(id=job_id)).data

    def _page(self, rows: QuerySet[Any], serializer: type[BaseSerializer[Any]]) -> Response:
        return self.get_paginated_response(serializer(self.paginate_queryset(rows), many=True).data)
