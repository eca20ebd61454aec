"""Statuses as Volcano writes them. Its definitions prune any other field, and it leaves out what is empty."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Count

from batchyard.cluster.interface import Object
from batchyard.controller.objects.interface import Report
from batchyard.controller.objects.status import LONGEST_MESSAGE, timestamp
from batchyard.controller.volcano.inheritance import HELD_UNTIL
from batchyard.controller.volcano.manifests import JOB_ID, ROOT_QUEUE, was_begun_by_volcano, was_closed
from batchyard.jobs.models import Job, Pod
from batchyard.jobs.state import FINAL_PHASES, LIVE_PHASES, Phase, PodPhase
from batchyard.queues.admission import DEFAULT_QUEUE
from batchyard.queues.policy import current_policy
from batchyard.teams.queue_status import statuses

_CONDITIONS_KEPT = 100
_PENDING, _TERMINATING = "Pending", "Terminating"


def without_empty(status: Mapping[str, Any]) -> Object:
    return {key: value for key, value in status.items() if value}


def go_duration(seconds: float) -> str:
    minutes, rest = divmod(max(0, int(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes}m{rest}s" if hours else f"{minutes}m{rest}s" if minutes else f"{rest}s"


def job_status(report: Report) -> Object | None:
    record, previous, progress, job = report.record, report.previous, report.progress, report.row
    before = (previous.get("state") or {}).get("phase", "")
    is_volcanos = was_begun_by_volcano(report.object | {"status": previous})
    was_refused = (previous.get("controlledResources") or {}).get(JOB_ID) == ""  # which an edit may put right
    if before in FINAL_PHASES and not was_refused:
        return None
    if record.applied is None and is_volcanos:  # its pods may be running, so it keeps its phase
        return _entering(report, previous, before, record.reason, record.message)
    if record.applied is None:
        status = {"controlledResources": {JOB_ID: ""}} | previous
        phase: str = Phase.FAILED if record.is_final else Phase.PENDING
        return _entering(report, status, phase, record.reason, record.message)
    if progress is None:
        status = {key: previous[key] for key in previous.keys() - {"pending", "running", "terminating"}}
        status["controlledResources"] = {JOB_ID: record.target}
        phase = record.final_phase or Phase.TERMINATED
        return _entering(report, status, phase, "Deleted", "it has been deleted in Batchyard")
    if job.not_before == HELD_UNTIL:
        return _entering(report, previous, before or Phase.PENDING, progress.reason, progress.message)
    status = {
        **_pod_counts(job),
        "minAvailable": job.spec["minAvailable"],
        "retryCount": job.retries,
        "version": max(job.retries, previous.get("version", 0)),
        "controlledResources": {f"plugin-{name}": name for name in job.spec["plugins"]}
        | (previous.get("controlledResources") or {})
        | {JOB_ID: str(job.id)},
    }
    why = (record.reason, record.message) if record.reason else (progress.reason, progress.message)
    return _entering(report, status, progress.phase, *why, at=job.finished_at)


def _entering(
    report: Report, status: Object, phase: str, reason: str, message: str, at: datetime | None = None
) -> Object:
    """Times move only with the phase, or every look at a job would be a write."""
    previous, at = report.previous, at or report.now
    state, conditions = previous.get("state") or {}, previous.get("conditions") or []
    since, duration = state.get("lastTransitionTime"), previous.get("runningDuration")
    if state.get("phase") != phase:
        since, duration = timestamp(at), go_duration((at - report.record.created_at).total_seconds())
        conditions = [*conditions, {"status": phase, "lastTransitionTime": since}][-_CONDITIONS_KEPT:]
    state = {
        "phase": phase,
        "reason": reason,
        "message": message[:LONGEST_MESSAGE],
        "lastTransitionTime": since,
    }
    return without_empty(
        status | {"state": without_empty(state), "conditions": conditions, "runningDuration": duration}
    )


def _pod_counts(job: Job) -> Object:
    """Under Volcano a replica that waits for a node has a pod already, so it counts as pending."""
    by_task: dict[str, Counter[str]] = defaultdict(Counter)
    for (task, phase), count in _stored_pods(job).items():
        by_task[task][_PENDING if phase == PodPhase.BINDING else phase] += count
    terminating = sum(each.pop(_TERMINATING, 0) for each in by_task.values())
    for each in job.spec["tasks"] if job.phase in LIVE_PHASES else ():
        by_task[each["name"]][_PENDING] += each["replicas"] - by_task[each["name"]].total()
    total = sum(by_task.values(), Counter[str]())
    is_stopping = job.phase not in (*LIVE_PHASES, *FINAL_PHASES, Phase.ABORTED)
    return {
        **{phase.lower(): count for phase, count in total.items()},
        "terminating": terminating if is_stopping else 0,
        "taskStatusCount": {task: {"phase": dict(+each)} for task, each in by_task.items() if +each},
    }


def _stored_pods(job: Job) -> Counter[tuple[str, str]]:
    """By task and phase: the pods that count for the job, and those that it is stopping."""
    counts = Counter[tuple[str, str]]()
    if job.placements:
        rows = Pod.objects.filter(job=job).values_list("task", "phase", "fate", "dismissal", "gone")
        for task, phase, fate, dismissal, gone, count in rows.annotate(Count("id")).order_by():
            if not (fate or dismissal):
                counts[task, phase] += count
            elif not gone:
                counts[task, _TERMINATING] += count
    return counts


def job_expiry(report: Report) -> datetime | None:
    """When `ttlSecondsAfterFinished` ends, Volcano deletes the object itself."""
    seconds, state = (
        report.object.get("spec", {}).get("ttlSecondsAfterFinished"),
        report.previous.get("state") or {},
    )
    ended_at = report.row.finished_at if report.row else None
    if not report.row and state.get("phase") in FINAL_PHASES and "lastTransitionTime" in state:
        ended_at = datetime.fromisoformat(state["lastTransitionTime"])
    return ended_at + timedelta(seconds=seconds) if ended_at and seconds is not None else None


def queue_status(report: Report) -> Object:
    """Volcano counts PodGroups here, which are one for each job."""
    name = report.record.name
    if not (report.row or name == DEFAULT_QUEUE):
        state = "Open" if name == ROOT_QUEUE else "Unknown"
        # A refused queue that Volcano had closed must still be closed when it is accepted.
        return report.previous if was_closed(report.object) else {"state": state}
    figures, below = statuses([name])[name], current_policy().within(name)
    jobs = Job.objects.unfinished().filter(queue__in=below).values_list("phase").annotate(Count("id"))
    counts = Counter(dict(jobs.order_by()))
    return without_empty(
        {
            "state": figures["state"],
            "pending": counts[Phase.PENDING] + counts[Phase.RESTARTING],
            "running": counts[Phase.RUNNING],
            "allocated": figures.get("used"),
        }
    )
