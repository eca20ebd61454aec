"""Giving users and groups roles in queues."""

from django.contrib.auth.models import Group
from django.db import transaction
from django.db.models import Q, QuerySet

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import User
from batchyard.manifests.field import Field
from batchyard.queues.models import ROLES, Membership, Queue
from batchyard.queues.permissions import Permissions, Role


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
    where = {"queue": queue, kind: found}
    row = Membership.objects.filter(**where).first() or Membership(**where)
    before, row.role = {"role": row.role} if row.pk else None, role
    row.save()
    audit(user.username, AuditedChange("grant", "Membership", row.holder, name, before, {"role": role}))
    return row


@transaction.atomic
def revoke(user: User, membership: Membership) -> None:
    queue = membership.queue.name
    Permissions(user).require_admin_of(queue, "take roles in it away")
    audit(
        user.username,
        AuditedChange("revoke", "Membership", membership.holder, queue, {"role": membership.role}),
    )
    membership.delete()


def held_by(user: User) -> QuerySet[Membership]:
    """The memberships of the user and of the user's groups."""
    rows = Membership.objects.filter(Q(user=user) | Q(group__in=user.groups.all()))
    return rows.select_related("queue", "user", "group").order_by("queue__name", "id")
