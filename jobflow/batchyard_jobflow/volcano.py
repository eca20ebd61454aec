"""Volcano's JobTemplate, JobFlow and CronJob objects, with their statuses as Volcano writes them."""

import math
from collections.abc import Callable
from datetime import datetime
from functools import partial
from uuid import UUID

from django.utils import timezone

from batchyard.cluster.interface import ClusterError, Object
from batchyard.cluster.kinds import VOLCANO_KINDS
from batchyard.controller.objects.interface import FinalRefusal, ObjectKind, Report, Request
from batchyard.controller.objects.status import timestamp
from batchyard.controller.volcano.handlers import collection_path, never_final
from batchyard.controller.volcano.manifests import flow_manifest, phase_of
from batchyard.controller.volcano.status import go_duration, without_empty
from batchyard.core.errors import Conflict
from batchyard.custom_resources.models import CustomObject
from batchyard.jobs.management import change_all
from batchyard.jobs.models import Job
from batchyard.jobs.outbox import notify
from batchyard.jobs.state import FINAL_PHASES, JobState, Phase
from batchyard_jobflow.flows.steps import open_step
from batchyard_jobflow.models import Flow, FlowPhase, Item, Schedule, StepPhase
from batchyard_jobflow.objects import FlowHandler, ScheduleHandler, TemplateHandler
from batchyard_jobflow.schedules.firing import active_runs
from batchyard_jobflow.schedules.services import suspend_schedule

_SUCCEED, _FAILED = "Succeed", "Failed"
_LISTS = {
    Phase.PENDING: "pendingJobs",
    Phase.RUNNING: "runningJobs",
    Phase.FAILED: "failedJobs",
    Phase.COMPLETED: "completedJobs",
    Phase.TERMINATED: "terminatedJobs",
}
_JOB_PHASES = {StepPhase.ABORTED: Phase.TERMINATED, StepPhase.SUSPENDED: Phase.ABORTED}


class VolcanoFlowHandler(FlowHandler):
    """A flow that Volcano has begun goes on from its Job objects, which are taken over like any others."""

    def apply(self, request: Request) -> str:
        if request.record.applied is not None or not phase_of(request.object):
            return super().apply(request)
        prefix, status = f"{request.record.name}-", request.object["status"]
        jobs = {each["metadata"]["name"].removeprefix(prefix): each for each in _jobs_made_by(request)}
        phases = {
            name.removeprefix(prefix): str(Phase.COMPLETED) for name in status.get("completedJobs") or ()
        }
        phases |= {step: phase_of(job) for step, job in jobs.items()}
        if not phases:
            return super().apply(request)
        for step, phase in phases.items():
            if phase in (Phase.FAILED, Phase.TERMINATED):
                raise FinalRefusal(f"its job {prefix}{step} is {phase}")
        done = {step for step, phase in phases.items() if phase == Phase.COMPLETED}
        if not _drop_steps(request.manifest.value["spec"], done):
            return ""
        under_way = {step: _job_of(job) for step, job in jobs.items() if step not in done}
        with never_final():
            flow = Flow.objects.get(id=super().apply(request))
        for step in flow.steps.filter(name__in=under_way):
            job = under_way[step.name]
            open_step(flow, step, None, timezone.now())
            step.items.update(job=job, jobs=[{"id": str(job), "name": prefix + step.name}], start_at=None)
            _give_parent(job, flow.as_parent, request)
        return str(flow.id)


class VolcanoScheduleHandler(ScheduleHandler):
    """It goes on from Volcano's last run, and Volcano's active jobs count for the concurrency policy."""

    def apply(self, request: Request) -> str:
        status, is_first = request.object.get("status") or {}, request.record.applied is None
        has_objects = any("uid" in each for each in status.get("active") or ())
        active = (
            [_job_of(each) for each in _jobs_made_by(request) if _is_unfinished(each)] if has_objects else []
        )
        schedule = Schedule.objects.get(id=super().apply(request))
        if ran_at := _time(status.get("lastScheduleTime")):
            schedule.handled_until = ran_at if is_first else max(ran_at, schedule.handled_until)
            schedule.last_scheduled_at = max(ran_at, schedule.last_scheduled_at or ran_at)
        schedule.last_succeeded_at = schedule.last_succeeded_at or _time(status.get("lastSuccessfulTime"))
        schedule.save()
        for job in active:
            _give_parent(job, schedule.as_parent, request)
        return str(schedule.id)


class VolcanoTemplateHandler(TemplateHandler):
    refresh_seconds = 30.0  # its status lists the jobs of flows


def suspend_schedules() -> None:
    """For when Volcano runs its CronJobs again. Each resumes when its object is next applied."""
    for record in CustomObject.objects.filter(resource=VOLCANO_KINDS["CronJob"]).exclude(target=""):
        schedule = Schedule.objects.filter(id=record.target).first()
        if schedule and not schedule.is_suspended:
            suspend_schedule(schedule.owner, schedule, True)
            record.applied["spec"]["suspend"], record.version = True, ""
            record.save(update_fields=["applied", "version"])


def flow_status(report: Report) -> Object | None:
    record, previous, flow = report.record, report.previous, report.row
    before = (previous.get("state") or {}).get("phase")
    if before == _SUCCEED:  # a flow that has failed can still be retried
        return None
    if record.applied is None:
        return previous | {"state": {"phase": _FAILED if record.is_final else before or "Pending"}}
    if flow is None and record.target:
        phase = _SUCCEED if record.final_phase == FlowPhase.COMPLETED else _FAILED
        return None if before == _FAILED else previous | {"state": {"phase": phase}}
    earlier = {each["name"]: each for each in previous.get("jobStatusList") or ()}
    steps = set(flow.steps.values_list("name", flat=True)) if flow else set()
    written = (step["name"] for step in record.applied["spec"]["flows"])
    done_before = [f"{record.name}-{step}" for step in written if step not in steps]  # by Volcano
    jobs = [earlier.get(name, {}) | {"name": name, "state": str(Phase.COMPLETED)} for name in done_before]
    jobs += _job_statuses(flow, earlier, report.now) if flow else []
    lists: dict[str, list[str]] = {}
    for job in jobs:
        if job["state"] not in (Phase.COMPLETING, Phase.TERMINATING):
            lists.setdefault(_LISTS.get(job["state"], "unKnowJobs"), []).append(job["name"])
    conditions = {job["name"]: _condition_of(job) for job in jobs}
    state = {"phase": _flow_phase(flow, has_begun=bool(done_before))}
    return without_empty(lists | {"jobStatusList": jobs, "conditions": conditions, "state": state})


def template_status(report: Report) -> Object:
    flows = CustomObject.objects.filter(resource=VOLCANO_KINDS["JobFlow"], namespace=report.record.namespace)
    ids = list(flows.exclude(target="").order_by("-created_at").values_list("target", flat=True)[:900])
    items = Item.objects.filter(flow__in=[*map(UUID, ids)], step__name=report.record.name)
    kept = items.exclude(flow__deletes_jobs=True, flow__phase=FlowPhase.COMPLETED)
    names = sorted(jobs[-1]["name"] for jobs in kept.values_list("jobs", flat=True) if jobs)
    return without_empty({"jobDependsOnList": names})


def schedule_status(report: Report) -> Object | None:
    if (schedule := report.row) is None:
        return None
    reference = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "namespace": schedule.namespace}
    return without_empty(
        {
            "active": [
                reference | {"name": name} for name in sorted(job.name for job in active_runs(schedule))
            ],
            "lastScheduleTime": timestamp(schedule.last_scheduled_at),
            "lastSuccessfulTime": timestamp(schedule.last_succeeded_at),
        }
    )


def _flow_phase(flow: Flow | None, has_begun: bool) -> str:
    """Volcano's flow fails with its first job, although others may still run."""
    if flow is None or flow.phase == FlowPhase.COMPLETED:
        return _SUCCEED
    if flow.finished_at or flow.step_counts[StepPhase.FAILED]:
        return _FAILED
    return "Running" if flow.started_at or has_begun else "Pending"


def _job_statuses(flow: Flow, earlier: dict[str, Object], now: datetime) -> list[Object]:
    """An item outlives its job, which `jobRetainPolicy` may delete."""
    items = [each for each in flow.items.order_by("id") if each.jobs]
    rows = Job.objects.filter(parent=flow.as_parent).only("submitted_at", "retries")
    jobs, statuses = {str(job.id): job for job in rows}, []
    for item in items:
        name, job = item.jobs[-1]["name"], jobs.get(item.jobs[-1]["id"])
        before, state = earlier.get(name, {}), str(_JOB_PHASES.get(StepPhase(item.phase), item.phase))
        history = before.get("runningHistories") or []
        if not history or history[-1].get("state") != state:
            at = timestamp(item.finished_at or item.started_at or now)
            closed = [each | {"endTimestamp": each.get("endTimestamp") or at} for each in history]
            history = [*closed, {"state": state, "startTimestamp": at}]
        status = {
            "name": name,
            "state": state,
            "startTimestamp": before.get("startTimestamp") or timestamp(job.submitted_at if job else now),
            "endTimestamp": timestamp(item.finished_at),
            "restartCount": job.retries if job else before.get("restartCount"),
            "runningHistories": history,
        }
        statuses.append(without_empty(status))
    return statuses


def _condition_of(job: Object) -> Object:
    start, end = _time(job.get("startTimestamp")), _time(job.get("endTimestamp"))
    duration = go_duration((end - start).total_seconds()) if start and end else ""
    return without_empty({"phase": job["state"], "createTime": timestamp(start), "runningDuration": duration})


def _drop_steps(spec: Object, done: set[str]) -> bool:
    """Takes completed steps out of the flow. Returns whether any is left."""
    spec["flows"] = [step for step in spec.get("flows") or () if step["name"] not in done]
    for depends_on in (step["dependsOn"] for step in spec["flows"] if step.get("dependsOn")):
        depends_on["targets"] = [name for name in depends_on.get("targets") or () if name not in done]
    return bool(spec["flows"])


def _jobs_made_by(request: Request) -> list[Object]:
    try:
        listing = request.get(collection_path(VOLCANO_KINDS["Job"], request.record.namespace))
    except ClusterError as error:
        raise Conflict(f"its jobs cannot be listed: {error}") from None
    return [
        job
        for job in listing["items"]
        if any(owner["uid"] == request.record.uid for owner in job["metadata"].get("ownerReferences") or ())
    ]


def _job_of(item: Object) -> UUID:
    record = CustomObject.objects.filter(uid=item["metadata"]["uid"]).exclude(target="").first()
    if record is None:
        raise Conflict(f"it waits until its job {item['metadata']['name']} has been taken over from Volcano")
    return UUID(record.target)


def _is_unfinished(job: Object) -> bool:
    return phase_of(job) not in FINAL_PHASES


def _give_parent(job: UUID, parent: str, request: Request) -> None:
    change_all({job: partial(take_over, parent=parent)}, request.user.username)
    notify([(parent, job)])


def take_over(job: JobState, by: str, now: datetime, parent: str) -> JobState:
    job = job.copy()
    job.parent = parent
    return job


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def _leave_if_finished(item: Object, get: Callable[[str], Object]) -> float:
    return math.inf if phase_of(item) in (_SUCCEED, _FAILED) else 0


KINDS = [
    ObjectKind(VOLCANO_KINDS["JobTemplate"], "JobTemplate", VolcanoTemplateHandler(), template_status),
    ObjectKind(
        VOLCANO_KINDS["JobFlow"],
        "JobFlow",
        VolcanoFlowHandler(),
        flow_status,
        _leave_if_finished,
        flow_manifest,
    ),
    ObjectKind(VOLCANO_KINDS["CronJob"], "CronJob", VolcanoScheduleHandler(), schedule_status),
]
