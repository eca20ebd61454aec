"""Giving users and groups roles in queues."""

from collections.abc import Sequence
from typing import NamedTuple

from django.contrib.auth.models import Group
from django.db import transaction
from django.db.models import Q, QuerySet

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import User
from batchyard.core.errors import NotFound
from batchyard.core.seen import check_seen
from batchyard.manifests.field import Field
from batchyard.queues.models import ROLES, Membership, Queue, QueueRole
from batchyard.queues.permissions import Permissions, Role


class OtherRole(NamedTuple):
    role: Role = Role.NONE
    source: str = ""

    def __str__(self) -> str:
        return f"{self.role.name.lower()} {self.source}"


def memberships_for(user: User) -> QuerySet[Membership]:
    rows = Membership.objects.select_related("queue", "user", "group")
    return Permissions(user).in_queues(rows, "queue__name", Role.VIEWER)


@transaction.atomic
def grant(user: User, arguments: Field) -> Membership:
    """Takes `queue`, `role`, and `user` or `group`. It replaces the role that they had there."""
    name = arguments.only("queue", "role", "user", "group")["queue"].required().text()
    Permissions(user).require_admin_of(name, "give roles in it")
    role = arguments["role"].required().choice(ROLES)
    if bool(arguments["user"].text()) == bool(arguments["group"].text()):
        arguments["user"].fail("give either a user or a group")
    kind, found = (
        ("user", User.objects.filter(username=arguments["user"].text()).first())
        if arguments["user"].text()
        else ("group", Group.objects.filter(name=arguments["group"].text()).first())
    )
    if found is None:
        arguments[kind].fail(f"there is no {kind} {arguments[kind].text()[:150]}")
    queue = Queue.objects.select_for_update().filter(name=name).first()
    if queue is None:
        arguments["queue"].fail(f"there is no queue {name[:100]}")
    same = Membership.objects.filter(queue=queue, role=role, **{kind: found}).first()
    return same or give_role(user.username, queue, found, role)


def give_role(
    who: str, queue: Queue, holder: User | Group, role: str, part_of: QueueRole | None = None
) -> Membership:
    """The caller has checked the right to, and holds the lock on the queue's row."""
    where = {"queue": queue, "user" if isinstance(holder, User) else "group": holder}
    row = Membership.objects.filter(**where).first() or Membership(**where)
    before, row.role, row.queue_role = {"role": row.role} if row.pk else None, role, part_of
    row.save()
    audit(who, AuditedChange("grant", "Membership", row.holder, queue.name, before, {"role": role}))
    return row


@transaction.atomic
def revoke(user: User, membership: Membership, seen: str | None = None) -> None:
    """`seen` is the role that the user was asked about."""
    queue = membership.queue.name
    Permissions(user).require_admin_of(queue, "take roles in it away")
    Queue.objects.select_for_update().filter(pk=membership.queue_id).first()  # the lock that `grant` takes
    role = Membership.objects.filter(pk=membership.pk).values_list("role", flat=True).first()
    if role is None:
        raise NotFound(f"the {membership.holder} has no role in {queue} any more")
    check_seen(seen, role, f"the role of {membership.holder} in {queue}")
    membership.role = role
    take_role(user.username, membership)


def take_role(who: str, membership: Membership) -> None:
    """The caller has checked the right to, and holds the lock on the queue's row."""
    before = {"role": membership.role}
    audit(who, AuditedChange("revoke", "Membership", membership.holder, membership.queue.name, before))
    membership.delete()


def other_roles(reader: User, rows: Sequence[Membership]) -> list[OtherRole]:
    """For each row, the highest role that its holder has in its queue without it.

    It is for the queue's admins, so for other readers there is none.
    """
    permissions, users = Permissions(reader), {each.user_id for each in rows}
    joined = set(User.groups.through.objects.filter(user__in=users).values_list("user", "group"))
    groups = {each.group_id for each in rows} | {group for _, group in joined}
    held: dict[str, list[Membership]] = {}
    for each in Membership.objects.filter(Q(user__in=users) | Q(group__in=groups)).select_related(
        "queue", "group"
    ):
        held.setdefault(each.queue.name, []).append(each)

    def highest(row: Membership) -> OtherRole:
        if permissions.role(row.queue.name) < Role.ADMIN:
            return OtherRole()
        if row.user and row.user.is_superuser:
            return OtherRole(Role.ADMIN, "as a site admin")
        others = (
            OtherRole(Role[each.role.upper()], _source(permissions, each, row))
            for queue in permissions.policy.tree.path(row.queue.name)
            for each in held.get(queue.name, ())
            if each.pk != row.pk
            and (
                (each.user_id, each.group_id) == (row.user_id, row.group_id)
                or (row.user_id, each.group_id) in joined
            )
        )
        return max(others, default=OtherRole())

    return [highest(each) for each in rows]


def higher_roles(reader: User, rows: Sequence[Membership]) -> list[str]:
    """For each row, the higher role that applies in its place, in words. Most have none."""
    return [
        str(other) if other.role > Role[row.role.upper()] else ""
        for row, other in zip(rows, other_roles(reader, rows), strict=True)
    ]


def warning_about(reader: User, given: Membership) -> str:
    return warnings_about(reader, [given])[0]


def warnings_about(reader: User, given: Sequence[Membership]) -> list[str]:
    """One for each row. Most are empty."""
    return [
        higher
        and f"the role {row.role} is stored, but has no effect for now: the highest role applies, "
        f"and in {row.queue.name} the {row.holder} is {higher}"
        for row, higher in zip(given, higher_roles(reader, given), strict=True)
    ]


def _source(permissions: Permissions, other: Membership, row: Membership) -> str:
    if permissions.role(other.queue.name) < Role.VIEWER:
        return "through a role in a queue above"
    whose = f"the group {other.group}" if other.group and row.user else "a role"
    return f"through {whose}" + (f" in {other.queue.name}" if other.queue_id != row.queue_id else "")


def held_by(user: User) -> QuerySet[Membership]:
    """The memberships of the user and of the user's groups."""
    rows = Membership.objects.filter(Q(user=user) | Q(group__in=user.groups.all()))
    return rows.select_related("queue", "user", "group").order_by("queue__name", "id")
