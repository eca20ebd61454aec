"""The nodes that are avoided for some users. The leader decides that, in `controller.node_failures`."""

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import User
from batchyard.accounts.services import require_admin
from batchyard.reports.models import Avoidance


def in_force() -> QuerySet[Avoidance]:
    return Avoidance.objects.filter(until__gt=timezone.now())


def visible_to(user: User) -> QuerySet[Avoidance]:
    """Site admins see whose jobs fail where, and others only their own."""
    rows = in_force().select_related("owner").order_by("node", "owner__username")
    return rows if user.is_superuser else rows.filter(owner=user)


def explain(avoidance: Avoidance) -> str:
    return (
        f"{avoidance.failures} jobs of {avoidance.owner.username} in a row failed here soon after "
        "they started, while jobs like them ran well on other nodes"
    )


@transaction.atomic
def clear(user: User, node: str) -> int:
    """Lets every user's jobs onto the node again, and forgets its failures. Returns for how many users."""
    require_admin(user, "clear a node")
    rows = Avoidance.objects.filter(node=node)
    names = sorted(rows.values_list("owner__username", flat=True))
    rows.delete()
    audit(
        user.username,
        AuditedChange("clear", "Node", node, before={"avoidedFor": names}, after={"avoidedFor": []}),
    )
    return len(names)
