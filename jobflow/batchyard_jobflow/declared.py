"""What templates and schedules share: a name in a namespace, an owner, and a manifest that can change."""

from typing import TypeVar

from django.db import transaction

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import User
from batchyard.core.errors import Conflict, Forbidden
from batchyard.core.ids import new_id
from batchyard.manifests.kinds import Admitted, Applied
from batchyard.queues.permissions import Permissions
from batchyard_jobflow.models import JobTemplate, Owned, Schedule

T = TypeVar("T", JobTemplate, Schedule)


@transaction.atomic
def store(model: type[T], user: User, admitted: Admitted, queue: str) -> tuple[T, Applied]:
    """A schedule passes to whoever changes it, and a template's author is whoever applies it."""
    if queue and not Permissions(user).may_submit(queue):
        raise Forbidden(
            admitted.origin["spec"].problem(f"{user.username} is not a submitter of queue {queue}")
        )
    content = {"manifest": admitted.manifest, "queue": queue, "owner": user}
    if model is JobTemplate:
        content["author"] = user
    row, created = model.objects.select_for_update().get_or_create(
        namespace=admitted.manifest["metadata"]["namespace"],
        name=admitted.name,
        defaults=content | {"id": new_id()},
    )
    action = "created" if created else "unchanged" if row.manifest == admitted.manifest else "configured"
    if not row.may_be_changed_by(user):
        message = f"another user has a {admitted.kind} {admitted.name} in this namespace; use another name"
        raise Conflict(admitted.origin["metadata"]["name"].problem(message))
    before = None if created else row.manifest
    audit(
        user.username,
        AuditedChange(
            "create" if created else "change", admitted.kind, row.name, queue, before, admitted.manifest
        ),
    )
    if isinstance(row, JobTemplate) and row.author_id != user.pk:
        authors = ({"author": each.username} for each in (row.author, user))
        audit(user.username, AuditedChange("change", admitted.kind, row.name, queue, *authors))
        row.author, action = user, "configured"
    if action == "configured":
        row.manifest, row.queue = admitted.manifest, queue
        if model is Schedule:
            row.owner = user
        row.save()
    return row, Applied(admitted.kind, admitted.name, action, str(row.id))


def check_may_change(user: User, row: Owned) -> None:
    if not row.may_be_changed_by(user):
        raise Forbidden(f"{row._meta.verbose_name} {row.name} is {row.owner.username}'s")


@transaction.atomic
def remove(user: User, row: JobTemplate | Schedule) -> None:
    """Flows keep their copies of a template, and what a schedule has started stays."""
    check_may_change(user, row)
    audit(user.username, AuditedChange("delete", row.manifest["kind"], row.name, row.queue, row.manifest))
    row.delete()
