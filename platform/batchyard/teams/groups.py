"""Deleting a group, which takes its roles away."""

from django.contrib.auth.models import Group
from django.db import transaction

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import User
from batchyard.accounts.services import require_admin
from batchyard.core.errors import NotFound
from batchyard.core.seen import check_seen, state_digest
from batchyard.teams import memberships


def group_state(group: Group) -> str:
    """Who would lose which roles with the group."""
    members, roles = group.user_set.values_list("pk", flat=True), group.memberships.values_list("pk", "role")
    return state_digest(sorted(members), sorted(roles))


@transaction.atomic
def delete_group(user: User, group: Group, seen: str | None = None) -> None:
    """`seen` is the `group_state` when the user was asked."""
    require_admin(user, "manage groups")
    if not Group.objects.select_for_update().filter(pk=group.pk).first():
        raise NotFound(f"the group {group.name} has been deleted")
    check_seen(seen, group_state(group), f"the group {group.name}")
    for membership in group.memberships.all():  # one by one, so that each queue's admins can read of it
        memberships.revoke(user, membership)
    members = sorted(group.user_set.values_list("username", flat=True))
    audit(user.username, AuditedChange("delete", "Group", group.name, before={"members": members}))
    group.delete()
