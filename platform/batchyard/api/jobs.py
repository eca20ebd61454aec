from functools import cached_property
from typing import Any

import django_filters
from django import forms
from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from drf_spectacular.utils import (
    PolymorphicProxySerializer,
    extend_schema,
    extend_schema_field,
    extend_schema_view,
)
from rest_framework import status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BaseSerializer

from batchyard.api.authentication import caller
from batchyard.api.bodies import (
    manifests_in,
    one_manifest,
    read_query,
)
from batchyard.api.errors import NamedInErrors, with_warnings
from batchyard.api.idempotency import REPLAYED, takes_key
from batchyard.api.job_artifacts import ArtifactRoutes
from batchyard.api.job_commands import CommandRoutes
from batchyard.api.job_serializers import (
    EventSerializer,
    FeasibilityCheckSerializer,
    JobSerializer,
    JobSummarySerializer,
    LogQuerySerializer,
    PodSerializer,
    SubmitQuerySerializer,
    SubmittedJobsSerializer,
    WhySerializer,
)
from batchyard.api.job_shell import ShellRoutes
from batchyard.api.lists import WITH_MANIFESTS, ListsManifests, PagesOldestFirst, RunFilter
from batchyard.api.openapi import manifest_body
from batchyard.api.streams import Stream, access_to_logs
from batchyard.api.use import UseWithHistorySerializer
from batchyard.apply import admit_request
from batchyard.core.errors import Invalid, NotFound
from batchyard.insights.feasibility import feasibility_of
from batchyard.insights.why import explain
from batchyard.jobs import management, submission
from batchyard.jobs.hooks import hooks_for
from batchyard.jobs.models import Job
from batchyard.jobs.redaction import Reader
from batchyard.jobs.state import Phase
from batchyard.logs.following import count_logs, follow_logs
from batchyard.logs.reading import LogChoice, read_logs
from batchyard.manifests.kinds import admit, warnings_of
from batchyard.reports.models import JobUse

_SUBMITTED = PolymorphicProxySerializer(
    "Submitted", [JobSerializer, SubmittedJobsSerializer], None, many=False
)
_WHOLE, _SUMMARY = JobSerializer(), JobSummarySerializer()  # making one costs more than using it


class IdsField(forms.Field):
    widget = forms.SelectMultiple

    def to_python(self, value: Any) -> list[Any]:
        return [forms.UUIDField().clean(each) for each in value or ()]


@extend_schema_field({"type": "array", "items": {"type": "string", "format": "uuid"}})
class IdsFilter(django_filters.Filter):  # type: ignore[misc]
    field_class = IdsField


class JobFilter(RunFilter):
    id = IdsFilter(lookup_expr="in", help_text="May be repeated.")
    name = django_filters.CharFilter()
    namespace = django_filters.CharFilter()
    queue = django_filters.CharFilter()
    parent = django_filters.CharFilter()
    owner = django_filters.CharFilter("owner__username")
    phase = django_filters.MultipleChoiceFilter(
        choices=[(each.value, each.value) for each in Phase], distinct=False
    )


@extend_schema_view(list=extend_schema(parameters=[WITH_MANIFESTS]))
class JobViewSet(
    ListsManifests,
    NamedInErrors,
    CommandRoutes,
    ArtifactRoutes,
    ShellRoutes,
    viewsets.ReadOnlyModelViewSet[Job],
):
    """Your own jobs, and those of the queues that you may view. Lists are newest first."""

    queryset = Job.objects.none()
    lookup_field = "id"
    filterset_class = JobFilter

    @cached_property
    def reader(self) -> Reader:
        return Reader(caller(self.request))

    def get_serializer_context(self) -> dict[str, Any]:
        return {"reader": self.reader} if self.request else {}

    def get_queryset(self) -> QuerySet[Job]:
        jobs = self.reader.permissions.work(Job.objects.filter(deleted_at=None)).select_related(
            "owner", "diagnosis"
        )
        return jobs.defer("spec", "annotations", "measured") if self._summarises else jobs

    @property
    def _summarises(self) -> bool:
        return self.action == "list" and not self.lists_manifests

    def get_serializer_class(self) -> type[BaseSerializer[Job]]:
        return JobSummarySerializer if self._summarises else JobSerializer

    @extend_schema(
        request=manifest_body("Job", many=True),
        parameters=[SubmitQuerySerializer],
        responses={201: _SUBMITTED},
    )
    @takes_key
    def create(self, request: Request) -> Response:
        """Submits a job, or a list of up to 1,000, answered as `results`. It also gives `warnings`."""
        single = read_query(request, SubmitQuerySerializer).get("single")
        user, origins = caller(request), manifests_in(request)
        batch = admit_request(user, origins, ["Job"])
        if single and len(batch) != 1:
            raise Invalid(f"one job was expected, and the manifests hold {len(batch)}")
        jobs, replayed = submission.submit_jobs(user, batch, request.headers.get("Idempotency-Key"))
        headers = {REPLAYED: "true"} if replayed else {}
        if single or (len(origins) == 1 and not origins[0].path):
            body, headers["Location"] = _WHOLE.to_representation(jobs[0]), f"{request.path}{jobs[0].id}/"
        else:
            body = {"results": [_SUMMARY.to_representation(each) for each in jobs]}
        return Response(with_warnings(body, warnings_of(batch)), status.HTTP_201_CREATED, headers=headers)

    def destroy(self, request: Request, id: str) -> Response:
        """Cancels the job if need be, and removes it with its pods, logs and events."""
        management.delete_job(caller(request), self.get_object().id)
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(request=manifest_body("Job"), responses=FeasibilityCheckSerializer)
    @action(["post"], detail=False)
    def check(self, request: Request) -> Response:
        """Whether the job would start now, wait, never fit or fail at once. It submits nothing."""
        read_query(request)
        job = admit(one_manifest(request), ["Job"], hooks_for(caller(request)))
        return Response(with_warnings(feasibility_of(caller(request), job)._asdict(), warnings_of([job])))

    @extend_schema(responses=WhySerializer)
    @action(detail=True)
    def why(self, request: Request, id: str) -> Response:
        """Why the job waits, its place in line, when it may start, and its latest evictions."""
        return Response(WhySerializer(explain(self.get_object(), self.reader)).data)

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
        query, job = read_query(request, LogQuerySerializer), self.get_object()
        follow, mark_attempts = query.pop("follow", False), query.pop("markAttempts", False)
        choice, content_type = LogChoice(**query), "text/plain; charset=utf-8"
        if not follow:
            return StreamingHttpResponse(read_logs(job, choice), content_type)
        chunks = follow_logs(job, choice, mark_attempts)
        return Stream(access_to_logs(request, job, count_logs(job, choice)), chunks, content_type)

    @extend_schema(responses=UseWithHistorySerializer)
    @action(["get"], detail=True)
    def use(self, request: Request, id: str) -> Response:
        """What the job's pods really use or have used, as Prometheus has told."""
        job = self.get_object()
        if (found := JobUse.objects.filter(job=job).first()) is None:
            raise NotFound(
                f"there are no readings of job {job.name}; they come from Prometheus while it runs"
            )
        return Response(UseWithHistorySerializer(found).data)

    def _page(self, rows: QuerySet[Any], serializer: type[BaseSerializer[Any]]) -> Response:
        page = serializer(self.paginate_queryset(rows), many=True, context=self.get_serializer_context())
        return self.get_paginated_response(page.data)
