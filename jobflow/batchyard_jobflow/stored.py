"""Templates, flows and schedules as manifests, for `diff`, for pruning and for applying a printout."""

from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

from django.db.models import Q, QuerySet

from batchyard.accounts.models import User
from batchyard.core.errors import Conflict, Forbidden
from batchyard.manifests.kinds import Stored
from batchyard.queues.permissions import Permissions
from batchyard_jobflow import declared
from batchyard_jobflow.confirmations import schedules_using
from batchyard_jobflow.models import Flow, FlowInput, JobTemplate, Schedule


def stored_templates(user: User, names: Collection[str] | None) -> Iterator[Stored]:
    return _declared(user, JobTemplate.objects.visible_to(user), names)


def stored_schedules(user: User, names: Collection[str] | None) -> Iterator[Stored]:
    return _declared(user, Schedule.objects.visible_to(user), names)


def stored_flows(user: User, ids: Collection[str]) -> Iterator[Stored]:
    flows = Flow.objects.visible_to(user).filter(id__in=ids)
    inputs = FlowInput.objects.filter(flow__in=flows, key="manifest").values_list("content", "flow_id")
    return (Stored(manifest, str(key)) for manifest, key in inputs)


def all_templates() -> Iterator[Any]:
    return JobTemplate.objects.values_list("manifest", flat=True).iterator()


def future_jobs_of_flows() -> Iterator[Any]:
    """The manifests of all users' unfinished flows, and their copies of templates."""
    inputs = FlowInput.objects.filter(
        Q(key="manifest") | Q(key__startswith="template/"), flow__finished_at=None
    )
    return inputs.values_list("content", flat=True).iterator()


def future_jobs_of_schedules() -> Iterator[Any]:
    """The manifests of all users' schedules and of the templates that they use, and their queues."""
    used = set()
    for schedule in Schedule.objects.iterator():
        yield from (schedule.manifest, {"queue": schedule.queue})
        used |= {(schedule.namespace, name, owner) for name, owner in schedule.template_owners.items()}
    for template in JobTemplate.objects.iterator() if used else ():
        if (template.namespace, template.name, template.owner_id) in used:
            yield from (template.manifest, {"queue": template.queue})


def _declared(user: User, rows: QuerySet[Any], names: Collection[str] | None) -> Iterator[Stored]:
    permissions = Permissions(user)
    for row in rows if names is None else rows.filter(name__in=names):
        yield Stored(row.manifest, str(row.id), partial(_prune, user, row), permissions.may_manage(row))


def _prune(user: User, row: JobTemplate | Schedule) -> None:
    """Another user's is left even by an admin: it may be a copy that has kept its original's labels."""
    if row.owner_id != user.pk:
        raise Forbidden(f"it is {row.owner.username}'s")
    if isinstance(row, JobTemplate) and schedules_using(row):
        raise Conflict("a schedule uses it")
    declared.remove(user, row)
