"""What templates and schedules share: a name in a namespace, an owner, and a manifest that can change."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any, TypeVar

import orjson
from django.db import transaction

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import User
from batchyard.core.encoding import dump_json
from batchyard.core.errors import Conflict, Forbidden, NotFound
from batchyard.core.ids import new_id
from batchyard.custom_resources.managed import check_unmanaged
from batchyard.manifests.field import show
from batchyard.manifests.kinds import Admitted, Applied
from batchyard.queues.permissions import Permissions
from batchyard.teams.audit_log import differences
from batchyard_jobflow.models import JobTemplate, Owned, Schedule

T = TypeVar("T", JobTemplate, Schedule)

# An id and a digest. The version in a manifest from Kubernetes is a number, and asks for nothing.
_VERSION = re.compile(r"([0-9a-f]{32})-[0-9a-f]{10}")
_DIFFERENCES_SHOWN = 5


def version_of(row: JobTemplate | Schedule) -> str:
    """A manifest with this as its `metadata.resourceVersion` replaces the row only as the row is now."""
    digest = hashlib.sha256(dump_json(row.manifest, option=orjson.OPT_SORT_KEYS)).hexdigest()
    return f"{row.id.hex}-{digest[:10]}"


@transaction.atomic
def store(model: type[T], user: User, admitted: Admitted, queue: str) -> tuple[T, Applied]:
    """A schedule passes to whoever changes it, and a template's author is whoever applies it."""
    if queue and not (permissions := Permissions(user)).may_submit(queue):
        raise Forbidden(admitted.origin["spec"].problem(permissions.not_a_submitter(queue)))
    key = {"namespace": admitted.manifest["metadata"]["namespace"], "name": admitted.name}
    content = {"id": new_id(), "manifest": admitted.manifest, "queue": queue, "owner": user}
    if model is JobTemplate:
        key["owner"], content["author"] = user, user
    row, created = _addressed(model, user, admitted), False
    if row is None:
        row, created = model.objects.select_for_update().get_or_create(**key, defaults=content)
    action = "created" if created else "unchanged" if row.manifest == admitted.manifest else "configured"
    if not row.may_be_changed_by(user):
        message = f"another user has a {admitted.kind} {admitted.name} in this namespace; use another name"
        raise Conflict(admitted.origin["metadata"]["name"].problem(message))
    if action == "configured" or (isinstance(row, JobTemplate) and row.author_id != user.pk):
        check_unmanaged(user, admitted.kind, row.id)
    if action == "configured":
        _check_version(row, admitted)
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
        if row.owner_id != user.pk:
            whose = f"{row.owner.username}'s {row._meta.verbose_name} {row.name}"
            admitted.origin["metadata"]["name"].warn(f"this changes {whose}, as an admin may")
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
    check_unmanaged(user, row.manifest["kind"], row.id)
    audit(user.username, AuditedChange("delete", row.manifest["kind"], row.name, row.queue, row.manifest))
    row.delete()


def _addressed(model: type[T], user: User, admitted: Admitted) -> T | None:
    """Locks and returns the row that the manifest is meant for, unless that is simply the user's own."""
    namespace = admitted.manifest["metadata"]["namespace"]
    named = model.objects.filter(namespace=namespace, name=admitted.name).order_by("created_at", "id")
    rows: list[T] = list(named.select_for_update())
    version = admitted.origin["metadata"]["resourceVersion"]
    edited = _VERSION.fullmatch(str(version.value))
    if wanted := admitted.replaces or (edited and edited[1]):
        if row := next((each for each in rows if each.id.hex == wanted), None):
            return row
        if admitted.replaces:
            raise NotFound(f"{model._meta.verbose_name} {admitted.name} has been deleted")
        if not model.objects.filter(id=wanted).exists():  # if it does, this is a copy under another name
            message = f"this text is from a {model._meta.verbose_name} that has since been deleted"
            raise Conflict(version.problem(f"{message}. To make it again, remove this field"))
    if model is Schedule or any(each.owner_id == user.pk for each in rows):
        return None
    # An admin who starts a flow with its templates means to run them, and not to change another user's.
    row = next((each for each in rows if each.may_be_changed_by(user)), None)
    if row and not any(_uses_template(each, namespace, admitted.name) for each in admitted.sent_with):
        return row
    if seen := named.visible_to(user).first():
        admitted.origin["metadata"]["name"].warn(
            f"this makes a template of your own; {seen.owner.username}'s of the same name is not changed"
        )
    return None


def _uses_template(manifest: Mapping[str, Any], namespace: str, name: str) -> bool:
    is_flow = manifest["kind"] == "JobFlow" and manifest["metadata"]["namespace"] == namespace
    return is_flow and any(step.get("template") == name for step in manifest["spec"]["steps"])


def _check_version(row: JobTemplate | Schedule, admitted: Admitted) -> None:
    version, current = admitted.origin["metadata"]["resourceVersion"], version_of(row)
    if str(version.value).startswith(row.id.hex) and version.value != current:
        found = list(differences(row.manifest, admitted.manifest))
        changes = [
            f"{each.field} from {_shown(each.before)} to {_shown(each.after)}"
            for each in found[:_DIFFERENCES_SHOWN]
        ]
        more = f", and {len(found) - len(changes)} more" if len(found) > len(changes) else ""
        message = (
            f"{row._meta.verbose_name} {row.name} has changed since this text was taken from it. "
            f"Applying the text would change {', '.join(changes)}{more}. "
            f"If you mean all of that, set this field to {current}"
        )
        raise Conflict(version.problem(message))


def _shown(value: Any) -> str:
    return "nothing" if value is None else show(value)
