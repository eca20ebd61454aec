from typing import Any

import django_filters
from django.contrib.auth.models import Group
from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, status, viewsets
from rest_framework.decorators import action
from rest_framework.fields import DateTimeField
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from batchyard.accounts import groups, tokens, users
from batchyard.accounts.models import AuditEntry, Token, User
from batchyard.api import account_serializers
from batchyard.api.authentication import caller, callers_expiry
from batchyard.api.bodies import arguments_in, read_query
from batchyard.api.errors import NamedInErrors
from batchyard.api.idempotency import idempotent
from batchyard.api.lists import Pages, PagesByName
from batchyard.core.errors import Forbidden, NotFound
from batchyard.jobs.user_secrets import delete_secrets_of
from batchyard.manifests.field import Field
from batchyard.queues.models import Membership
from batchyard.queues.permissions import Permissions, Role
from batchyard.teams import audit_log, memberships
from batchyard.teams.groups import delete_group, with_manifests

_JSON = "application/json"
_USERNAME = r"[\w.@+-]+"


class PagesByUsername(Pages):
    ordering = "username"


class TokenFilter(django_filters.FilterSet):  # type: ignore[misc]
    name = django_filters.CharFilter()
    user = django_filters.CharFilter("user__username")


class UserFilter(django_filters.FilterSet):  # type: ignore[misc]
    username = django_filters.CharFilter()
    group = django_filters.CharFilter("groups__name")


class MembershipFilter(django_filters.FilterSet):  # type: ignore[misc]
    queue = django_filters.CharFilter("queue__name")
    user = django_filters.CharFilter("user__username")
    group = django_filters.CharFilter("group__name")
    role = django_filters.CharFilter()


class Rows(NamedInErrors, mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet[Any]):
    lookup_field = "id"
    lookup_value_regex = "[0-9]{1,18}"

    def arguments(self) -> Field:
        read_query(self.request)
        return arguments_in(self.request)

    def answer(self, row: Any, code: int = status.HTTP_200_OK) -> Response:
        return Response(self.get_serializer(row).data, code)


class TokenViewSet(Rows):
    """Your own API tokens. Site admins see and revoke everybody's."""

    queryset = Token.objects.none()
    serializer_class = account_serializers.TokenSerializer
    filterset_class = TokenFilter

    def get_queryset(self) -> QuerySet[Token]:
        return tokens.tokens_for(caller(self.request))

    @extend_schema(
        request={_JSON: account_serializers.NewTokenSerializer},
        responses={201: account_serializers.IssuedTokenSerializer},
    )
    @idempotent
    def create(self, request: Request) -> Response:
        """Makes a token for yourself. It cannot outlive the token that asks."""
        issued = tokens.create_token(caller(request), self.arguments(), callers_expiry(request))
        return Response(
            {**self.get_serializer(issued.token).data, "token": issued.secret}, status.HTTP_201_CREATED
        )

    def destroy(self, request: Request, id: str) -> Response:
        """Revokes a token."""
        tokens.revoke_token(caller(request), self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)


class UserViewSet(Rows):
    """For site admins."""

    queryset = User.objects.none()
    serializer_class = account_serializers.UserSerializer
    filterset_class = UserFilter
    pagination_class = PagesByUsername
    lookup_field = "username"
    lookup_value_regex = _USERNAME

    def get_queryset(self) -> QuerySet[User]:
        return users.users_for(caller(self.request))

    @extend_schema(request={_JSON: account_serializers.NewUserSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """Creates a user. For site admins."""
        return self.answer(users.create_user(caller(request), self._checked()), status.HTTP_201_CREATED)

    @extend_schema(request={_JSON: account_serializers.UserChangeSerializer})
    def partial_update(self, request: Request, username: str) -> Response:
        """Disables a user, makes them a site admin or sets their password. For site admins."""
        return self.answer(users.change_user(caller(request), self.get_object(), self._checked()))

    @extend_schema(request=None, responses=account_serializers.RevokedSerializer)
    @action(["POST"], detail=True, url_path="revoke-tokens")
    @idempotent
    def revoke_tokens(self, request: Request, username: str) -> Response:
        """Revokes all of a user's tokens. For site admins."""
        return Response({"revoked": tokens.revoke_tokens_of(caller(request), self.get_object())})

    @extend_schema(request=None, responses=account_serializers.DeletedSecretsSerializer)
    @action(["POST"], detail=True, url_path="delete-secrets")
    def delete_secrets(self, request: Request, username: str) -> Response:
        """Deletes all of a user's secrets, as when they have left. For site admins."""
        return Response({"deleted": delete_secrets_of(caller(request), self.get_object())})

    def _checked(self) -> Field:
        arguments = self.arguments()
        if arguments["password"] and callers_expiry(self.request):
            raise Forbidden("a token that expires cannot set a password, which would outlive it")
        return arguments


class GroupViewSet(Rows):
    """For site admins."""

    queryset = Group.objects.none()
    serializer_class = account_serializers.GroupSerializer
    filterset_fields = ["name"]
    pagination_class = PagesByName
    lookup_field = "name"
    lookup_value_regex = r"[\w .:@+-]+"

    def get_queryset(self) -> QuerySet[Group]:
        return with_manifests(groups.groups_for(caller(self.request)))

    @extend_schema(request={_JSON: account_serializers.GroupSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """Creates a group. For site admins."""
        group = groups.create_group(caller(request), self.arguments())
        return self.answer(self.get_queryset().get(pk=group.pk), status.HTTP_201_CREATED)

    def destroy(self, request: Request, name: str) -> Response:
        """Deletes a group, and with it its roles. For site admins."""
        delete_group(caller(request), self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(request={_JSON: account_serializers.MemberSerializer})
    @action(["POST"], detail=True)
    @idempotent
    def members(self, request: Request, name: str) -> Response:
        """Adds a member. For site admins."""
        groups.add_member(caller(request), self.get_object(), self.arguments())
        return self.answer(self.get_object())

    @extend_schema(parameters=[OpenApiParameter("username", str, OpenApiParameter.PATH)])
    @action(["DELETE"], detail=True, url_path=f"members/(?P<username>{_USERNAME})")
    def member(self, request: Request, name: str, username: str) -> Response:
        """Removes a member. For site admins."""
        group = self.get_object()
        if (member := group.user_set.filter(username=username).first()) is None:
            raise NotFound(f"group {name} has no member {username[:150]}")
        groups.remove_member(caller(request), group, member)
        return Response(status=status.HTTP_204_NO_CONTENT)


class MembershipViewSet(Rows):
    """The roles of users and groups, in the queues in which you have one."""

    queryset = Membership.objects.none()
    serializer_class = account_serializers.MembershipSerializer
    filterset_class = MembershipFilter

    def get_queryset(self) -> QuerySet[Membership]:
        return memberships.memberships_for(caller(self.request))

    @extend_schema(
        request={_JSON: account_serializers.MembershipSerializer},
        responses={201: account_serializers.GrantedSerializer},
    )
    @idempotent
    def create(self, request: Request) -> Response:
        """Gives a user or a group a role, in place of the one it had there. For the queue's admins."""
        given = memberships.grant(caller(request), self.arguments())
        warnings = [text] if (text := memberships.warning_about(caller(request), given)) else []
        return Response({**self.get_serializer(given).data, "warnings": warnings}, status.HTTP_201_CREATED)

    def destroy(self, request: Request, id: str) -> Response:
        """Takes a role away. For the queue's admins."""
        memberships.revoke(caller(request), self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)


class AuditViewSet(Rows):
    """Every change, newest first. Site admins see all, and queue admins those of their queues."""

    queryset = AuditEntry.objects.none()
    serializer_class = account_serializers.AuditEntrySerializer
    filterset_class = audit_log.AuditFilter

    def get_queryset(self) -> QuerySet[AuditEntry]:
        return audit_log.entries_for(caller(self.request))


class MeView(APIView):
    @extend_schema(responses=account_serializers.MeSerializer)
    def get(self, request: Request) -> Response:
        """Who you are, and your roles."""
        read_query(request)
        user = User.objects.select_related("identity").get(pk=caller(request).pk)
        permissions = Permissions(user)
        expiry = callers_expiry(request)
        held: Any = memberships.held_by(user)
        return Response(
            {
                **account_serializers.UserSerializer(user).data,
                "memberships": account_serializers.MembershipSerializer(held, many=True).data,
                "roles": {
                    name: permissions.role(name).name.lower() for name in permissions.queues(Role.VIEWER)
                },
                "tokenExpiresAt": expiry and DateTimeField().to_representation(expiry),
            }
        )
