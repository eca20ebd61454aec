"""What a queue's admin may do: divide its quota among the queues below, and neither add to it nor lose it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from batchyard.accounts.audit import AuditedChange
from batchyard.core.errors import Forbidden, Problem
from batchyard.queues.permissions import Permissions, Role
from batchyard.queues.tree_warnings import Specs
from batchyard_scheduler.model.quantity import describe_amount, format_amount
from batchyard_scheduler.model.queue import QueueTree

# These decide what a queue keeps from other teams, or what its pods may do.
SITE_ADMINS_FIELDS = {"access": {}, "reclaimable": True, "minRuntime": None, "reclaimMinRuntime": None}


class KeptQuota(NamedTuple):
    queue: str
    quota: str  # guarantee or deserved
    resource: str
    amount: int

    def __str__(self) -> str:
        return (
            f"queue {self.queue} keeps its {self.quota} of {describe_amount(self.resource, self.amount)}, "
            "which is written into its manifest, so that you can give the rest to a queue below it later"
        )


def check_edits(permissions: Permissions, changes: list[AuditedChange], after: QueueTree) -> None:
    """Refuses the changes that the user may not make. `permissions` date from before the changes."""
    if not permissions.user.is_superuser:
        for change in changes:
            _check_edit(permissions, change, after)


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


def check_no_gain(permissions: Permissions, after: QueueTree, specs: Specs) -> None:
    """A parent is promised what its children are, so promises below could raise the admin's own."""
    problems: dict[tuple[str, str], Problem] = {}
    for old, new, name, quota in _own_quotas(permissions, after):
        for resource, amount in getattr(new, quota)[name].items():
            if amount > (had := getattr(old, quota)[name].get(resource, 0)):
                raised = [
                    each
                    for each in specs
                    if getattr(new, quota).get(each, {}).get(resource, 0)
                    > getattr(old, quota).get(each, {}).get(resource, 0)
                    and new.is_within(each, name)
                ]
                problem = specs[(raised or list(specs))[-1]][quota][resource].problem(
                    f"that raises the {quota} of queue {name} to {describe_amount(resource, amount)}, "
                    f"but it has {format_amount(resource, had)} to divide"
                )
                problems.setdefault((name, resource), problem)  # a guarantee raises `deserved` with it
    if problems:
        raise Forbidden(*problems.values())


def quotas_to_keep(permissions: Permissions, after: QueueTree) -> Iterator[KeptQuota]:
    """What the admin's own queues had only as the sum of their children's, and would now lose for good."""
    for old, new, name, quota in _own_quotas(permissions, after):
        for resource, had in getattr(old, quota)[name].items():
            follows_guarantee = quota == "deserved" and resource in old[name].deserved
            if getattr(new, quota)[name].get(resource, 0) < had and not follows_guarantee:
                yield KeptQuota(name, quota, resource, had)


def _own_quotas(
    permissions: Permissions, after: QueueTree
) -> Iterator[tuple[QueueTree, QueueTree, str, str]]:
    """Each quota that the user divides but may not edit: the trees before and after, queue and key."""
    before = permissions.policy.tree
    for name in permissions.queues(Role.ADMIN):
        if not permissions.may_edit_queue(name) and name in after:
            yield before, after, name, "guarantee"
            yield before, after, name, "deserved"
            yield before.by_model, after.by_model, name, "guarantee"
            yield before.by_model, after.by_model, name, "deserved"
