"""Tasks that wait for others to be ready. Their pods may have a place, but are not created until then."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime

from batchyard.jobs.lifecycle.transitions import stop
from batchyard.jobs.spec import TaskSpec
from batchyard.jobs.state import Event, JobState, Phase, PodPhase


def blocked_tasks(job: JobState) -> set[str]:
    return {task["name"] for task in job.spec["tasks"] if "dependsOn" in task} - set(job.unblocked)


def hidden_tasks(job: JobState) -> set[str]:
    """A task that waits for others is placed with its gang if it is part of the minimum, and else later."""
    return set() if job.task_minimums_apply else blocked_tasks(job)


def release_tasks(job: JobState, now: datetime, may_fail: bool) -> None:
    """A task stays released while some pod of it is out. When all have to start anew, it waits anew."""
    dependent = [task["name"] for task in job.spec["tasks"] if "dependsOn" in task]
    if not dependent:
        return
    members, vacancies, before = job.members(), job.vacancies(), job.unblocked
    ready = Counter(pod.task for pod in members if pod.phase == PodPhase.SUCCEEDED or pod.ready)
    failed = Counter(pod.task for pod in members if pod.phase == PodPhase.FAILED)
    out = {pod.task for pod in members if not pod.has_ended}
    job.unblocked = [
        name
        for name in dependent
        if (name in before and (name in out or name not in vacancies))
        or _holds(job, name, lambda task: ready[task["name"]] >= task["minAvailable"])
    ]
    for name in dependent:
        if name in job.unblocked:
            if name not in before:
                _release(job, name, now)
        elif may_fail and not _holds(
            job, name, lambda task: task["replicas"] - failed[task["name"]] >= task["minAvailable"]
        ):
            first = next(pod for pod in members if pod.phase == PodPhase.FAILED)
            message = f"task {name} can never start, since pod {first.label} failed: {first.message}"
            stop(job, Phase.FAILED, message, now, first.exit_code)
            return


def _release(job: JobState, task: str, now: datetime) -> None:
    job.waiting_since = job.waiting_since and now
    job.events.append(Event(now, "TaskReleased", f"task {task} may start"))
    for pod in job.members():
        if pod.held and pod.task == task:
            job.change_pod(pod, held=False, placed_at=now)


def _holds(job: JobState, name: str, test: Callable[[TaskSpec], bool]) -> bool:
    depends_on = job.task(name)["dependsOn"]
    return (any if depends_on["iteration"] == "any" else all)(
        test(job.task(each)) for each in depends_on["name"]
    )
