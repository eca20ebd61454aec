"""A job's policies. An event is a condition that holds of its pods, so none can be missed."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from batchyard.core.backoff import backoff
from batchyard.jobs.lifecycle.transitions import answer, dismiss, restart, stop
from batchyard.jobs.spec import LifecyclePolicy, TaskSpec
from batchyard.jobs.state import (
    ACTIVE_PHASES,
    DeletionReason,
    Disruption,
    JobState,
    Phase,
    PodPhase,
    PodState,
)

MAX_BACKOFF_SECONDS = 300
DEFAULT_RESTARTS = 3
_SCHEDULERS_CHANCE = timedelta(seconds=5)  # to make a gang whole, before it counts as Unknown
_STOPS = {"AbortJob": Phase.ABORTING, "TerminateJob": Phase.TERMINATING, "CompleteJob": Phase.COMPLETING}


class Condition(NamedTuple):
    event: str
    since: datetime
    cause: str
    task: str = ""
    pods: tuple[PodState, ...] = ()
    exit_code: int | None = None


class Match(NamedTuple):
    due: datetime
    condition: Condition
    policy: LifecyclePolicy
    place: str  # where the policy stands in the manifest


def apply_policies(job: JobState, now: datetime) -> datetime | None:
    """Acts on what is due. Returns when the next match will be, if one waits for its timeout."""
    if not (job.spec["policies"] or any(task["policies"] for task in job.spec["tasks"])):
        return None
    _restart_whole_if_evicted(job, now)
    while job.phase in ACTIVE_PHASES:  # each action answers the pods that called for it
        matches = _matches(job, now)
        if not (due := [each for each in matches if each.due <= now]):
            return min((each.due for each in matches), default=None)
        first = min(due, key=_precedence)
        # Pods that fail together, as on a lost node, use one retry between them.
        incident = first.place, _budget(job, first)
        _act(job, first, [each for each in due if (each.place, _budget(job, each)) == incident], now)
    return None


def is_policy_pending(job: JobState) -> bool:
    """After `apply_policies`, whatever still matches waits for its timeout."""
    return bool(_matches(job.copy(), job.submitted_at))


def _matches(job: JobState, now: datetime) -> list[Match]:
    matches = (match for each in _conditions(job, now) if (match := _match(job, each)))
    return [each for each in matches if each.policy["action"] != "ResumeJob"]  # the job is running already


def charge_kubelet_evictions(job: JobState, pods: list[PodState], now: datetime) -> None:
    """A pod that outgrows its node will do so again, so its replacement uses a retry.

    The pods have just been lost. Those that a policy acts on at once are left to it.
    """
    by_budget: dict[str, list[Match]] = {}
    for pod in (job.pods[each.id] for each in pods):
        cause = f"pod {pod.label} was evicted by its kubelet: {pod.message}"
        condition = Condition("PodEvicted", now, cause, pod.task, (pod,), pod.exit_code)
        own = None if pod.answered else _match(job, condition)
        if not own or own.due > now or own.policy["action"] == "ResumeJob":
            match = Match(now, condition, {"action": "RestartPod"}, "")
            by_budget.setdefault(_budget(job, match)[0], []).append(match)
    for first, *others in by_budget.values():
        alike = [pod for each in (first, *others) for pod in each.condition.pods]
        if job.phase not in ACTIVE_PHASES:
            return
        if _retry(job, first, alike, now):
            for pod in alike:  # a policy with a timeout still acts if the replacement does not run
                job.change_pod(pod, answered=pod.answered)
            continue
        for pod in alike:  # with no retry left, the pod counts as failed
            job.change_pod(pod, fate="", dismissal="", dismissed_at=None, answered=True)
        if not job.can_succeed:
            _fail_for_lack_of_retries(job, first, now)


def restart_drained_gang(job: JobState, pods: list[PodState], now: datetime) -> None:
    """The pods have just been lost. Unless a policy decides, a gang that a drain has broken starts again.

    The pods that are left would otherwise wait for the missing one, or fail for lack of it.
    """
    lost = (job.pods[each.id] for each in pods)
    drained = [pod for pod in lost if pod.was_drained and not pod.answered]
    unruled = [pod for pod in drained if not _action_on(job, "PodEvicted", pod.task)]
    others = [pod for pod in job.members() if pod.phase != PodPhase.SUCCEEDED]
    if unruled and others and job.phase in ACTIVE_PHASES:
        _restart_for_a_drain(job, [*drained, *others], unruled[0], now)


def _restart_for_a_drain(job: JobState, pods: list[PodState], drained: PodState, now: datetime) -> None:
    delay = (job.not_before - now).total_seconds() if job.not_before else 1  # a backoff that has begun holds
    restart(job, pods, f"pod {drained.label} was drained from {drained.node}; no retry is used", now, delay)


def may_complete_by_policy(job: JobState) -> bool:
    """Whether a task that has no failed pod would complete the job, however its other tasks fare."""
    failed = {pod.task for pod in job.members() if pod.phase == PodPhase.FAILED}
    tasks = (task["name"] for task in job.spec["tasks"] if task["replicas"] and task["name"] not in failed)
    return any(_action_on(job, "TaskCompleted", task) == "CompleteJob" for task in tasks)


def may_restart_for_a_loss(job: JobState) -> bool:
    tasks = {pod.task for pod in job.members() if not pod.has_ended}
    return any(_action_on(job, "PodEvicted", task) in ("RestartJob", "RestartTask") for task in tasks)


def _action_on(job: JobState, event: str, task: str) -> str:
    match = _match(job, Condition(event, job.submitted_at, "", task))
    return match.policy["action"] if match else ""


def _precedence(match: Match) -> tuple[object, ...]:
    """A lost pod comes first, since its loss may have made the others fail. In a tie, stopping wins."""
    return match.condition.event != "PodEvicted", match.due, match.policy["action"] not in _STOPS, match.place


def _conditions(job: JobState, now: datetime) -> Iterator[Condition]:
    members = job.members()
    running = {(pod.task, pod.index) for pod in members if pod.has_started}
    for pod in list(job.pods.values()):
        if pod.answered:
            continue
        if pod.fate == Disruption.LOST and (pod.task, pod.index) in running:
            answer(job, [pod])
        elif pod.fate == Disruption.LOST:
            since = pod.dismissed_at or now
            yield Condition("PodEvicted", since, f"pod {pod.label} was lost: {pod.message}", pod.task, (pod,))
        elif pod.is_staying and pod.phase == PodPhase.FAILED:
            cause = f"pod {pod.label} failed: {pod.message}"
            yield Condition(
                "PodFailed", min(pod.finished_at or now, now), cause, pod.task, (pod,), pod.exit_code
            )
        elif pod.is_staying and not pod.has_started and not pod.held:
            yield Condition("PodPending", pod.placed_at, f"pod {pod.label} has not started", pod.task, (pod,))
    for task in job.spec["tasks"]:
        yield from _task_conditions(task, [pod for pod in members if pod.task == task["name"]], now)
    is_stopping = any(pod.is_stopping for pod in job.pods.values())
    is_broken = any(pod.holds_space for pod in members) and not job.is_enough(
        Counter(pod.task for pod in members)
    )
    if (
        is_broken
        and job.waiting_since
        and job.started_at
        and not is_stopping
        and job.phase != Phase.RESTARTING
    ):
        ends = (pod.finished_at for pod in job.pods.values() if pod.dismissal and pod.finished_at)
        since = max([job.waiting_since, *ends]) + _SCHEDULERS_CHANCE
        yield Condition("Unknown", since, "some of its pods run, but its gang cannot be made whole")


def _task_conditions(task: TaskSpec, pods: list[PodState], now: datetime) -> Iterator[Condition]:
    if all(pod.answered for pod in pods):
        return
    name, phases = task["name"], Counter(pod.phase for pod in pods)
    ended_at = min(max((pod.finished_at for pod in pods if pod.finished_at), default=now), now)
    if phases[PodPhase.SUCCEEDED] == task["replicas"]:
        yield Condition("TaskCompleted", ended_at, f"task {name} has completed", name, tuple(pods))
    crashing = [pod for pod in pods if pod.restarts and not pod.has_ended]
    restarts = sum(pod.restarts for pod in crashing)
    if restarts >= max(1, task.get("failAfterRestarts", task.get("maxRetry", DEFAULT_RESTARTS))):
        since = max(pod.restarted_at or now for pod in crashing)
        yield Condition("TaskFailed", since, f"task {name} has restarted {restarts} times", name, tuple(pods))
    elif phases[PodPhase.FAILED] > task["replicas"] - task["minAvailable"]:
        first = next(pod for pod in pods if pod.phase == PodPhase.FAILED)
        cause = f"task {name} failed with pod {first.label}: {first.message}"
        yield Condition("TaskFailed", ended_at, cause, name, tuple(pods), first.exit_code)


def _match(job: JobState, condition: Condition) -> Match | None:
    """The task's policies and then the job's; the first that matches decides."""
    own = job.task(condition.task)["policies"] if condition.task else []
    for owner, policies in ((condition.task, own), ("", job.spec["policies"])):
        for number, policy in enumerate(policies):
            if _applies(job, policy, condition):
                timeout = policy.get("timeout", 0)
                due = condition.since + timedelta(seconds=timeout)
                return Match(due, condition, policy, f"{owner}#{number}")
    return None


def _applies(job: JobState, policy: LifecyclePolicy, condition: Condition) -> bool:
    if "exitCode" in policy:
        return condition.event == "PodFailed" and condition.exit_code == policy["exitCode"]
    if condition.event == "PodPending" and "timeout" not in policy:
        return False
    if condition.event in policy["events"]:
        return True
    # `*` means trouble to whoever pairs it with a restart: work that has succeeded is not run again.
    return "*" in policy["events"] and not (
        condition.event == "TaskCompleted" and "Restart" in policy["action"]
    )


def _act(job: JobState, match: Match, alike: list[Match], now: datetime) -> None:
    condition, action = match.condition, match.policy["action"]
    if action in _STOPS:
        answer(job, condition.pods)
        code = 0 if action == "CompleteJob" else condition.exit_code
        stop(job, _STOPS[action], f"{condition.cause}, and its policy is {action}", now, code)
        return
    pods = {pod.id: pod for each in alike for pod in _pods_to_restart(job, each)}.values()
    if condition.event == "PodEvicted" and condition.pods[0].was_drained:
        _restart_for_a_drain(job, list(pods), condition.pods[0], now)
    elif not _retry(job, match, list(pods), now):
        _fail_for_lack_of_retries(job, match, now)


def _retry(job: JobState, match: Match, pods: list[PodState], now: datetime) -> bool:
    """False if no retry is left."""
    condition, (budget, limit) = match.condition, _budget(job, match)
    used = job.retries_used.get(budget, 0)
    if job.phase == Phase.RESTARTING and job.not_before and used:  # nothing has run again yet, so it joins in
        dismiss(job, pods, DeletionReason.RESTARTED, now, condition.cause)
        answer(job, pods)
    elif used >= limit:
        return False
    else:
        job.retries, job.retries_used = job.retries + 1, job.retries_used | {budget: used + 1}
        delay = backoff(used, 1, MAX_BACKOFF_SECONDS)
        restart(job, pods, f"{condition.cause}; retry {used + 1} of {limit} after {delay:g} s", now, delay)
    return True


def _fail_for_lack_of_retries(job: JobState, match: Match, now: datetime) -> None:
    message = f"{match.condition.cause}; no retry is left of {_budget(job, match)[1]}"
    stop(job, Phase.FAILED, message, now, match.condition.exit_code)


def _pods_to_restart(job: JobState, match: Match) -> list[PodState]:
    condition, action = match.condition, match.policy["action"]
    if action == "RestartPod" and condition.event.startswith("Pod"):
        return list(condition.pods)
    is_whole = action == "RestartJob" or not condition.task
    return [pod for pod in job.pods.values() if is_whole or pod.task == condition.task]


def _budget(job: JobState, match: Match) -> tuple[str, int]:
    """The nearest maxRetry counts: the policy's, the task's or the job's. Each has its own count."""
    task = match.condition.task
    if "maxRetry" in match.policy:
        return match.place, match.policy["maxRetry"]
    if task and "maxRetry" in job.task(task):
        return task, job.task(task)["maxRetry"]
    return "", job.spec["maxRetry"]


def _restart_whole_if_evicted(job: JobState, now: datetime) -> None:
    """A job that restarts whole when it loses a pod does so for our evictions too, at no cost."""
    evicted = [
        pod for pod in job.pods.values() if pod.dismissal == DeletionReason.EVICTED and not pod.answered
    ]
    if not evicted or any(pod.eviction for pod in job.members()):
        return
    answer(job, evicted)
    match = _match(job, Condition("PodEvicted", now, "", evicted[0].task))
    if match and match.policy["action"] == "RestartJob" and all(pod.has_ended for pod in job.members()):
        dismiss(job, job.members(), DeletionReason.RESTARTED, now)
