"""What a job's row says about its pods, for those who read no further."""

from collections import Counter

from batchyard.jobs.evictions import some_of, some_pods
from batchyard.jobs.state import STOPPING_PHASES, JobState, Phase, PodPhase, PodState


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
    """What the job's own pods keep it waiting for."""
    if job.phase in (*STOPPING_PHASES, Phase.RESTARTING):
        left = [pod for pod in job.pods.values() if pod.holds_space and pod.dismissal]
        nodes = some_of(sorted({pod.node for pod in left}))
        return "Stopping", f"it waits for {some_pods(left)} to stop, on {nodes}"
    troubled = next((pod for pod in members if pod.message and not pod.has_ended), None)
    if job.phase == Phase.RUNNING and troubled:
        return "PodNotRunning", f"pod {troubled.label} is not running: {troubled.message}"
    if job.phase != Phase.PENDING or not job.is_enough(Counter(pod.task for pod in members)):
        return "", ""
    if troubled:
        return "Starting", f"pod {troubled.label} is placed, but has not started: {troubled.message}"
    if held := next((pod for pod in members if pod.held), None):
        awaited = ", ".join(job.task(held.task)["dependsOn"]["name"])
        return "Starting", f"its pods are placed; task {held.task} waits for {awaited} to be ready"
    return "Starting", "its pods are placed and starting"
