"""Job objects."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from uuid import UUID

from batchyard.accounts.models import User
from batchyard.cluster.interface import Object
from batchyard.controller.objects.edits import commanding, specs_of
from batchyard.controller.objects.interface import Handler, Progress, Request
from batchyard.controller.objects.status import timestamp
from batchyard.custom_resources.models import CustomObject
from batchyard.jobs.lifecycle import commands
from batchyard.jobs.management import Command, change_all, change_job
from batchyard.jobs.models import Job
from batchyard.jobs.reasons import why_waiting
from batchyard.jobs.redaction import Reader
from batchyard.jobs.state import SUSPENDED_PHASES
from batchyard.jobs.submission import submit_jobs
from batchyard.queues.policy import current_policy

_RULE = "an edit can only change a task's replicas, suspend and priorityClassName"


class JobHandler(Handler):
    runs_once = True

    def apply(self, request: Request) -> str:
        if request.record.applied is None:
            return str(submit_jobs(request.user, [request.admitted()])[0][0].id)
        before, after = specs_of(request, _drop_editable, _RULE)
        with commanding():
            for command in _commands_for(request, before, after):
                change_job(command, request.user, UUID(request.record.target))
        return request.record.target

    def remove(self, user: User, record: CustomObject) -> None:
        if Job.objects.unfinished().filter(id=record.target).exists():
            change_all({UUID(record.target): commands.cancel}, "the deletion of its object")

    def load(self, targets: Collection[str]) -> Mapping[str, Job]:
        return {str(job.id): job for job in Job.objects.filter(id__in=targets).select_related("diagnosis")}

    def progress(self, row: Job, reader: Reader) -> Progress:
        reason, counts = why_waiting(row, reader), row.counts
        placed = {key: counts.get(key, 0) for key in ("running", "succeeded", "failed")}
        details = {
            "id": str(row.id),
            "queue": row.queue,
            "priority": row.priority,
            "total": counts["total"],
            "pending": 0 if row.finished_at else max(0, counts["total"] - sum(placed.values())),
            **placed,
            "retries": row.retries,
            "evictions": row.evictions,
            "exitCode": row.exit_code,
            "startTime": timestamp(row.started_at),
            "completionTime": timestamp(row.finished_at),
        }
        return Progress(
            row.phase,
            reason.code,
            reason.message or row.message,
            row.finished_at is not None,
            row.phase in SUSPENDED_PHASES,
            details,
            row.diagnosis_id or "" if reason.code and not row.reason else "",
        )


def _drop_editable(spec: Object) -> None:
    spec.pop("suspend", None)
    spec.pop("priorityClassName", None)
    for task in spec["tasks"]:
        task.pop("replicas", None)


def _commands_for(request: Request, before: Object, after: Object) -> Iterator[Command]:
    """Only for what the edit has changed, so that commands from elsewhere stand."""
    suspends, was_suspended = bool(after.get("suspend")), bool(before.get("suspend"))
    if suspends and not was_suspended:
        yield commands.suspend
    if (name := after.get("priorityClassName") or "") != (before.get("priorityClassName") or ""):
        priority, may_evict = current_policy().rank(request.manifest["spec"]["priorityClassName"])
        yield partial(commands.reprioritise, name=name, priority=priority, may_evict=may_evict)
    changed = [
        (_replicas(old) - _replicas(new), place)
        for place, (old, new) in enumerate(zip(before["tasks"], after["tasks"], strict=True))
        if _replicas(old) != _replicas(new)
    ]
    for _, place in sorted(changed):  # growth comes first, so that the job keeps its minimum throughout
        task = request.admitted().manifest["spec"]["tasks"][place]
        yield partial(commands.scale, replicas=task["replicas"], task=task["name"])
    if was_suspended and not suspends:
        yield commands.resume


def _replicas(task: Object) -> int:
    return 1 if task.get("replicas") is None else int(task["replicas"])
