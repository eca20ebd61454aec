"""What a queue's admin may do: divide its quota among the queues below it, and never add to it."""

from typing import Any

from batchyard.accounts.audit import AuditedChange
from batchyard.core.errors import Forbidden
from batchyard.queues.permissions import Permissions, Role
from batchyard_scheduler.model.quantity import describe_amount, format_amount
from batchyard_scheduler.model.queue import QueueTree

# These decide what a queue keeps from other teams, or what its pods may do.
SITE_ADMINS_FIELDS = {"access": {}, "reclaimable": True, "minRuntime": None, "reclaimMinRuntime": None}


def check_edits(permissions: Permissions, changes: list[AuditedChange], after: QueueTree) -> None:
    """Refuses the changes that the user may not make. `permissions` date from before the changes."""
    if not permissions.user.is_superuser:
        for change in changes:
            _check_edit(permissions, change, after)
        _check_no_gain(permissions, permissions.policy.tree, after)
        _check_no_gain(permissions, permissions.policy.tree.by_model, after.by_model)


def _check_edit(permissions: Permissions, change: AuditedChange, after: QueueTree) -> None:
    name = change.name
    old: dict[str, Any] = change.before["spec"] if change.before else {}
    new: dict[str, Any] = change.after["spec"] if change.after else {}
    if change.before == change.after and permissions.role(name) == Role.ADMIN:
        return
    # Its parent may be as new as itself, so the right comes from the nearest ancestor that was there.
    above = next((each.name for each in after.path(name)[1:] if each.name in permissions.policy.tree), "")
    if (old and not permissions.may_edit_queue(name)) or permissions.role(above) < Role.ADMIN:
        raise Forbidden(f"only an admin of the queue above {name}, or a site admin, may change it")
    for key, default in SITE_ADMINS_FIELDS.items():
        if new and old.get(key, default) != new.get(key, default):
            raise Forbidden(f"only a site admin may change a queue's {key}")


def _check_no_gain(permissions: Permissions, before: QueueTree, after: QueueTree) -> None:
    """A parent is promised what its children are, so promises below could raise the admin's own."""
    for name in permissions.queues(Role.ADMIN):
        if permissions.may_edit_queue(name):
            continue
        for word in ("guarantee", "deserved"):
            for resource, amount in getattr(after, word).get(name, {}).items():
                if amount > (had := getattr(before, word)[name].get(resource, 0)):
                    raise Forbidden(
                        f"that raises the {word} of queue {name} to {describe_amount(resource, amount)}, "
                        f"but it has {format_amount(resource, had)} to divide"
                    )
