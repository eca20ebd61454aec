from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.request import Request
from rest_framework.response import Response

from batchyard.accounts.models import UserSecret
from batchyard.api.accounts import Rows
from batchyard.api.authentication import caller
from batchyard.api.lists import PagesByName
from batchyard.jobs import user_secrets
from batchyard.manifests.field import Field


class SecretSerializer(serializers.Serializer[UserSecret]):
    name = serializers.CharField()
    variables = serializers.ListField(child=serializers.CharField(), help_text="Only their names.")
    createdAt = serializers.DateTimeField(source="created_at")
    updatedAt = serializers.DateTimeField(source="updated_at")


class SavedSecretSerializer(SecretSerializer):
    warnings = serializers.ListField(
        child=serializers.CharField(), help_text="Names the variables that the secret no longer has."
    )


class SecretValuesSerializer(serializers.Serializer[None]):
    variables = serializers.DictField(child=serializers.CharField(allow_blank=True))


class SecretViewSet(Rows):
    """Your own secrets. No route gives their values back."""

    queryset = UserSecret.objects.none()
    serializer_class = SecretSerializer
    filterset_fields = ["name"]
    pagination_class = PagesByName
    lookup_field = "name"
    lookup_value_regex = "[^/]+"

    def get_queryset(self) -> QuerySet[UserSecret]:
        return user_secrets.secrets_of(caller(self.request))

    @extend_schema(
        request={"application/json": SecretValuesSerializer},
        responses={200: SavedSecretSerializer, 201: SavedSecretSerializer},
    )
    def update(self, request: Request, name: str) -> Response:
        """Creates a secret, or replaces all its variables."""
        variables = self.arguments().only("variables")["variables"]
        saved = user_secrets.set_secret(caller(request), Field(name, ("name",)), variables)
        warnings = [f"secret {name} no longer has {', '.join(saved.dropped)}"] if saved.dropped else []
        body: dict[str, Any] = {**self.get_serializer(saved.secret).data, "warnings": warnings}
        return Response(body, status.HTTP_201_CREATED if saved.is_new else status.HTTP_200_OK)

    def destroy(self, request: Request, name: str) -> Response:
        """Deletes a secret. Jobs that name it start no more pods until it is set again."""
        user_secrets.delete_secret(caller(request), self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)
