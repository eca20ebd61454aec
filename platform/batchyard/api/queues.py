from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import orjson
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers, status, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from batchyard.accounts.models import User
from batchyard.api.authentication import caller
from batchyard.api.bodies import one_manifest
from batchyard.api.errors import NamedInErrors, WithWarnings, with_warnings
from batchyard.api.idempotency import idempotent
from batchyard.api.lists import PagesByName
from batchyard.api.model_field import ModelField
from batchyard.api.openapi import manifest_body
from batchyard.core.encoding import dump_json
from batchyard.core.errors import Conflict
from batchyard.custom_resources.managed import objects_of
from batchyard.custom_resources.models import CustomObject
from batchyard.jobs.hooks import hooks_for
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import Admitted, Applied, admit, warnings_of
from batchyard.queues.models import Declared, PriorityClass, Queue, Reservation
from batchyard.queues.permissions import Permissions
from batchyard.queues.spec import (
    PriorityClassManifest,
    QueueManifest,
    QueueSpec,
    ReservationManifest,
    ReservationSpec,
)
from batchyard.teams import queues, reservations
from batchyard.teams.queue_status import statuses
from batchyard.teams.reservation_status import reservation_statuses


class DeclaredSerializer(WithWarnings):
    """What is not in the row is read for the whole page at once, to save a query for each row."""

    name = serializers.CharField()
    managedBy = serializers.SerializerMethodField(
        "get_managed_by", help_text="The object in Kubernetes through which it is changed; empty if none."
    )

    def get_managed_by(self, row: Declared) -> str:
        record = self._objects.get(row.name)
        return record.kubectl_arguments if record and not record.is_deleted else ""

    @cached_property
    def _rows(self) -> list[Any]:
        rows: Any = self.parent.instance if self.parent else [self.instance]
        return list(rows)

    @cached_property
    def _objects(self) -> dict[str, CustomObject]:
        return objects_of(self._rows[0].manifest["kind"], [each.name for each in self._rows])


class QueueSerializer(DeclaredSerializer):
    spec = ModelField(QueueSpec, source="manifest.spec")
    status = serializers.SerializerMethodField(
        help_text="Its state, and the scheduler's figures and warnings."
    )
    createdAt = serializers.DateTimeField(source="created_at")
    manifest = ModelField(QueueManifest)

    def get_status(self, queue: Queue) -> dict[str, Any]:
        return _as_json(self._statuses[queue.name])

    @cached_property
    def _statuses(self) -> dict[str, dict[str, Any]]:
        return statuses([each.name for each in self._rows])


class PriorityClassSerializer(DeclaredSerializer):
    value = serializers.IntegerField(source="manifest.value")
    globalDefault = serializers.BooleanField(source="manifest.globalDefault")
    preemptionPolicy = serializers.CharField(source="manifest.preemptionPolicy")
    description = serializers.CharField(source="manifest.description")
    createdAt = serializers.DateTimeField(source="created_at")
    manifest = ModelField(PriorityClassManifest)


class ReservationSerializer(DeclaredSerializer):
    spec = ModelField(ReservationSpec, source="manifest.spec")
    within = serializers.CharField(help_text="The queue out of whose `deserved` it comes; empty if none.")
    status = serializers.SerializerMethodField(
        help_text="Its phase, its nodes and whether it is at risk. For maintenance, also who is still there."
    )
    createdAt = serializers.DateTimeField(source="created_at")
    manifest = ModelField(ReservationManifest)

    def get_status(self, row: Reservation) -> dict[str, Any]:
        return _as_json(self._statuses[row.name])

    @cached_property
    def _statuses(self) -> dict[str, dict[str, Any]]:
        return reservation_statuses(self._rows, Permissions(caller(self.context["request"])))


def _as_json(status: dict[str, Any]) -> dict[str, Any]:
    """With times as serializers write them."""
    return dict(orjson.loads(dump_json(status, orjson.OPT_UTC_Z)))


def _taking(kind: str) -> Any:
    whole = extend_schema(request=manifest_body(kind))
    patch = {"type": "object", "description": "A merge patch of the manifest."}
    part = extend_schema(request={"application/json": patch, "application/yaml": patch})
    return extend_schema_view(create=whole, update=whole, partial_update=part)


class DeclaredViewSet(NamedInErrors, viewsets.ReadOnlyModelViewSet[Any]):
    kind: ClassVar[str]
    store: Callable[[User, list[Admitted]], list[Applied]]
    remove: Callable[[User, Any], None]
    lookup_field = "name"
    lookup_value_regex = "[a-z0-9.-]+"
    pagination_class = PagesByName
    filterset_fields = ["name"]

    @idempotent
    def create(self, request: Request) -> Response:
        """Creates one from its manifest. For admins."""
        with queues.editing_policy(caller(request)):
            admitted = admit(one_manifest(request), [self.kind], hooks_for(caller(self.request)))
            if self.get_queryset().model.objects.filter(name=admitted.name).exists():
                raise Conflict(f"{self.kind} {admitted.name} exists already", code="NameInUse")
            self.store(caller(request), [admitted])
        return self._describe(admitted, status.HTTP_201_CREATED)

    def update(self, request: Request, name: str) -> Response:
        """Replaces the manifest. For admins."""
        return self._replace(name, lambda stored: one_manifest(request))

    def partial_update(self, request: Request, name: str) -> Response:
        """Changes the given fields of the manifest, and removes those given as null. For admins."""
        patch = one_manifest(request)
        return self._replace(name, lambda stored: patch.holding(_merge_patch(stored, patch.value)))

    def destroy(self, request: Request, name: str) -> Response:
        """Deletes one. For admins."""
        self.remove(caller(request), self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)

    def _replace(self, name: str, rewrite: Callable[[Any], Field]) -> Response:
        with queues.editing_policy(caller(self.request)):
            admitted = admit(
                rewrite(self.get_object().manifest), [self.kind], hooks_for(caller(self.request))
            )
            if admitted.name != name:
                admitted.origin["metadata"]["name"].fail(f"must be {name}: a name cannot change")
            self.store(caller(self.request), [admitted])
        return self._describe(admitted, status.HTTP_200_OK)

    def _describe(self, admitted: Admitted, code: int) -> Response:
        stored = self.get_serializer(self.get_queryset().get(name=admitted.name)).data
        return Response(with_warnings(stored, warnings_of([admitted])), code)


@_taking("Queue")
class QueueViewSet(DeclaredViewSet):
    kind = "Queue"
    queryset = Queue.objects.all()
    serializer_class = QueueSerializer
    store = staticmethod(queues.apply_queues)
    remove = staticmethod(queues.delete_queue)

    def get_queryset(self) -> QuerySet[Queue]:
        return Permissions(caller(self.request)).in_queues(Queue.objects.all(), "name")


@_taking("PriorityClass")
class PriorityClassViewSet(DeclaredViewSet):
    kind = "PriorityClass"
    queryset = PriorityClass.objects.all()
    serializer_class = PriorityClassSerializer
    store = staticmethod(queues.apply_priority_classes)
    remove = staticmethod(queues.delete_priority_class)


@_taking("Reservation")
class ReservationViewSet(DeclaredViewSet):
    kind = "Reservation"
    queryset = Reservation.objects.all()
    serializer_class = ReservationSerializer
    store = staticmethod(reservations.apply_reservations)
    remove = staticmethod(reservations.delete_reservation)

    def get_queryset(self) -> QuerySet[Reservation]:
        return reservations.reservations_for(Permissions(caller(self.request)))


def _merge_patch(target: Any, patch: Any) -> Any:
    """RFC 7396."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merge_patch(merged.get(key), value)
    return merged
