"""JobTemplate, JobFlow and CronJob objects, for the controller of custom resources."""

from collections.abc import Collection, Mapping
from typing import Any

from batchyard.accounts.models import User
from batchyard.controller.objects.edits import commanding, specs_of
from batchyard.controller.objects.interface import Handler, Progress, Request
from batchyard.controller.objects.status import timestamp
from batchyard.core.errors import Conflict, NotFound
from batchyard.custom_resources.models import CustomObject
from batchyard.jobs.redaction import Reader
from batchyard.manifests.kinds import Applied
from batchyard_jobflow.declared import remove
from batchyard_jobflow.flows.actions import command_flow
from batchyard_jobflow.flows.services import start_flow
from batchyard_jobflow.job_templates.services import apply_templates
from batchyard_jobflow.models import Flow, FlowPhase, JobTemplate, Schedule
from batchyard_jobflow.schedules.firing import active_runs
from batchyard_jobflow.schedules.services import apply_schedules

_RUNS_SHOWN = 20


class FlowHandler(Handler):
    runs_once = True

    def apply(self, request: Request) -> str:
        record = request.record
        if record.applied is None:
            return str(start_flow(request.user, request.admitted())[0].id)
        before, after = specs_of(
            request, lambda spec: spec.pop("suspend", None), "an edit can only change suspend"
        )
        if (suspends := bool(after.get("suspend"))) != bool(before.get("suspend")):
            with commanding():
                if (flow := Flow.objects.filter(id=record.target).first()) is None:
                    raise NotFound(f"there is no flow {record.target}")
                command_flow(request.user, flow, "suspend" if suspends else "resume")
        return record.target

    def remove(self, user: User, record: CustomObject) -> None:
        """A second abort would stop the steps that always run, so a flow that is halted is left to end."""
        if flow := Flow.objects.filter(id=record.target, finished_at=None, halt="").first():
            command_flow(user, flow, "abort")

    def load(self, targets: Collection[str]) -> Mapping[str, Flow]:
        return _by_id(Flow, targets)

    def progress(self, row: Flow, reader: Reader) -> Progress:
        details = {
            "id": str(row.id),
            "queue": row.queue or None,
            "steps": {phase.lower(): count for phase, count in row.step_counts.items()},
            "startTime": timestamp(row.started_at),
            "completionTime": timestamp(row.finished_at),
        }
        is_suspended = row.phase == FlowPhase.SUSPENDED
        return Progress(row.phase, "", row.message, row.finished_at is not None, is_suspended, details)


class _DeclaredHandler(Handler):
    model: type[JobTemplate | Schedule]

    def remove(self, user: User, record: CustomObject) -> None:
        if row := self.model.objects.filter(id=record.target, owner=user).first():
            remove(user, row)

    def load(self, targets: Collection[str]) -> Mapping[str, Any]:
        return _by_id(self.model, targets)


class TemplateHandler(_DeclaredHandler):
    model = JobTemplate

    def apply(self, request: Request) -> str:
        [applied] = apply_templates(request.user, [request.admitted()])
        if not JobTemplate.objects.filter(id=str(applied.id), owner=request.user).exists():
            raise _anothers(applied)
        return str(applied.id)

    def progress(self, row: JobTemplate, reader: Reader) -> Progress:
        return Progress("Ready", details={"id": str(row.id), "queue": row.queue})


class ScheduleHandler(_DeclaredHandler):
    model = Schedule

    def apply(self, request: Request) -> str:
        admitted, record = request.admitted(), request.record
        stored = (
            Schedule.objects.select_for_update().filter(namespace=record.namespace, name=record.name).first()
        )
        spec = admitted.manifest["spec"]
        if stored and record.applied and spec["suspend"] == bool(record.applied["spec"].get("suspend")):
            spec["suspend"] = stored.is_suspended  # a command from the pages stands until this field changes
        [applied] = apply_schedules(request.user, [admitted])
        if stored and stored.owner_id != request.user.pk:
            raise _anothers(applied)
        return str(applied.id)

    def progress(self, row: Schedule, reader: Reader) -> Progress:
        details = {
            "id": str(row.id),
            "queue": row.queue or None,
            "active": sorted(each.name for each in active_runs(row))[:_RUNS_SHOWN],
            "lastScheduleTime": timestamp(row.last_scheduled_at),
            "lastSuccessfulTime": timestamp(row.last_succeeded_at),
        }
        phase = "Suspended" if row.is_suspended else "Ready"
        return Progress(phase, "", row.message, is_suspended=row.is_suspended, details=details)


def _by_id(model: type[Flow | JobTemplate | Schedule], ids: Collection[str]) -> dict[str, Any]:
    return {str(each.id): each for each in model.objects.filter(id__in=ids)}


def _anothers(applied: Applied) -> Conflict:
    """A namespace that is an admin of a queue could otherwise replace what the queue's users have made."""
    return Conflict(f"another user has a {applied.kind} {applied.name} in this namespace; use another name")
