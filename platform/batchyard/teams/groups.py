"""Deleting a group, which takes its roles away."""

from django.contrib.auth.models import Group
from django.db import transaction

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import User
from batchyard.accounts.services import require_admin
from batchyard.teams import memberships


@transaction.atomic
def delete_group(user: User, group: Group) -> None:
    require_admin(user, "manage groups")
    for membership in group.memberships.all():  # one by one, so that each queue's admins can read of it
        memberships.revoke(user, membership)
    members = sorted(group.user_set.values_list("username", flat=True))
    audit(user.username, AuditedChange("delete", "Group", group.name, before={"members": members}))
    group.delete()
