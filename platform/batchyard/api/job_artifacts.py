"""The routes of a job's artifacts. Whoever may read its logs may read them."""

from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from batchyard.api.bodies import attachment, read_query
from batchyard.api.lists import PagesOldestFirst
from batchyard.core.errors import NotFound
from batchyard.jobs.files import artifacts
from batchyard.jobs.models import Job, Pod

_OF_A_POD = r"artifacts/(?P<pod>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
_POD = OpenApiParameter(
    "pod", OpenApiTypes.UUID, OpenApiParameter.PATH, description="An `id` from `artifacts/`."
)
_BYTES = {(200, "application/octet-stream"): OpenApiTypes.BINARY}


class PodArtifactsSerializer(serializers.Serializer[artifacts.Summary]):
    id = serializers.UUIDField()
    task = serializers.CharField()
    index = serializers.IntegerField()
    attempt = serializers.IntegerField()
    state = serializers.CharField(help_text="Running, Collecting or Collected.")
    files = serializers.IntegerField()
    size = serializers.IntegerField()
    problem = serializers.CharField(help_text="What could not be kept, and why.")
    hasLoss = serializers.BooleanField(source="has_loss", help_text="False if a path was only never written.")


class ArtifactEntrySerializer(serializers.Serializer[artifacts.Entry]):
    path = serializers.SerializerMethodField()
    kind = serializers.CharField(source="member.kind", help_text="file, folder or symlink.")
    size = serializers.IntegerField(source="member.size")
    target = serializers.SerializerMethodField(help_text="Of a symbolic link.")

    def get_path(self, entry: artifacts.Entry) -> str:
        return artifacts.as_text(entry.member.name)

    def get_target(self, entry: artifacts.Entry) -> str:
        return artifacts.as_text(entry.member.target)


class ArtifactEntriesSerializer(serializers.Serializer[object]):
    entries = ArtifactEntrySerializer(many=True)


class PathQuerySerializer(serializers.Serializer[None]):
    path = serializers.CharField(default="", trim_whitespace=False, help_text="Only this file or folder.")


class ArtifactRoutes(viewsets.GenericViewSet[Job]):
    """A base of `JobViewSet`, which supplies the jobs."""

    @extend_schema(responses=PodArtifactsSerializer(many=True), filters=False)
    @action(detail=True, pagination_class=PagesOldestFirst)
    def artifacts(self, request: Request, id: str) -> Response:
        """What has been kept of each pod that has started, in the order of placement."""
        pods = self.paginate_queryset(artifacts.pods_with_artifacts(self.get_object()))  # type: ignore[arg-type]
        summaries = [artifacts.summary_of(each) for each in pods or ()]  # type: ignore[arg-type]
        return self.get_paginated_response(PodArtifactsSerializer(summaries, many=True).data)  # type: ignore[arg-type]

    @extend_schema(parameters=[_POD, PathQuerySerializer], responses=ArtifactEntriesSerializer)
    @action(detail=True, filter_backends=[], url_path=_OF_A_POD)
    def artifact_entries(self, request: Request, id: str, pod: str) -> Response:
        """One pod's files, folders and links."""
        return Response(ArtifactEntriesSerializer({"entries": artifacts.entries_of(*self._chosen(pod))}).data)

    @extend_schema(parameters=[_POD, PathQuerySerializer], responses=_BYTES)
    @action(detail=True, filter_backends=[], url_path=f"{_OF_A_POD}/archive")
    def artifact_archive(self, request: Request, id: str, pod: str) -> StreamingHttpResponse:
        """One pod's artifacts as a tar archive."""
        row, path = self._chosen(pod)
        name = f"{row.job.name}-{row.task}-{row.index}.tar"
        return attachment(name, "application/x-tar", *artifacts.read_archive(row, path))

    @extend_schema(parameters=[_POD, PathQuerySerializer], responses=_BYTES)
    @action(detail=True, filter_backends=[], url_path=f"{_OF_A_POD}/file")
    def artifact_file(self, request: Request, id: str, pod: str) -> StreamingHttpResponse:
        """The file at `path`."""
        row, path = self._chosen(pod)
        name = "".join(filter(str.isprintable, path.rpartition("/")[2]))
        return attachment(name, "application/octet-stream", *artifacts.read_file(row, path))

    def _chosen(self, key: str) -> tuple[Pod, str]:
        if (pod := artifacts.pods_with_artifacts(job := self.get_object()).filter(id=key).first()) is None:
            raise NotFound(f"job {job.name} has no artifacts of a pod {key}")
        return pod, read_query(self.request, PathQuerySerializer)["path"]
