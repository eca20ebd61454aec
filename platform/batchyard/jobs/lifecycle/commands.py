"""What a user can tell a job to do, as pure functions. One that is done already changes nothing."""

from collections.abc import Sequence
from datetime import datetime

from batchyard.core.errors import Conflict, Invalid
from batchyard.jobs.admission import MAX_PODS, host_name_problem
from batchyard.jobs.admission.edits import changes_between
from batchyard.jobs.lifecycle import gates, transitions
from batchyard.jobs.pods.manifest import own_claims
from batchyard.jobs.spec import JobSpec
from batchyard.jobs.state import (
    ACTIVE_PHASES,
    FINAL_PHASES,
    SUSPENDED_PHASES,
    Auxiliary,
    DeletionReason,
    Event,
    JobState,
    Phase,
    PodPhase,
)
from batchyard.manifests.field import nearest


def cancel(job: JobState, by: str, now: datetime) -> JobState:
    if job.phase in (Phase.TERMINATING, Phase.TERMINATED):
        return job
    job = _changeable(job, "cancelled")
    transitions.stop(job, Phase.TERMINATING, f"cancelled by {by}", now)
    return job


def complete(job: JobState, by: str, now: datetime) -> JobState:
    if job.phase in (Phase.COMPLETING, Phase.COMPLETED):
        return job
    job = _changeable(job, "completed")
    transitions.stop(job, Phase.COMPLETING, f"completed by {by}", now, 0)
    return job


def delete(job: JobState, by: str, now: datetime) -> JobState:
    job = cancel(job, by, now).copy() if job.phase in (*ACTIVE_PHASES, *SUSPENDED_PHASES) else job.copy()
    job.deleted_at = now
    return job


def clean_up(job: JobState, by: str, now: datetime) -> JobState:
    """Stops the job if need be, and removes what it has in the cluster. Its history and logs stay."""
    job = (job if job.finished_at else cancel(job, by, now)).copy()
    job.is_expired = True
    return job


def clean_up_pods(job: JobState, by: str, now: datetime) -> JobState:
    """Like `clean_up`, but keeps the claims that were created for the job."""
    if not (job.auxiliary and own_claims(job)):
        return clean_up(job, by, now)
    job = (job if job.finished_at else cancel(job, by, now)).copy()
    job.pods_expired = True
    return job


def take_over_claims(job: JobState, by: str, now: datetime, stem: str) -> JobState:
    """Gives a new job an earlier job's claims. They are relabelled at once, so that they outlive that job."""
    job = job.copy()
    job.claim_stem, job.auxiliary = stem, Auxiliary.ALL
    return job


def suspend(job: JobState, by: str, now: datetime) -> JobState:
    if job.phase in SUSPENDED_PHASES:
        return job
    job = _changeable(job, "suspended")
    transitions.stop(job, Phase.ABORTING, f"suspended by {by}", now)
    return job


def resume(job: JobState, by: str, now: datetime) -> JobState:
    """Pods that have succeeded do not run again."""
    if job.phase in ACTIVE_PHASES:
        return job
    job = _changeable(job, "resumed")
    again = [pod for pod in job.pods.values() if not (pod.is_member and pod.phase == PodPhase.SUCCEEDED)]
    transitions.restart(job, again, f"resumed by {by}", now)
    return job


def restart(job: JobState, by: str, now: datetime) -> JobState:
    job = _changeable(job, "restarted")
    transitions.restart(job, job.pods.values(), f"restarted by {by}", now)
    return job


def reprioritise(
    job: JobState, by: str, now: datetime, name: str, priority: int, may_evict: bool
) -> JobState:
    """An empty name stands for the default priority."""
    job = _changeable(job, "given another priority")
    if (job.spec.get("priorityClassName", ""), job.priority, job.may_evict) != (name, priority, may_evict):
        message = f"from {job.priority} to {priority} ({name or 'the default'}) by {by}"
        job.events.append(Event(now, "Reprioritised", message))
        job.spec, job.priority, job.may_evict = job.spec | {"priorityClassName": name}, priority, may_evict
        if not name:
            del job.spec["priorityClassName"]
    return job


def scale(job: JobState, by: str, now: datetime, replicas: int, task: str | None = None) -> JobState:
    """Scaling down stops the highest indices."""
    job, names = _changeable(job, "scaled"), [each["name"] for each in job.spec["tasks"]]
    if task is None and len(names) > 1:
        raise Invalid(f"job {job.name} has the tasks {', '.join(names)}; say which to scale")
    if (task := task or names[0]) not in names:
        raise Invalid(f"job {job.name} has no task {task}{nearest(task, names)}")
    before = job.task(task)
    others = job.replicas - before["replicas"]
    least = max(job.spec["minAvailable"], job.spec.get("minSuccess", 0)) - others
    least = max(least, before["minAvailable"] if job.task_minimums_apply else 0)
    if not least <= replicas <= MAX_PODS - others:
        raise Conflict(
            f"task {task} of job {job.name} can have from {least} to {MAX_PODS - others:,} replicas"
        )
    if problem := host_name_problem(job.name, task, replicas):
        raise Conflict(f"the job's name {problem}")
    if replicas != before["replicas"]:
        after = before | {"replicas": replicas, "minAvailable": min(before["minAvailable"], replicas)}
        job.spec = job.spec | {"tasks": [after if each is before else each for each in job.spec["tasks"]]}
        surplus = [pod for pod in job.pods.values() if pod.task == task and pod.index >= replicas]
        surplus += gates.unplaced(job)  # they have not run, and were told the old size
        transitions.dismiss(job, surplus, DeletionReason.SCALED_DOWN, now, f"scaled down by {by}")
        transitions.answer(job, surplus)
        job.events.append(
            Event(now, "Scaled", f"task {task} from {before['replicas']} to {replicas} by {by}")
        )
    return job


def check_editable(job: JobState) -> None:
    _changeable(job, "edited")
    if any(pod.holds_space for pod in job.pods.values()):
        is_stopping = not any(pod.holds_space for pod in job.members())
        remedy = "try again once they have stopped" if is_stopping else "suspend it, edit it and resume it"
        raise Conflict(f"job {job.name} has pods on nodes, so it cannot be edited; {remedy}")


def edit(job: JobState, by: str, now: datetime, spec: JobSpec, warnings: Sequence[str] = ()) -> JobState:
    """The job keeps its place in its own queue's line, and joins another queue's at the end."""
    check_editable(job)
    if not (changes := changes_between(job.spec, spec)):
        return job
    job = job.copy()
    told = (f"{key} from {old or 'none'} to {new or 'none'}" for key, (old, new) in changes.items())
    job.events.append(Event(now, "Edited", "; ".join([f"{', '.join(told)} by {by}", *warnings])))
    if spec["queue"] != job.queue:
        job.queue, job.queued_at, job.waiting_since = spec["queue"], now, None
    # Without its measurement the job is not placed, and the reconciler drops a decision that is under way.
    job.spec, job.measured, job.nominations, job.diagnosis_id = spec, None, [], None
    if job.reason_code == "ClusterRefused":  # the refusal was of the pods as they were
        job.not_before, job.bind_failures = None, 0
    transitions.dismiss(job, gates.unplaced(job), DeletionReason.REPLACED, now, f"edited by {by}")
    return job


def follow_verdict(job: JobState, now: datetime, awaited: str, obstacle: str) -> JobState:
    """Acts on how the job's `after` stands. A job that has waited joins its queue's line at the end."""
    job = job.copy()
    if job.phase not in (*ACTIVE_PHASES, *SUSPENDED_PHASES):
        return job
    if obstacle:
        transitions.stop(job, Phase.TERMINATING, f"it can never run: {obstacle}", now)
    elif job.awaited and not awaited:
        job.events.append(Event(now, "Released", f"it has waited for {job.awaited}"))
        job.queued_at, job.waiting_since = now, None
    job.awaited = awaited
    return job


def _changeable(job: JobState, verb: str) -> JobState:
    if job.phase in (*FINAL_PHASES, Phase.COMPLETING, Phase.TERMINATING):
        hint = "; clone it to run it again" if verb in ("restarted", "resumed") else ""
        raise Conflict(f"job {job.name} is {job.phase}, so it cannot be {verb}{hint}")
    return job.copy()
