"""Jobs to whose pods a webhook adds scheduling gates, as Kueue's does.

Such a job is placed twice. The first time, its pods are created without a node, and its room is kept for a
short while as a nomination. Once enough gates have lifted, it is placed again, by the rules that the pods
have then, and those pods are bound.
"""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

import orjson

from batchyard.core.encoding import dump_json
from batchyard.jobs.lifecycle.dependencies import hidden_tasks
from batchyard.jobs.lifecycle.evictions import some_pods
from batchyard.jobs.lifecycle.transitions import dismiss
from batchyard.jobs.state import DeletionReason, JobState, PodState, task_of

GATED = "SchedulingGated"
GATE_ADDED = "a webhook adds scheduling gates, so it must be created without a node"
_HAS_GATES = "it has scheduling gates"
ROOM_KEPT = timedelta(seconds=15)
_PATIENCE = timedelta(minutes=10)


def is_gated(job: JobState) -> bool:
    """A dry run tries one pod of each task, so a refusal may be the first sign."""
    was_refused = any(pod.fate and pod.message == GATE_ADDED for pod in job.pods.values())
    return was_refused or any(each.get("gated") for each in (job.measured or {}).values())


def unplaced(job: JobState) -> list[PodState]:
    return [pod for pod in job.pods.values() if not pod.node and pod.is_member]


def note_gates(
    job: JobState, pod: PodState, gates: Iterable[str], spec: dict[str, Any] | None, now: datetime
) -> None:
    """Writes what the cluster says of a pod without a node into its row."""
    if pod.node or not pod.is_member:
        return
    if gates:
        job.change_pod(pod, reason=GATED, message=f"{_HAS_GATES}: {', '.join(gates)}")
    elif pod.ungated_spec is None:
        job.change_pod(pod, reason="", message="", ungated_spec=spec, placed_at=now)


def ready_pods(job: JobState) -> dict[str, list[PodState]]:
    """The pods that can be placed, if they are enough, by the task that the scheduler is to see.

    Pods of one task that were given different rules are tasks of their own, named after their first pod.
    """
    lifted = [pod for pod in unplaced(job) if pod.ungated_spec is not None]
    if not lifted or not _are_enough(job, lifted):
        return {}
    alike: dict[tuple[str, str], list[PodState]] = {}
    for pod in sorted(lifted, key=lambda pod: pod.index):
        alike.setdefault((pod.task, _rules(pod)), []).append(pod)
    parts = Counter(task for task, _ in alike)
    return {
        task if parts[task] == 1 else f"{task}/{pods[0].index}": pods for (task, _), pods in alike.items()
    }


def pods_meant(job: JobState, task: str) -> list[PodState]:
    """The ungated pods that the scheduler means by this task. Its first pod may have been placed since."""
    name, _, index = task.partition("/")
    pods = [pod for pod in job.pods.values() if pod.task == name and pod.ungated_spec is not None]
    rules = {_rules(pod) for pod in pods if pod.is_member and str(pod.index) == index}
    return [pod for pod in pods if not pod.node and pod.is_member and (not index or _rules(pod) in rules)]


def ungated_spec(job: JobState, task: str) -> dict[str, Any]:
    """The fields of the task's waiting pods that take the place of its template's."""
    return next((pod.ungated_spec or {} for pod in pods_meant(job, task)), {})


def dead_end(job: JobState, now: datetime) -> str:
    """Why the pods that wait must be made anew, if they must."""
    ready = ready_pods(job)
    for task in {task_of(name) for name in ready if name != task_of(name)}:
        if level := job.task(task).get("topology", {}).get("required"):
            return f"the pods of task {task} were ungated for different nodes, but must share one {level}"
    if not ready and (deadline := _deadline(job)) and now >= deadline:
        return f"{some_pods(_still_gated(job))} stayed gated long after the others were ungated"
    return ""


def settle_gates(job: JobState, now: datetime) -> datetime | None:
    """Returns when to look again."""
    if not (waiting := unplaced(job)):
        return None
    if not _are_enough(job, waiting) or not hidden_tasks(job).isdisjoint(pod.task for pod in waiting):
        dismiss(job, waiting, DeletionReason.ROLLED_BACK, now, "its gang lost other pods")
        return None
    if ready := ready_pods(job):
        _nominate_only(job, ready)
        return None
    kept_until = min(pod.placed_at for pod in waiting) + ROOM_KEPT
    if now >= kept_until:
        job.nominations = []
    return kept_until if job.nominations else _deadline(job)


def why_gated(job: JobState) -> str:
    if not (gated := _still_gated(job)) or (ready_pods(job) and not job.members()):
        return ""
    first = next((pod for pod in gated if pod.reason == GATED), None)
    names = first.message.removeprefix(_HAS_GATES) if first else ""
    return f"it waits for the scheduling gates of {some_pods(gated)} to be lifted{names}"


def _still_gated(job: JobState) -> list[PodState]:
    return [pod for pod in unplaced(job) if pod.ungated_spec is None]


def _are_enough(job: JobState, pods: list[PodState]) -> bool:
    offered = Counter(pod.task for pod in pods)
    staying = Counter(pod.task for pod in job.pods.values() if pod.is_staying)
    return job.is_enough(staying + offered) or (job.vacancies() - offered).keys() <= hidden_tasks(job)


def _deadline(job: JobState) -> datetime | None:
    """Kueue admits pods one by one, so two gangs can each hold part of a quota that has room for one."""
    measured = job.measured or {}
    lifted_at = [
        pod.placed_at
        for pod in unplaced(job)
        if pod.ungated_spec is not None and measured.get(pod.task, {}).get("gated")
    ]
    return max(lifted_at) + _PATIENCE * 2 ** min(job.bind_failures, 6) if lifted_at else None


def _nominate_only(job: JobState, ready: dict[str, list[PodState]]) -> None:
    """Passes the room that was kept to the pods that can be placed, and gives up the rest."""
    offered = Counter({task: len(pods) for task, pods in ready.items()})
    if Counter(task for task, *_ in job.nominations) <= offered:
        return
    nodes: dict[str, list[list[Any]]] = {}
    for task, *place in job.nominations:
        nodes.setdefault(task_of(task), []).append(place)
    job.nominations = [
        [task, *nodes[pod.task].pop()] for task, pods in ready.items() for pod in pods if nodes.get(pod.task)
    ]


def _rules(pod: PodState) -> str:
    return dump_json(pod.ungated_spec, option=orjson.OPT_SORT_KEYS).decode()
