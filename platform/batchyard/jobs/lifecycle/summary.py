"""What a job's row says about its pods, for those who read no further."""

from collections import Counter

from batchyard.jobs.lifecycle.evictions import some_of, some_pods
from batchyard.jobs.lifecycle.gates import GATED, why_gated
from batchyard.jobs.lifecycle.policies import is_policy_pending, may_complete_by_policy
from batchyard.jobs.state import LIVE_PHASES, STOPPING_PHASES, JobState, Phase, PodPhase, PodState


def summarise(job: JobState) -> None:
    members = job.members()
    count_pods(job, members, job.replicas)
    if not job.not_before:
        job.reason_code, job.reason = _hindrance(job, members)


def count_pods(job: JobState, members: list[PodState], total: int) -> None:
    phases = Counter(pod.phase for pod in members)
    job.counts = {
        "total": total,
        "starting": phases[PodPhase.BINDING] + phases[PodPhase.PENDING],
        "running": phases[PodPhase.RUNNING],
        "succeeded": phases[PodPhase.SUCCEEDED],
        "failed": phases[PodPhase.FAILED],
    }


def _hindrance(job: JobState, members: list[PodState]) -> tuple[str, str]:
    """What the job's own pods, or its `after`, keep it waiting for."""
    if job.phase in (*STOPPING_PHASES, Phase.RESTARTING):
        left = [pod for pod in job.pods.values() if pod.holds_space and pod.dismissal]
        nodes = some_of(sorted({pod.node for pod in left}))
        return "Stopping", f"it waits for {some_pods(left)} to stop, on {nodes}"
    if job.awaited and job.phase == Phase.PENDING:
        return "AwaitingDependency", f"it waits for {job.awaited}"
    has_failure = job.phase in LIVE_PHASES and job.counts["failed"] > 0
    if has_failure and not job.can_succeed:
        return "PodFailed", _why_it_goes_on(job, members)
    troubled = next((pod for pod in members if pod.message and not pod.has_ended), None)
    if job.phase == Phase.RUNNING and troubled:
        return "PodNotRunning", f"pod {troubled.label} is not running: {troubled.message}"
    if gated := why_gated(job):
        return GATED, gated
    if has_failure and job.phase == Phase.RUNNING and not job.vacancies():
        return "PodFailed", _why_it_goes_on(job, members)
    if job.phase != Phase.PENDING or not job.is_enough(Counter(pod.task for pod in members)):
        return "", ""
    if troubled:
        return "Starting", f"pod {troubled.label} is placed, but has not started: {troubled.message}"
    if held := next((pod for pod in members if pod.held), None):
        awaited = ", ".join(job.task(held.task)["dependsOn"]["name"])
        return "Starting", f"its pods are placed; task {held.task} waits for {awaited} to be ready"
    return "Starting", "its pods are placed and starting"


def _why_it_goes_on(job: JobState, members: list[PodState]) -> str:
    first, left = job.first_failure(), [pod for pod in members if not pod.has_ended]
    if job.can_succeed:
        outlook = "enough of its other pods can still succeed"
    elif is_policy_pending(job):
        outlook = "a policy waits for its timeout"
    elif may_complete_by_policy(job):
        outlook = f"it waits for {some_pods(left)}, since a policy may still complete it"
    else:
        outlook = f"it can no longer succeed, and waits for {some_pods(left)} to end"
    return f"pod {first.label} failed: {first.message}; {outlook}"
