"""What jobs really use."""

from datetime import UTC, datetime
from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from batchyard.api.authentication import caller
from batchyard.api.bodies import read_query
from batchyard.reports import use
from batchyard.reports.models import JobUse

_MOST_LISTED = 1000


def _figure(source: str | None = None) -> serializers.FloatField:
    return serializers.FloatField(allow_null=True, **{"source": source} if source else {})  # type: ignore[arg-type]


class FiguresSerializer(serializers.Serializer[use.Use]):
    """Of all the job's running pods, in GPUs, cores and bytes. Null means that there was no reading."""

    gpu = _figure()
    gpuMemory = _figure("gpu_memory")
    cpu = _figure()
    memory = _figure()
    gpuAsked = _figure("gpu_asked")
    cpuAsked = _figure("cpu_asked")
    memoryAsked = _figure("memory_asked")


class PointSerializer(serializers.Serializer[None]):
    at = serializers.DateTimeField()
    use = FiguresSerializer()


class UseSerializer(serializers.Serializer[JobUse]):
    id = serializers.UUIDField(source="job.id")
    name = serializers.CharField(source="job.name")
    queue = serializers.CharField(source="job.queue")
    owner = serializers.CharField(source="job.owner.username")
    readAt = serializers.DateTimeField(source="at")
    idleSince = serializers.DateTimeField(
        source="idle_since", allow_null=True, help_text="If all its GPUs are."
    )
    latest = serializers.SerializerMethodField()
    peaks = serializers.SerializerMethodField()

    @extend_schema_field(FiguresSerializer)
    def get_latest(self, row: JobUse) -> Any:
        return FiguresSerializer(use.Use(*row.latest)).data

    @extend_schema_field(FiguresSerializer)
    def get_peaks(self, row: JobUse) -> Any:
        return FiguresSerializer(use.Use(*row.peaks)).data


class UseWithHistorySerializer(UseSerializer):
    history = serializers.SerializerMethodField(help_text="Means over steps of equal length.")

    @extend_schema_field(PointSerializer(many=True))
    def get_history(self, row: JobUse) -> Any:
        points: Any = [{"at": datetime.fromtimestamp(at, UTC), "use": each} for at, each in use.points(row)]
        return PointSerializer(points, many=True).data


class TopQuerySerializer(serializers.Serializer[None]):
    queue = serializers.CharField(default="")
    idle = serializers.BooleanField(
        default=False, help_text="Only jobs whose GPUs have idled for ten minutes."
    )


class TopSerializer(serializers.Serializer[None]):
    results = UseSerializer(many=True)


class TopView(APIView):
    @extend_schema(parameters=[TopQuerySerializer], responses=TopSerializer)
    def get(self, request: Request) -> Response:
        """The running jobs that you may view and that have readings: the thousand that hold most GPUs."""
        query = read_query(request, TopQuerySerializer)
        found: Any = {
            "results": use.largest(use.current(caller(request), query["queue"], query["idle"]), _MOST_LISTED)
        }
        return Response(TopSerializer(found).data)
