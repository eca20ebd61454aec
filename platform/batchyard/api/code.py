"""The routes of code snapshots."""

from typing import Any

from django.conf import settings
from django.db.models import QuerySet
from django.http import FileResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from batchyard.api.authentication import caller
from batchyard.api.bodies import body_stream, read_query
from batchyard.core.errors import NotFound, Unavailable
from batchyard.jobs.files import code, storage
from batchyard.jobs.models import Snapshot, Upload
from batchyard.queues.permissions import Permissions
from batchyard_client.code import ARCHIVE_TYPE

_DIGEST = OpenApiParameter("digest", location=OpenApiParameter.PATH)


class SnapshotSerializer(serializers.Serializer[Snapshot]):
    digest = serializers.CharField()
    files = serializers.IntegerField()
    size = serializers.IntegerField(help_text="The bytes in its files.")
    archiveSize = serializers.IntegerField(source="archive_size")


class UploadSerializer(serializers.Serializer[Upload]):
    digest = serializers.CharField(source="snapshot_id")
    name = serializers.CharField(help_text="Of the folder.")
    files = serializers.IntegerField(source="snapshot.files")
    size = serializers.IntegerField(source="snapshot.size")
    archiveSize = serializers.IntegerField(source="snapshot.archive_size")
    sentAt = serializers.DateTimeField(source="sent_at")


class UploadQuerySerializer(serializers.Serializer[None]):
    name = serializers.CharField(default="code", max_length=100, help_text="The folder's, for lists.")


class CodeLimitsSerializer(serializers.Serializer[None]):
    size = serializers.IntegerField(help_text="The most bytes in one snapshot's files.")
    files = serializers.IntegerField(help_text="The most files and folders in one snapshot.")
    quota = serializers.IntegerField(help_text="The most bytes in all of one user's archives.")


class CodeViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Any]):
    """The folders that you have sent as code."""

    queryset = Upload.objects.none()
    serializer_class = UploadSerializer
    filterset_fields = ["name"]
    lookup_field = "digest"
    lookup_value_regex = "sha256[^/]*"

    def get_queryset(self) -> QuerySet[Upload]:
        return Upload.objects.filter(user=caller(self.request)).select_related("snapshot")

    @extend_schema(
        request={"application/octet-stream": OpenApiTypes.BINARY},
        parameters=[UploadQuerySerializer],
        responses={201: UploadSerializer},
    )
    def create(self, request: Request) -> Response:
        """Stores a tar archive that is compressed with gzip. Sending it again changes nothing."""
        name, length = read_query(request, UploadQuerySerializer)["name"], request.META.get("CONTENT_LENGTH")
        if str(length).isdecimal() and int(str(length)) > code.largest_archive():
            raise code.archive_too_large()
        upload = code.store_code(caller(request), body_stream(request), name)
        return Response(UploadSerializer(upload).data, status.HTTP_201_CREATED)

    @extend_schema(parameters=[_DIGEST], responses=SnapshotSerializer)
    def retrieve(self, request: Request, digest: str) -> Response:
        """A snapshot that you have sent, or that a job runs which you may manage."""
        return Response(SnapshotSerializer(self._snapshot(digest)).data)

    @extend_schema(parameters=[_DIGEST], responses={(200, "application/octet-stream"): OpenApiTypes.BINARY})
    @action(detail=True)
    def archive(self, request: Request, digest: str) -> FileResponse:
        """The snapshot as it was sent."""
        file = storage.read(self._snapshot(digest).key)
        name = f"code-{digest.partition(':')[2][:12]}.tar.gz"
        return FileResponse(file, as_attachment=True, filename=name, content_type=ARCHIVE_TYPE)

    @extend_schema(responses=CodeLimitsSerializer, filters=False)
    @action(detail=False, pagination_class=None)
    def limits(self, request: Request) -> Response:
        """What a client checks before it packs a folder."""
        read_query(request)
        limits = {"size": settings.CODE_CAP_BYTES, "files": code.MAX_FILES}
        return Response(limits | {"quota": settings.CODE_QUOTA_BYTES})

    def _snapshot(self, digest: str) -> Snapshot:
        """One that the storage has lost counts as absent, so that a client sends it again."""
        read_query(self.request)
        snapshot = code.usable_snapshot(Permissions(caller(self.request)), digest)
        try:
            if snapshot is None or not storage.exists(snapshot.key):
                raise NotFound("there is no such code that you may read")
        except OSError as error:
            raise Unavailable(f"the storage cannot be read: {error.strerror}") from None
        return snapshot
