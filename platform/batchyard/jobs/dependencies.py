"""Tasks that wait for others to be ready. Their pods may have a place, but are not created until then."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime
from typing import Any

from batchyard.jobs.state import Event, JobState, Phase, PodPhase
from batchyard.jobs.transitions import stop


def blocked_tasks(job: JobState) -> set[str]:
    return {task["name"] for task in job.spec["tasks"] if "dependsOn" in task} - set(job.unblocked)


def release_tasks(job: JobState, now: datetime) -> None:
    members = job.members()
    if not members:
        job.unblocked = []
    ready = Counter(pod.task for pod in members if pod.phase == PodPhase.SUCCEEDED or pod.ready)
    failed = Counter(pod.task for pod in members if pod.phase == PodPhase.FAILED)
    for name in sorted(blocked_tasks(job)):
        if _holds(job, name, lambda task: ready[task["name"]] >= task["minAvailable"]):
            job.unblocked = [*job.unblocked, name]
            job.waiting_since = job.waiting_since and now
            if members:
                job.events.append(Event(now, "TaskReleased", f"task {name} may start"))
            for pod in members:
                if pod.held and pod.task == name:
                    job.change_pod(pod, held=False, placed_at=now)
        elif not _holds(
            job, name, lambda task: task["replicas"] - failed[task["name"]] >= task["minAvailable"]
        ):
            first = next(pod for pod in members if pod.phase == PodPhase.FAILED)
            message = f"task {name} can never start, since pod {first.label} failed: {first.message}"
            stop(job, Phase.FAILED, message, now, first.exit_code)
            return


def _holds(job: JobState, name: str, test: Callable[[dict[str, Any]], bool]) -> bool:
    depends_on = job.task(name)["dependsOn"]
    return (any if depends_on["iteration"] == "any" else all)(
        test(job.task(each)) for each in depends_on["name"]
    )
