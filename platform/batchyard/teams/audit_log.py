"""Reading the audit record."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any, NamedTuple

import django_filters
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db.models import Q, QuerySet, TextField
from django.db.models.fields.json import KT
from django.db.models.functions import Cast

from batchyard.accounts.models import AuditEntry, User
from batchyard.core.errors import Forbidden
from batchyard.queues.permissions import Permissions, Role
from batchyard.queues.policy import current_policy

Entries = QuerySet[AuditEntry]

KINDS = (
    *("Job", "JobFlow", "JobTemplate", "CronJob", "Queue", "PriorityClass", "Reservation"),
    *("QueueRole", "Membership", "User", "Group", "Token", "Login", "Secret", "Code", "Webhook"),
)
_IN_RANGE = [
    MinValueValidator(datetime(1970, 1, 1, tzinfo=UTC)),
    MaxValueValidator(datetime(9000, 1, 1, tzinfo=UTC)),
]


class Difference(NamedTuple):
    """One changed field. None means that the field was, or is now, absent."""

    field: str
    before: Any
    after: Any


class AuditFilter(django_filters.FilterSet):  # type: ignore[misc]
    since = django_filters.IsoDateTimeFilter("at", "gte", validators=_IN_RANGE)
    before = django_filters.IsoDateTimeFilter("at", "lt", validators=_IN_RANGE)
    queue = django_filters.CharFilter(method="in_queue", label="A queue, with those below it.")
    user = django_filters.CharFilter(
        method="about_user", label="About a user, their tokens, roles and groups."
    )
    group = django_filters.CharFilter(method="about_group", label="About a group, its members and roles.")

    class Meta:
        model = AuditEntry
        fields = ["who", "action", "kind", "name"]

    def in_queue(self, entries: Entries, _: str, name: str) -> Entries:
        policy = current_policy()
        below = policy.history.rows_of(policy.within(name), "at")
        # A deletion is its parent's.
        return entries.filter(Q(queue=name) | Q(kind="Queue", name=name) | below)

    def about_user(self, entries: Entries, _: str, name: str) -> Entries:
        of_groups = Q(queue="", kind="Group")
        # SQLite cannot search a JSON list, and few groups are ever deleted.
        deletions = entries.filter(of_groups, action="delete").values_list("pk", "before")
        joined, left = (Cast(KT(f"{side}__member"), TextField()) for side in ("after", "before"))
        return entries.alias(joined=joined, left=left).filter(
            Q(kind__in=("User", "Token", "Login", "Secret"), name=name)
            | Q(kind="Membership", name=f"user {name}")
            | (of_groups & (Q(joined=name) | Q(left=name)))
            | Q(pk__in=[pk for pk, before in deletions if before and name in before["members"]])
        )

    def about_group(self, entries: Entries, _: str, name: str) -> Entries:
        return entries.filter(Q(kind="Group", name=name) | Q(kind="Membership", name=f"group {name}"))


def entries_for(user: User) -> Entries:
    permissions = Permissions(user)
    if not permissions.queues(Role.ADMIN):
        raise Forbidden("only site admins and queue admins may read the audit log")
    entries = AuditEntry.objects.all()
    if user.is_superuser:
        return entries
    return entries.filter(permissions.policy.history.rows_of(permissions.queues(Role.ADMIN), "at"))


def differences(before: Any, after: Any, path: str = "") -> Iterator[Difference]:
    if before == after:
        return
    sides = [each for each in (before, after) if each is not None]
    if all(isinstance(each, dict) for each in sides):
        old, new = before or {}, after or {}
        for key in old | new:
            yield from differences(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif all(isinstance(each, list) and all(isinstance(item, dict) for item in each) for each in sides):
        for index, (old, new) in enumerate(zip_longest(before or (), after or ())):
            yield from differences(old, new, f"{path}[{index}]")
    else:
        yield Difference(path, before, after)
