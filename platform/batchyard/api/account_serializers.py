"""What the routes for accounts give, and, for the schema, what they take."""

from typing import Any

from django.contrib.auth.models import Group
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from batchyard.accounts.models import AuditEntry, Scope, Token, User
from batchyard.accounts.tokens import DEFAULT_DAYS, MOST_DAYS, MOST_DAYS_WITH_SIGN_ON
from batchyard.api.model_field import ModelField
from batchyard.queues.models import ROLES, Membership
from batchyard.teams.audit_log import differences
from batchyard.teams.groups import manifest_of
from batchyard.teams.spec import GroupManifest

_SCOPES = [each.value for each in Scope]


class TokenSerializer(serializers.Serializer[Token]):
    id = serializers.IntegerField()
    name = serializers.CharField()
    user = serializers.CharField(source="user.username")
    scope = serializers.ChoiceField(_SCOPES)
    createdAt = serializers.DateTimeField(source="created_at")
    expiresAt = serializers.DateTimeField(source="expires_at", allow_null=True)
    lastUsedAt = serializers.DateTimeField(source="last_used_at", allow_null=True, help_text="To 10 minutes.")


class IssuedTokenSerializer(TokenSerializer):
    token = serializers.CharField(help_text="It is not shown again.")


class NewTokenSerializer(serializers.Serializer[None]):
    name = serializers.CharField(max_length=100)
    scope = serializers.ChoiceField(
        _SCOPES, default=Scope.ALL.value, help_text="`metrics` only reads the metrics. For site admins."
    )
    days = serializers.IntegerField(
        min_value=1,
        max_value=MOST_DAYS,
        required=False,
        help_text=f"By default {DEFAULT_DAYS}, or until the token that asks expires, if that is sooner. "
        f"With single sign-on, at most {MOST_DAYS_WITH_SIGN_ON}.",
    )
    neverExpires = serializers.BooleanField(default=False, help_text="Not with single sign-on.")


class RevokedSerializer(serializers.Serializer[None]):
    revoked = serializers.IntegerField()


class DeletedSecretsSerializer(serializers.Serializer[None]):
    deleted = serializers.IntegerField()


class UserSerializer(serializers.Serializer[User]):
    username = serializers.CharField()
    email = serializers.CharField()
    admin = serializers.BooleanField(source="is_superuser")
    active = serializers.BooleanField(source="is_active")
    signOn = serializers.BooleanField(source="uses_sign_on")
    groups = serializers.SerializerMethodField()
    createdAt = serializers.DateTimeField(source="date_joined")
    lastLoginAt = serializers.DateTimeField(source="last_login", allow_null=True)

    def get_groups(self, user: User) -> list[str]:
        return sorted(each.name for each in user.groups.all())


class UserChangeSerializer(serializers.Serializer[None]):
    email = serializers.EmailField(required=False, allow_blank=True)
    admin = serializers.BooleanField(required=False)
    active = serializers.BooleanField(required=False)
    password = serializers.CharField(required=False)


class NewUserSerializer(serializers.Serializer[None]):
    username = serializers.CharField(max_length=150)
    email = serializers.EmailField(required=False, allow_blank=True)
    admin = serializers.BooleanField(default=False)
    password = serializers.CharField(required=False, help_text="Without one, the user cannot log in.")


class GroupSerializer(serializers.Serializer[Group]):
    name = serializers.CharField(max_length=150)
    size = serializers.IntegerField(read_only=True, help_text="`users/?group=NAME` lists the members.")
    manifest = serializers.SerializerMethodField()

    @extend_schema_field(ModelField(GroupManifest))
    def get_manifest(self, group: Group) -> GroupManifest:
        return manifest_of(group)


class MemberSerializer(serializers.Serializer[None]):
    user = serializers.CharField()


class MembershipSerializer(serializers.Serializer[Membership]):
    id = serializers.IntegerField(read_only=True)
    queue = serializers.CharField(source="queue.name")
    role = serializers.ChoiceField(ROLES)
    user = serializers.CharField(source="user.username", allow_null=True, required=False)
    group = serializers.CharField(source="group.name", allow_null=True, required=False)


class GrantedSerializer(MembershipSerializer):
    warnings = serializers.ListField(
        child=serializers.CharField(), help_text="Says so if a higher role applies in this one's place."
    )


class MeSerializer(UserSerializer):
    memberships = MembershipSerializer(many=True, help_text="Your own and your groups'.")
    roles = serializers.DictField(child=serializers.CharField(), help_text="By queue, with inherited ones.")
    tokenExpiresAt = serializers.DateTimeField(allow_null=True)


class AuditEntrySerializer(serializers.Serializer[AuditEntry]):
    id = serializers.IntegerField()
    at = serializers.DateTimeField()
    who = serializers.CharField()
    action = serializers.CharField()
    kind = serializers.CharField()
    name = serializers.CharField()
    queue = serializers.CharField()
    before = serializers.JSONField(allow_null=True)
    after = serializers.JSONField(allow_null=True)
    changes = serializers.SerializerMethodField(
        help_text="Each `field` that differs, with `before` and `after`."
    )

    def get_changes(self, entry: AuditEntry) -> list[dict[str, Any]]:
        return [each._asdict() for each in differences(entry.before, entry.after)]
