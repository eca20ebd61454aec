"""Starts a schedule's due runs, each in the transaction that records its time, so never twice."""

from datetime import datetime, timedelta
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from batchyard.core.errors import ApiError, Forbidden, NotFound, TooMany, Unavailable
from batchyard.custom_resources.users import is_disabled
from batchyard.jobs.hooks import hooks_for
from batchyard.jobs.lifecycle import commands
from batchyard.jobs.management import change_all
from batchyard.jobs.models import Job, OutboxEvent
from batchyard.jobs.state import Phase
from batchyard.jobs.submission import submit_jobs
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import API_VERSION, Admitted, admit
from batchyard_jobflow.flows.actions import remove_flow
from batchyard_jobflow.flows.engine import advancing
from batchyard_jobflow.flows.services import Provenance, start_flow
from batchyard_jobflow.job_templates.admission import is_volcanos
from batchyard_jobflow.job_templates.rendering import fitting_name
from batchyard_jobflow.job_templates.services import named_job
from batchyard_jobflow.models import Flow, Halt, Schedule
from batchyard_jobflow.schedules.timetable import Timetable

_MISSES_COUNTED = 100
_WAIT_FOR_ROOM = timedelta(seconds=10)


class Started(NamedTuple):
    kind: str
    id: UUID
    name: str


def locked(schedule_id: UUID) -> Schedule:
    schedule: Schedule | None = Schedule.objects.select_for_update().filter(id=schedule_id).first()
    if schedule is None:
        raise NotFound(f"there is no cronjob {schedule_id}")
    return schedule


def timetable_of(schedule: Schedule) -> Timetable:
    spec = schedule.manifest["spec"]
    last_run = schedule.last_scheduled_at or schedule.created_at
    return Timetable(Field(spec["schedule"]), spec["timeZone"], is_volcanos(schedule.manifest), last_run)


def runs_of(schedule: Schedule) -> tuple[QuerySet[Job], QuerySet[Flow]]:
    """The schedule's jobs and flows. There are both if its manifest has changed from one to the other."""
    parent = schedule.as_parent
    return Job.objects.filter(parent=parent, deleted_at=None), Flow.objects.filter(parent=parent)


def active_runs(schedule: Schedule) -> list[Any]:
    """A suspended job does not hold its schedule up."""
    jobs, flows = runs_of(schedule)
    return [*jobs.filter(finished_at=None).exclude(phase=Phase.ABORTED), *flows.filter(finished_at=None)]


@transaction.atomic
def advance_schedule(schedule_id: UUID) -> None:
    schedule, now = locked(schedule_id), timezone.now()
    events = OutboxEvent.objects.filter(parent=schedule.as_parent)
    OutboxEvent.objects.filter(id__in=list(events.values_list("id", flat=True)[:900])).delete()
    schedule.forget_faults()
    _prune(schedule)
    schedule.due_at = None
    if not schedule.is_suspended:
        schedule.due_at = next(timetable_of(schedule).after(now), None)
        _fire_if_due(schedule, now)
    schedule.save()


def start_run(schedule: Schedule, suffix: str, at: datetime) -> Started:
    owner, spec = schedule.owner, schedule.manifest["spec"]
    if is_disabled(owner):
        raise Forbidden(f"the account of {owner.username} is disabled")
    work = spec.get("jobTemplate") or spec["flowTemplate"]
    stamp = {"volcano.sh/cronjob-scheduled-timestamp": at.isoformat(timespec="seconds")}
    metadata = work["metadata"] | {
        "name": schedule.name + suffix,
        "namespace": schedule.namespace,
        "annotations": work["metadata"].get("annotations", {}) | stamp,
    }
    manifest: dict[str, Any] = {
        "apiVersion": API_VERSION,
        "kind": "JobFlow",
        "metadata": metadata,
        "spec": work["spec"],
    }
    if "flowTemplate" in spec:
        flow = admit(Field(manifest), ["JobFlow"], hooks_for(owner))
        provenance = Provenance(
            schedule.as_parent, template_owners=schedule.template_owners, is_scheduled=True
        )
        return Started("JobFlow", start_flow(owner, flow, provenance=provenance)[0].id, flow.name)
    draft: Admitted = Admitted(manifest | {"kind": "Job"}, Field(None))
    job = named_job(owner, draft, fitting_name(schedule.name, suffix, draft))
    return Started("Job", submit_jobs(owner, [job], parent=schedule.as_parent)[0][0].id, job.name)


def _fire_if_due(schedule: Schedule, now: datetime) -> None:
    spec, timetable = schedule.manifest["spec"], timetable_of(schedule)
    if (at := timetable.latest(schedule.handled_until, now)) is None:
        return
    the_run = f"the run of {at:%Y-%m-%d %H:%M} UTC"
    if (now - at).total_seconds() > (deadline := spec.get("startingDeadlineSeconds", float("inf"))):
        schedule.handled_until, schedule.message = at, f"{the_run} missed its deadline of {deadline} s"
        return
    active = active_runs(schedule) if spec["concurrencyPolicy"] != "Allow" else []
    if active and spec["concurrencyPolicy"] == "Forbid":
        schedule.message = f"{the_run} waits for {active[0].name} to end"
        return
    try:
        with transaction.atomic():  # what runs is replaced only if its successor is accepted
            _stop(schedule, active)
            start_run(schedule, f"-{int(at.timestamp()) // 60}", at)
    except (TooMany, Unavailable) as refusal:
        schedule.message, schedule.due_at = f"{the_run} cannot start yet: {refusal}", now + _WAIT_FOR_ROOM
    except ApiError as refusal:
        schedule.handled_until, schedule.message = at, f"{the_run} was refused: {refusal}"
    else:
        missed = len(list(islice(timetable.between(schedule.handled_until, at), _MISSES_COUNTED + 2))) - 1
        how_many = f"more than {_MISSES_COUNTED}" if missed > _MISSES_COUNTED else missed
        schedule.message = f"times missed before {the_run}: {how_many}" if missed else ""
        schedule.handled_until = schedule.last_scheduled_at = at


def _stop(schedule: Schedule, runs: list[Any]) -> None:
    by = f"cronjob {schedule.name}"
    for flow in (each for each in runs if isinstance(each, Flow)):
        with advancing(flow.id) as engine:
            if not (engine.flow.halt or engine.flow.finished_at):
                engine.halt(Halt.MOST, f"replaced by {by}")
    change_all({each.id: commands.cancel for each in runs if isinstance(each, Job)}, by)


def _prune(schedule: Schedule) -> None:
    spec, by = schedule.manifest["spec"], f"cronjob {schedule.name}"
    for runs in runs_of(schedule):
        ended: QuerySet[Any] = (
            runs.exclude(finished_at=None).order_by("-id").only("name", "queue", "finished_at", "parent")
        )
        good, bad = list(ended.filter(phase="Completed")), list(ended.exclude(phase="Completed"))
        times = (schedule.last_succeeded_at, *(each.finished_at for each in good))
        schedule.last_succeeded_at = max(filter(None, times), default=None)
        old = good[spec["successfulJobsHistoryLimit"] :] + bad[spec["failedJobsHistoryLimit"] :]
        change_all({each.id: commands.delete for each in old if isinstance(each, Job)}, by)
        for flow in (each for each in old if isinstance(each, Flow)):
            remove_flow(flow, by)
