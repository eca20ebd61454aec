"""Making, changing and deleting reservations."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from functools import partial

from django.db.models import Q, QuerySet
from django.utils import timezone

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import User
from batchyard.core.errors import Forbidden, NotFound
from batchyard.custom_resources.managed import check_unmanaged
from batchyard.manifests.kinds import Admitted, Applied, Stored
from batchyard.queues.models import Reservation, Room
from batchyard.queues.permissions import Permissions, Role
from batchyard.queues.policy import read_policy
from batchyard.queues.reservations import A_TIME, check_queue, refuse, seconds_of
from batchyard.queues.scheduling import Policy
from batchyard.queues.spec import ReservationManifest
from batchyard.teams.queues import editing_policy, recorded
from batchyard.teams.stored_cluster import stored_cluster
from batchyard_scheduler.cache.rooms import refusals
from batchyard_scheduler.model.quantity import describe_amount, format_amount

MOST_RESERVATIONS = 500  # that have not ended


def reservations_for(permissions: Permissions) -> QuerySet[Reservation]:
    """Everyone may see maintenance, and the reservations of the queues that they know."""
    if permissions.user.is_superuser:
        return Reservation.objects.all()
    is_known = Q(manifest__spec__queue__in=permissions.known_queues())
    return Reservation.objects.filter(is_known | ~Q(manifest__spec__has_key="queue"))


def stored_reservations(user: User, names: Collection[str] | None) -> Iterator[Stored]:
    rows = reservations_for(Permissions(user))
    for row in rows if names is None else rows.filter(name__in=names):
        yield Stored(row.manifest, remove=partial(delete_reservation, user, row))


def apply_reservations(user: User, batch: list[Admitted[ReservationManifest]]) -> list[Applied]:
    with editing_policy(user) as permissions:
        changes = [_store(permissions, each) for each in batch]
        changed = [each for each, change in zip(batch, changes, strict=True) if change.before != change.after]
        if changed:
            policy = read_policy()
            if len(policy.reservations) > max(MOST_RESERVATIONS, len(permissions.policy.reservations)):
                changed[-1].origin.fail(
                    f"there can be at most {MOST_RESERVATIONS} reservations that have not ended"
                )
            for each in changed:
                _check_within_deserved(policy, each)
            _check_they_can_be_kept(permissions.policy, policy, changed)
        return recorded(user, changes)


def delete_reservation(user: User, reservation: Reservation) -> None:
    """The jobs in its room run on, as ordinary work of their queue."""
    with editing_policy(user) as permissions:
        if (row := Reservation.objects.filter(pk=reservation.pk).first()) is None:
            raise NotFound(f"reservation {reservation.name} has been deleted")
        queue = row.manifest["spec"].get("queue", "")
        permissions.require_admin_of(queue, f"delete reservation {row.name}")
        check_unmanaged(user, "Reservation", row.name)
        audit(user.username, AuditedChange("delete", "Reservation", row.name, queue, row.manifest))
        row.delete()


def _store(permissions: Permissions, admitted: Admitted[ReservationManifest]) -> AuditedChange:
    manifest, written, tree = admitted.manifest, admitted.origin["spec"], permissions.policy.tree
    spec, row = manifest["spec"], Reservation.objects.filter(name=admitted.name).first()
    queue, before = spec.get("queue", ""), row.manifest if row else None
    if not isinstance(spec["start"], str):
        written["start"].fail(f"must be {A_TIME}; a length is only for `batchyard simulate`")
    if before != manifest:
        check_queue(tree, admitted, permissions.known_queues())
    permissions.require_admin_of(queue, "reserve for it" if queue else "plan maintenance")
    if before and permissions.role(before["spec"].get("queue", "")) < Role.ADMIN:
        raise Forbidden(
            admitted.origin["metadata"]["name"].problem(
                "is the name of a reservation that you may not change"
            )
        )
    if before != manifest:
        check_unmanaged(permissions.user, "Reservation", admitted.name)
        row = row or Reservation(name=admitted.name)
        row.manifest, row.end = manifest, datetime.fromtimestamp(seconds_of(spec["end"]), UTC)
        if row.end <= timezone.now() and not before:
            written["end"].fail("has passed")
        if not permissions.user.is_superuser:
            row.within = next(
                each.name for each in tree.path(queue)[::-1] if permissions.role(each.name) == Role.ADMIN
            )
        elif not tree.is_within(queue, row.within):
            row.within = ""
        row.save()
    return AuditedChange(
        "change" if before else "create", "Reservation", admitted.name, queue, before, dict(manifest)
    )


def _check_within_deserved(policy: Policy, admitted: Admitted[ReservationManifest]) -> None:
    """What queues' admins reserve comes out of `deserved`, at their queue and above it."""
    tree, own = policy.tree, next((each for each in policy.reservations if each.name == admitted.name), None)
    for queue in tree.path(own.within) if own else ():
        assert own
        paid = [
            each
            for each in policy.reservations
            if each.overlaps(own) and each.within and tree.is_within(each.within, queue.name)
        ]
        for resource, asked in own.resources.items():
            most = max(
                sum(each.resources.get(resource, 0) for each in paid if each.start <= at < each.end)
                for at in {max(each.start, own.start) for each in paid}
            )
            if most > (deserved := tree.deserved[queue.name].get(resource, 0)):
                raise Forbidden(
                    admitted.origin["spec"]["resources"].problem(
                        f"queue {queue.name} deserves {describe_amount(resource, deserved)}, and its "
                        f"admins may reserve no more: {format_amount(resource, most - asked)} reserved then, "
                        f"{format_amount(resource, asked)} asked"
                    )
                )


def _check_they_can_be_kept(
    before: Policy, after: Policy, changed: list[Admitted[ReservationManifest]]
) -> None:
    if (cluster := stored_cluster(after.tree)) is None:
        changed[0].origin["spec"].warn(
            "no scheduler has seen the cluster yet, so it is not known whether this can be kept"
        )
        return
    rooms = dict(Room.objects.values_list("reservation", "nodes"))
    if risks := refusals(cluster, timezone.now().timestamp(), before.reservations, after.reservations, rooms):
        refuse(changed, risks)
