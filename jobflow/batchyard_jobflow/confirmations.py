"""Holds a command on a flow, a schedule or a template to what the user was shown when they gave it.

A page sends, as `seen`, a digest of each fact that its button or its question rested on. The command runs
only if no other fact has come to hold since.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction

from batchyard.accounts.models import User
from batchyard.core.errors import Conflict, NotFound
from batchyard.core.seen import state_digest
from batchyard.jobs.models import Job
from batchyard_jobflow.declared import check_may_change
from batchyard_jobflow.models import Flow, JobTemplate, Owned, Schedule
from batchyard_jobflow.schedules.firing import active_runs


class Changed(Conflict):
    """Nobody's mistake: the work moved on between the question and the answer."""


def seen_of(work: Owned, command: str = "") -> str:
    return " ".join(map(state_digest, _facts(work, command)))


@contextmanager
def unless_changed(user: User, work: Owned, command: str, seen: str | None) -> Iterator[None]:
    """Holds the row's lock from the comparison until the command is done."""
    with transaction.atomic():
        rows = type(work).objects.select_for_update(no_key=True)
        if (current := rows.filter(id=work.id).first()) is None:
            raise NotFound(f"there is no {work._meta.verbose_name} {work.id}")
        check_may_change(user, current)
        if seen is not None and not set(seen_of(current, command).split()) <= set(seen.split()):
            raise Changed(f"{_news(current)}; nothing was done")
        yield


def schedules_using(template: JobTemplate) -> list[Schedule]:
    """Flows are not affected by a template's fate, since each has a copy."""
    naming = Schedule.objects.filter(namespace=template.namespace, template_owners__has_key=template.name)
    namesakes = JobTemplate.objects.filter(namespace=template.namespace, name=template.name)
    owners = set(namesakes.values_list("owner", flat=True))

    def uses(schedule: Schedule) -> bool:
        if (known := schedule.template_owners[template.name]) in owners:
            return bool(known == template.owner_id)
        return template.owner_id == schedule.owner_id or template.owner.is_superuser  # it replaces one

    return list(filter(uses, naming.order_by("name", "id")))


def schedules_to_warn_of(user: User, template: JobTemplate) -> tuple[list[Schedule], int]:
    """Those that use it and that the user may view. Whoever may delete it also learns how many others do."""
    schedules = schedules_using(template)
    visible = Schedule.objects.visible_to(user).in_bulk([each.id for each in schedules])
    hidden = len(schedules) - len(visible) if template.may_be_changed_by(user) else 0
    return [each for each in schedules if each.id in visible], hidden


def runs_in_the_way(schedule: Schedule) -> list[Job | Flow]:
    """The runs beside which the schedule would not start another by itself."""
    return [] if schedule.manifest["spec"]["concurrencyPolicy"] == "Allow" else active_runs(schedule)


def _facts(work: Owned, command: str) -> list[object]:
    if isinstance(work, Flow):
        return [f"{work.halt} {work.finished_at}"]
    if isinstance(work, JobTemplate):
        return [work.manifest, *(str(each.id) for each in schedules_using(work))]
    assert isinstance(work, Schedule)
    runs = runs_in_the_way(work) if command == "trigger" else []
    return [{**work.manifest["spec"], "suspend": None}, *(str(each.id) for each in runs)]


def _news(work: Owned) -> str:
    if isinstance(work, Flow):
        if work.finished_at:
            return f"flow {work.name} has ended meanwhile, and is {work.phase}"
        return f"flow {work.name} has been {'aborted' if work.halt else 'retried'} meanwhile"
    if isinstance(work, JobTemplate):
        return f"template {work.name} has been changed meanwhile, or another schedule has come to use it"
    return f"schedule {work.name} has been changed meanwhile, or has started a run"
