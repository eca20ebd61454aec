import json
from typing import Any

import django_filters
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from batchyard.accounts.services import require_admin
from batchyard.api.authentication import caller
from batchyard.api.bodies import read_query
from batchyard.api.idempotency import idempotent
from batchyard.webhooks.deliveries import retry_failed
from batchyard.webhooks.models import Delivery, State


class DeliverySerializer(serializers.Serializer[Delivery]):
    id = serializers.UUIDField()
    webhook = serializers.CharField()
    event = serializers.CharField()
    state = serializers.CharField(help_text="Pending, Delivered or Failed.")
    attempts = serializers.IntegerField()
    error = serializers.CharField(help_text="Why the latest attempt failed.")
    createdAt = serializers.DateTimeField(source="created_at")
    attemptedAt = serializers.DateTimeField(source="attempted_at", allow_null=True)
    nextAttemptAt = serializers.DateTimeField(source="due_at", allow_null=True)
    body = serializers.SerializerMethodField()

    def get_body(self, delivery: Delivery) -> dict[str, Any]:
        return dict(json.loads(delivery.body))


class RetryQuerySerializer(serializers.Serializer[None]):
    webhook = serializers.CharField(required=False, max_length=63, help_text="Only this one's.")


class RetriedSerializer(serializers.Serializer[None]):
    retried = serializers.IntegerField()


class DeliveryFilter(django_filters.FilterSet):  # type: ignore[misc]
    webhook = django_filters.CharFilter()
    event = django_filters.CharFilter()
    state = django_filters.ChoiceFilter(choices=[(each.value, each.value) for each in State])


class DeliveryViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Delivery]):
    """What webhooks have been sent, or are yet to be, newest first. For site admins."""

    queryset = Delivery.objects.none()
    serializer_class = DeliverySerializer
    filterset_class = DeliveryFilter

    def get_queryset(self) -> QuerySet[Delivery]:
        require_admin(caller(self.request), "see webhooks' deliveries")
        return Delivery.objects.all()

    @extend_schema(request=None, parameters=[RetryQuerySerializer], responses=RetriedSerializer)
    @action(["post"], detail=False)
    @idempotent
    def retry(self, request: Request) -> Response:
        """Gives the Failed deliveries all their attempts again. For site admins."""
        require_admin(caller(request), "retry webhooks' deliveries")
        webhook = read_query(request, RetryQuerySerializer).get("webhook")
        return Response({"retried": retry_failed(caller(request), webhook)})
