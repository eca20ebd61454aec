"""When and how an adopted job ends."""

from datetime import datetime, timedelta

from batchyard.controller.adoption.tasks import ObservedGroup
from batchyard.jobs.lifecycle.transitions import stop
from batchyard.jobs.state import JobState, Phase, PodPhase, PodState

QUIET_SECONDS = 30.0  # a PodGroup never says that it is done, so its job ends after so long without pods


def conclude(job: JobState, group: ObservedGroup, now: datetime) -> None:
    """Ends, in place, a job that has no running or waiting pod, unless more pods may come."""
    workload, kind, rows = group.workload, job.adopted_spec["source"]["kind"], list(job.pods.values())
    if not group.is_complete or (workload and workload.is_owner and not workload.outcome):
        return
    if group.owner and not group.owner.is_listed:
        return
    if group.owner and group.owner.workload:  # the operator may remove workers once a launcher has succeeded
        workload, kind = group.owner.workload, group.owner.source.kind
    if workload and workload.outcome:
        phase, detail = workload.outcome
        failures = (row.exit_code for row in reversed(job.members()) if row.phase == PodPhase.FAILED)
        message = ": ".join(filter(None, (f"its {kind} has {phase.lower()}", detail)))
        stop(job, Phase(phase), message, now, 0 if phase == Phase.COMPLETED else next(failures, None))
        return
    drivers = {
        task["name"] for task in job.adopted_spec["tasks"] if kind == "Spark" and task["role"] == "driver"
    }
    if workload or (kind == "Spark" and not drivers):
        last = max([job.submitted_at, *filter(None, (row.finished_at for row in rows))])
        if now < (deadline := last + timedelta(seconds=QUIET_SECONDS)):
            job.due_at = deadline
            return
    elif kind not in ("PodGroup", "Spark") and rows:
        rows = [max(rows, key=lambda row: (row.finished_at or now, not row.is_member))]  # the owner has gone
    ended = [row for row in rows if row.is_member and (row.task in drivers or not drivers)]
    _end_as(job, ended, sum(group.succeeded.values()), now)


def _end_as(job: JobState, ended: list[PodState], succeeded_in_group: int, now: datetime) -> None:
    """`ended` has the pods that decide. The group may have had others, in an earlier job."""
    failed, needed = (
        [row for row in ended if row.phase == PodPhase.FAILED],
        max(1, job.adopted_spec.get("gangSize", 1)),
    )
    succeeded = sum(row.phase == PodPhase.SUCCEEDED for row in job.members())
    if not ended:
        stop(job, Phase.TERMINATED, "its pods were removed from the cluster", now)
    elif failed and len(ended) - len(failed) < needed:
        stop(
            job, Phase.FAILED, f"pod {failed[0].label} failed: {failed[0].message}", now, failed[0].exit_code
        )
    elif max(succeeded, succeeded_in_group) < needed:
        message = f"{succeeded} of the {needed} pods that it needs succeeded, and the rest were removed"
        stop(job, Phase.TERMINATED, message, now)
    else:
        stop(job, Phase.COMPLETED, f"{succeeded} of its pods succeeded", now, 0)
