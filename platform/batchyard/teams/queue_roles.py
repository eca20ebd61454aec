"""QueueRoles: named sets of memberships, which manifests declare.

The memberships stay the truth, so a QueueRole shows what has been changed on the pages since it was applied.
A membership that no manifest has named belongs to the QueueRole `QUEUE:ROLE`, which needs no row.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

from django.contrib.auth.models import Group
from django.db import transaction
from django.db.models import QuerySet

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import User
from batchyard.core.errors import Conflict, Forbidden, NotFound
from batchyard.manifests.kinds import API_VERSION, Admitted, Applied, Stored, action_between
from batchyard.queues.models import Membership, Queue, QueueRole
from batchyard.queues.permissions import Permissions, Role
from batchyard.queues.policy import lock_policy
from batchyard.teams.admission import default_role_name
from batchyard.teams.groups import existing_users
from batchyard.teams.memberships import give_role, take_role, warnings_about
from batchyard.teams.spec import QueueRoleManifest

Holder = User | Group


def queue_roles_for(user: User) -> dict[str, QueueRoleManifest]:
    """By name and in its order, for the queues that the user may view."""
    return _manifests(Permissions(user).in_queues(Queue.objects.all(), "name", Role.VIEWER))


def stored_queue_roles(user: User, names: Collection[str] | None) -> Iterator[Stored]:
    for name, manifest in queue_roles_for(user).items():
        if names is None or name in names:
            yield Stored(manifest, remove=partial(delete_queue_role, user, name))


@transaction.atomic
def apply_queue_roles(user: User, batch: list[Admitted[QueueRoleManifest]]) -> list[Applied]:
    """The user's rights are those before the change, so that an admin can hand a queue over in one step."""
    permissions = Permissions(user, lock_policy(to_edit=False))
    queues = _locked_queues(permissions, batch)
    before, holders = _manifests(queues), _holders_of(batch)
    wanted = {(each.manifest["spec"]["queue"], one) for each in batch for one in holders[each.name]}
    names = {each.name for each in batch}
    for membership in _memberships_in(queues):
        key = membership.queue.name, membership.user or membership.group
        if _name_of(membership) in names and key not in wanted:
            take_role(user.username, membership)
    given = {each.name: _store(permissions, each, holders[each.name], names) for each in batch}
    after = _manifests(queues)
    for each in batch:
        old, new = before.get(each.name), after[each.name]
        if old != new:
            audit(user.username, *_audited(old, new))
            for warning in filter(None, warnings_about(user, given[each.name])):
                each.origin["spec"]["role"].warn(warning)
    return [
        Applied("QueueRole", each.name, action_between(before.get(each.name), after[each.name]))
        for each in batch
    ]


@transaction.atomic
def delete_queue_role(user: User, name: str) -> None:
    """Takes its role away from all its holders."""
    row = QueueRole.objects.filter(name=name).select_related("queue").first()
    queue, permissions = row.queue.name if row else name.partition(":")[0], Permissions(user)
    queues = Queue.objects.filter(name=queue)
    list(queues.select_for_update())  # the lock that `grant` takes
    if permissions.role(queue) < Role.VIEWER or not (manifest := _manifests(queues).get(name)):
        raise NotFound(f"there is no QueueRole {name[:253]}")
    permissions.require_admin_of(queue, "take roles in it away")
    for membership in _memberships_in(queues):
        if _name_of(membership) == name:
            take_role(user.username, membership)
    audit(user.username, AuditedChange("delete", "QueueRole", name, queue, manifest))
    QueueRole.objects.filter(name=name).delete()


def _locked_queues(permissions: Permissions, batch: Sequence[Admitted[QueueRoleManifest]]) -> QuerySet[Queue]:
    """The queues that these QueueRoles are in now, or are to be in. The user must be an admin of them all."""
    earlier = dict(QueueRole.objects.values_list("name", "queue__name"))
    names = set()
    for each in batch:
        queue, place = each.manifest["spec"]["queue"], each.origin["spec"]["queue"]
        if permissions.role(queue) < Role.ADMIN:
            raise Forbidden(place.problem(f"only an admin of queue {queue} may give roles in it"))
        if queue not in permissions.policy.tree:
            place.fail(f"there is no queue {queue}")
        if permissions.role(earlier.get(each.name, queue)) < Role.ADMIN:
            raise _name_in_use(each)
        names |= {queue, earlier.get(each.name, queue)}
    queues = Queue.objects.filter(name__in=names)
    list(queues.order_by("pk").select_for_update())
    return queues


def _holders_of(batch: Sequence[Admitted[QueueRoleManifest]]) -> dict[str, list[Holder]]:
    """The users and groups of each QueueRole. A holder has one role in a queue, so only one may name it."""
    groups = {each.name: each for each in Group.objects.all()}
    holders: dict[str, list[Holder]] = {}
    named_by: dict[tuple[str, Holder], str] = {}
    for each in batch:
        spec, queue = each.origin["spec"], each.manifest["spec"]["queue"]
        for place in spec["groups"].items():
            if place.text() not in groups:
                place.fail(f"there is no group {place.text()}; add a Group manifest for it")
        holders[each.name] = [
            *existing_users(spec["users"]),
            *map(groups.__getitem__, each.manifest["spec"]["groups"]),
        ]
        for holder in holders[each.name]:
            if (other := named_by.setdefault((queue, holder), each.name)) != each.name:
                spec["users" if isinstance(holder, User) else "groups"].fail(
                    f"QueueRole {other} gives {holder} a role in {queue} too; keep only the higher one"
                )
    return holders


def _store(
    permissions: Permissions,
    admitted: Admitted[QueueRoleManifest],
    holders: list[Holder],
    batch: Collection[str],
) -> list[Membership]:
    spec, name = admitted.manifest["spec"], admitted.name
    queue = Queue.objects.get(name=spec["queue"])
    content = {"queue": queue, "role": spec["role"], "metadata": admitted.manifest["metadata"]}
    row, _ = QueueRole.objects.get_or_create(name=name, defaults=content)
    if permissions.role(row.queue.name) < Role.ADMIN:  # another request has just taken the name
        raise _name_in_use(admitted)
    QueueRole.objects.filter(pk=row.pk).update(**content)
    part_of = None if name == default_role_name(queue.name, spec["role"]) else row
    held = {each.user or each.group: each for each in _memberships_in(Queue.objects.filter(pk=queue.pk))}
    given = []
    for holder in holders:
        membership = held.get(holder)
        loses_something = membership and (membership.queue_role or membership.role != spec["role"])
        if membership and loses_something and _name_of(membership) not in batch:
            admitted.origin["spec"].warn(
                f"this takes the {membership.holder} out of QueueRole {_name_of(membership)}"
            )
        if not membership or (membership.role, _name_of(membership)) != (spec["role"], name):
            given.append(give_role(permissions.user.username, queue, holder, spec["role"], part_of))
    return given


def _audited(old: QueueRoleManifest | None, new: QueueRoleManifest) -> Iterator[AuditedChange]:
    """A move is a deletion and a creation, since each queue's admins may read only of their own holders."""
    name, queue = new["metadata"]["name"], new["spec"]["queue"]
    if old and old["spec"]["queue"] != queue:
        yield AuditedChange("delete", "QueueRole", name, old["spec"]["queue"], old)
        old = None
    yield AuditedChange("change" if old else "create", "QueueRole", name, queue, old, new)


def _name_in_use(admitted: Admitted[QueueRoleManifest]) -> Conflict:
    message = f"a QueueRole {admitted.name} exists in a queue of which you are no admin; use another name"
    return Conflict(admitted.origin["metadata"]["name"].problem(message))


def _memberships_in(queues: QuerySet[Queue]) -> QuerySet[Membership]:
    return Membership.objects.filter(queue__in=queues).select_related("queue", "user", "group", "queue_role")


def _name_of(membership: Membership) -> str:
    row = membership.queue_role
    return row.name if row else default_role_name(membership.queue.name, membership.role)


def _manifests(queues: QuerySet[Queue]) -> dict[str, QueueRoleManifest]:
    def without_holders(metadata: Any, queue: Queue, role: str) -> QueueRoleManifest:
        spec: Any = {"queue": queue.name, "role": role, "users": [], "groups": []}
        return {"apiVersion": API_VERSION, "kind": "QueueRole", "metadata": metadata, "spec": spec}

    rows = QueueRole.objects.filter(queue__in=queues).select_related("queue")
    found = {each.name: without_holders(each.metadata, each.queue, each.role) for each in rows}
    for each in sorted(_memberships_in(queues), key=lambda each: each.holder):
        name = _name_of(each)
        spec = found.setdefault(name, without_holders({"name": name}, each.queue, each.role))["spec"]
        spec["users" if each.user else "groups"].append(str(each.user or each.group))
    return dict(sorted(found.items()))
