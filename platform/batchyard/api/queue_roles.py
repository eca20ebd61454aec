from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_serializer
from rest_framework import serializers, status, viewsets
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from batchyard.api.authentication import caller
from batchyard.api.bodies import read_query
from batchyard.api.lists import Pages
from batchyard.api.model_field import ModelField
from batchyard.core.errors import NotFound
from batchyard.teams.queue_roles import delete_queue_role, queue_roles_for
from batchyard.teams.spec import QueueRoleManifest

_NAME = OpenApiParameter("name", str, OpenApiParameter.PATH)


class QueueRoleSerializer(serializers.Serializer[Any]):
    name = serializers.CharField(source="metadata.name")
    manifest = ModelField(QueueRoleManifest, source="*")


@extend_schema_serializer(many=False)
class QueueRolePageSerializer(serializers.Serializer[Any]):
    next = serializers.URLField(allow_null=True)
    results = QueueRoleSerializer(many=True)


class QueueRoleQuerySerializer(serializers.Serializer[None]):
    queue = serializers.CharField(required=False)
    cursor = serializers.CharField(required=False)
    limit = serializers.IntegerField(required=False)


class QueueRoleViewSet(viewsets.ViewSet):
    """The memberships of the queues that you may view, as manifests. `apply/` creates and changes them."""

    lookup_field = "name"
    lookup_value_regex = "[a-z0-9.:-]+"

    @extend_schema(
        operation_id="queueroles_list",
        parameters=[QueueRoleQuerySerializer],
        responses=QueueRolePageSerializer,
    )
    def list(self, request: Request) -> Response:
        query, size = read_query(request, QueueRoleQuerySerializer), Pages().get_page_size(request)
        found = [
            each
            for name, each in queue_roles_for(caller(request)).items()
            if name > query.get("cursor", "") and query.get("queue") in (None, each["spec"]["queue"])
        ]
        following = None
        if len(found) > size:
            last = found[size - 1]["metadata"]["name"]
            following = replace_query_param(request.build_absolute_uri(), "cursor", last)
        return Response(QueueRolePageSerializer({"next": following, "results": found[:size]}).data)

    @extend_schema(parameters=[_NAME], responses=QueueRoleSerializer)
    def retrieve(self, request: Request, name: str) -> Response:
        read_query(request)
        if not (manifest := queue_roles_for(caller(request)).get(name)):
            raise NotFound(f"there is no QueueRole {name[:253]}")
        return Response(QueueRoleSerializer(manifest).data)

    @extend_schema(parameters=[_NAME], responses={204: None})
    def destroy(self, request: Request, name: str) -> Response:
        """Takes the role away from all its holders. For the queue's admins."""
        read_query(request)
        delete_queue_role(caller(request), name)
        return Response(status=status.HTTP_204_NO_CONTENT)
