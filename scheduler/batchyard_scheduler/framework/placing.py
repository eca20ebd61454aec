"""Placing all the pods that a job needs at once."""

from bisect import bisect_left

from batchyard_scheduler.framework.attempt import Attempt
from batchyard_scheduler.framework.plugin import Need, Plugin
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.statement import Statement
from batchyard_scheduler.model.job import Job, Task
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import add_to, sum_of


def place_need(session: Session, statement: Statement, need: Need) -> Reason | None:
    """On a refusal, the statement is left as it was."""
    job = statement.job
    if reason := session.first(Plugin.admit, session, job, least_request(session, job, need)):
        return reason
    checkpoint = statement.checkpoint()
    if reason := _place_in_order(session, statement, need, session.tasks_in_order(job)):
        statement.rollback(checkpoint)
    return reason


def least_request(session: Session, job: Job, need: Need) -> dict[str, int]:
    """What meeting `need` takes, whichever tasks supply its free choice of pods."""
    request = sum_of((task.shape.request, need.by_task.get(task.name, 0)) for task in job.tasks)
    if need.any_task:
        holding = session.snapshot.holding(job.id)
        choices = [
            task.shape.request for task in job.tasks if holding.vacant(task) > need.by_task.get(task.name, 0)
        ]
        smallest = {name: min(choice.get(name, 0) for choice in choices) for name in choices[0]}
        add_to(request, smallest, need.any_task)
    return request


def _place_in_order(session: Session, statement: Statement, need: Need, tasks: list[Task]) -> Reason | None:
    job, placed = statement.job, 0
    for task in tasks:
        if count := need.by_task.get(task.name, 0):
            attempt = Attempt(session, job, task)
            done = attempt.place(statement, count)
            placed += done
            if done < count:
                return _misfit(attempt, placed, need)

    reason = None
    for task in tasks:
        count = min(need.total - placed, session.snapshot.holding(job.id).vacant(task))
        if not count:
            continue
        admitted, refusal = _admitted(session, job, task, count)
        attempt = Attempt(session, job, task)
        done = attempt.place(statement, admitted)
        placed += done
        if done < count:
            reason = _either(reason, _misfit(attempt, placed, need) if done < admitted else refusal)
    return reason if placed < need.total else None


def _admitted(session: Session, job: Job, task: Task, count: int) -> tuple[int, Reason | None]:
    """How many of `count` pods the quotas let in, and why not all."""

    def refusal(pods: int) -> Reason | None:
        return session.first(Plugin.admit, session, job, sum_of([(task.shape.request, pods)]))

    if (reason := refusal(count)) is None:
        return count, None
    return bisect_left(range(1, count), True, key=lambda pods: refusal(pods) is not None), reason


def _either(first: Reason | None, second: Reason | None) -> Reason | None:
    """Tells the later obstacle, but a change that lifts either one is worth another try."""
    if first is None or second is None:
        return first or second
    return Reason(second.code, second.message, first.helped_by | second.helped_by)


def _misfit(attempt: Attempt, placed: int, need: Need) -> Reason:
    if attempt.refusal:
        return attempt.refusal
    nodes = attempt.describe_misfit()
    if len(attempt.job.tasks) > 1:
        nodes = f"for task {attempt.task.name}, {nodes}"
    if placed:
        message = (
            f"there is room for {placed} of the {need.total} pods that must start together; then {nodes}"
        )
        return Reason("GangDoesNotFit", message, Change.NODES | Change.FREED)
    return Reason("NoNodeFits", nodes, Change.NODES | Change.FREED)
