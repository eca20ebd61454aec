"""Reading the audit record."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any, NamedTuple

import django_filters
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db.models import QuerySet

from batchyard.accounts.models import AuditEntry, User
from batchyard.core.errors import Forbidden
from batchyard.queues.permissions import Permissions, Role

KINDS = (
    *("Job", "JobFlow", "JobTemplate", "CronJob", "Queue", "PriorityClass"),
    *("Membership", "User", "Group", "Token", "Webhook"),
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

    class Meta:
        model = AuditEntry
        fields = ["who", "action", "kind", "name", "queue"]


def entries_for(user: User) -> QuerySet[AuditEntry]:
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
