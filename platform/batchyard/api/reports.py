from functools import cached_property
from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponse
from drf_spectacular.utils import extend_schema, extend_schema_field, extend_schema_view
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from batchyard.api.authentication import caller
from batchyard.api.bodies import read_query
from batchyard.api.errors import NamedInErrors
from batchyard.api.idempotency import idempotent
from batchyard.api.lists import PagesOldestFirst
from batchyard.queues.permissions import Permissions
from batchyard.reports import bad_nodes, nodes, usage
from batchyard.reports.measures import MEASURES
from batchyard.reports.models import NODE_STATES, Avoidance, Node
from batchyard.reports.periods import moment, read_period
from batchyard_scheduler.model.resources import format_resources


class Quantities(serializers.DictField):
    child = serializers.CharField()

    def to_representation(self, value: Any) -> dict[str, str]:
        return format_resources(value)


class AvoidanceSerializer(serializers.Serializer[Avoidance]):
    user = serializers.CharField(source="owner.username", help_text="Whose jobs are kept off the node.")
    since = serializers.DateTimeField()
    until = serializers.DateTimeField()
    reason = serializers.SerializerMethodField()

    def get_reason(self, avoidance: Avoidance) -> str:
        return bad_nodes.explain(avoidance)


class ClearedSerializer(serializers.Serializer[None]):
    cleared = serializers.IntegerField(help_text="For how many users the node's failures were forgotten.")


class NodeSerializer(serializers.Serializer[Node]):
    name = serializers.CharField(source="id")
    state = serializers.CharField(help_text="Ready, Cordoned or NotReady.")
    allocatable = Quantities()
    used = Quantities(help_text="Held by Batchyard's pods, or promised to them.")
    usedByOthers = Quantities(source="others", help_text="Held by other schedulers' pods.")
    labels = serializers.DictField(child=serializers.CharField())
    taints = serializers.ListField(child=serializers.DictField(child=serializers.CharField()))
    avoided = serializers.SerializerMethodField(
        help_text="Site admins see every user's, and others their own."
    )

    @cached_property
    def _avoidances(self) -> list[Avoidance]:
        """One serializer, and so one query, serves a whole list."""
        return list(bad_nodes.visible_to(caller(self.context["request"])))

    @extend_schema_field(AvoidanceSerializer(many=True))
    def get_avoided(self, node: Node) -> Any:
        found: Any = [each for each in self._avoidances if each.node == node.id]
        return AvoidanceSerializer(found, many=True).data


class TenantSerializer(serializers.Serializer[nodes.Tenant]):
    """A pod on a node. Every field but `request` is null if you may not view its job."""

    request = Quantities()
    jobId = serializers.UUIDField(source="job.id", allow_null=True)
    job = serializers.CharField(source="job.name", allow_null=True)
    queue = serializers.CharField(source="job.queue", allow_null=True)
    owner = serializers.CharField(source="job.owner.username", allow_null=True)
    task = serializers.CharField(source="pod.task", allow_null=True)
    index = serializers.IntegerField(source="pod.index", allow_null=True)
    phase = serializers.CharField(source="pod.phase", allow_null=True)
    startedAt = serializers.DateTimeField(source="pod.started_at", allow_null=True)


class GpuSerializer(serializers.Serializer[nodes.Gpu]):
    name = serializers.CharField()
    pods = TenantSerializer(source="tenants", many=True)
    usedByOthers = serializers.BooleanField(source="is_others")
    percent = serializers.FloatField(allow_null=True, help_text="How busy it is, if there is a reading.")
    memory = serializers.FloatField(allow_null=True, help_text="The bytes in use, if there is a reading.")


class NodeWithPodsSerializer(NodeSerializer):
    pods = serializers.SerializerMethodField()
    gpus = serializers.SerializerMethodField()

    @extend_schema_field(GpuSerializer(many=True))
    def get_gpus(self, node: Node) -> Any:
        found: Any = nodes.gpus_of(node, nodes.tenants(caller(self.context["request"]), node.id))
        return GpuSerializer(found, many=True).data

    @extend_schema_field(TenantSerializer(many=True))
    def get_pods(self, node: Node) -> Any:
        found: Any = nodes.tenants(caller(self.context["request"]), node.id)
        return TenantSerializer(found, many=True).data


class NodeQuerySerializer(serializers.Serializer[None]):
    name = serializers.CharField(required=False, help_text="A part of the name.")
    state = serializers.ChoiceField(NODE_STATES, required=False)
    label = serializers.CharField(required=False, help_text="`key` or `key=value`.")  # type: ignore[assignment]
    use = serializers.ChoiceField(nodes.USES, required=False, help_text="Of `resource`.")
    resource = serializers.ChoiceField(list(MEASURES), required=False, help_text="By default gpu.")
    cursor = serializers.CharField(required=False)
    limit = serializers.IntegerField(required=False)


@extend_schema_view(list=extend_schema(parameters=[NodeQuerySerializer]))
class NodeViewSet(NamedInErrors, viewsets.ReadOnlyModelViewSet[Node]):
    """The nodes as the scheduler last saw them, by name."""

    queryset = Node.objects.none()
    lookup_field = "id"
    lookup_value_regex = r"[^/\x00]+"
    pagination_class = PagesOldestFirst
    filter_backends = []

    def get_serializer_class(self) -> type[NodeSerializer]:
        return NodeWithPodsSerializer if self.detail else NodeSerializer

    def get_queryset(self) -> QuerySet[Node]:
        query = read_query(self.request, None if self.detail else NodeQuerySerializer)
        return nodes.matching(**{key: each for key, each in query.items() if key not in ("cursor", "limit")})

    @extend_schema(request=None, responses=ClearedSerializer)
    @action(["post"], detail=True)
    @idempotent
    def clear(self, request: Request, id: str) -> Response:
        """Stops avoiding the node, and forgets the failures on it. For site admins."""
        return Response({"cleared": bad_nodes.clear(caller(request), self.get_object().id)})


class WithPeriod(serializers.Serializer[None]):
    """`from` cannot be the name of an attribute."""

    def get_fields(self) -> dict[str, Any]:
        fields = super().get_fields()
        return {"from": fields.pop("since"), **fields}


class UsageQuerySerializer(WithPeriod):
    since = serializers.CharField(required=False, help_text="A date or a whole hour. By default 30 days ago.")
    to = serializers.CharField(required=False, help_text="A date, which is included, or a whole hour.")
    by = serializers.ChoiceField(usage.GROUPINGS, default=usage.GROUPINGS[0])
    queue = serializers.CharField(required=False, help_text="With those below it.")
    user = serializers.CharField(required=False)
    format = serializers.ChoiceField(["json", "csv"], default="json")


class HoursSerializer(serializers.Serializer[None]):
    gpuHours = serializers.FloatField()
    cpuHours = serializers.FloatField()
    memoryGiBHours = serializers.FloatField()
    measuredGpuHours = serializers.FloatField(required=False, help_text="The part with readings, if any has.")
    usedGpuHours = serializers.FloatField(required=False, help_text="How much of that part was really used.")


class UsageRowSerializer(HoursSerializer):
    queue = serializers.CharField(required=False)
    user = serializers.CharField(required=False)


class UsageSerializer(WithPeriod):
    since = serializers.DateTimeField()
    to = serializers.DateTimeField(help_text="Not part of the period.")
    countedUntil = serializers.DateTimeField(
        allow_null=True, help_text="Null while history is being counted."
    )
    total = HoursSerializer()
    lostGpuHours = serializers.FloatField(
        help_text="The part of the total that went to pods that were evicted."
    )
    idleGpuHours = serializers.FloatField(help_text="Free while jobs waited for GPUs, in the whole cluster.")
    results = UsageRowSerializer(many=True)


class UsageView(APIView):
    @extend_schema(
        parameters=[UsageQuerySerializer],
        responses={(200, "application/json"): UsageSerializer, (200, "text/csv"): str},
    )
    def get(self, request: Request) -> HttpResponse:
        """What pods requested, times how long they ran: your own, and in the queues that you may view."""
        query = read_query(request, UsageQuerySerializer)
        period, until = read_period(query.get("from", ""), query.get("to", "")), usage.counted_until()
        buckets = usage.buckets_for(
            Permissions(caller(request)), query.get("queue", ""), query.get("user", "")
        )
        found = usage.report(buckets, period, query["by"])
        if query["format"] == "csv":
            name = f"usage-{moment(period.start):%F}-{moment(period.end - 1):%F}.csv"
            headers = {"Content-Disposition": f'attachment; filename="{name}"'}
            return HttpResponse(usage.as_csv(found), "text/csv; charset=utf-8", headers=headers)
        times = {
            "from": moment(period.start),
            "to": moment(period.end),
            "countedUntil": until and moment(until),
        }
        report: Any = times | {"total": found.total, "results": found.rows}
        report |= {
            "lostGpuHours": usage.lost_hours(buckets, period),
            "idleGpuHours": usage.idle_hours(period),
        }
        return Response(UsageSerializer(report).data)
