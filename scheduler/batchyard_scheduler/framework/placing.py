"""Placing all the pods that a job needs at once."""

from bisect import bisect_left

from batchyard_scheduler.framework.cycle_state import Attempt
from batchyard_scheduler.framework.plugin import Ask, Need, Plugin
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.statement import Statement
from batchyard_scheduler.model.job import Job, Task
from batchyard_scheduler.model.reason import Reason, lack_of_room
from batchyard_scheduler.model.resources import Resources, add_to, sum_of
from batchyard_scheduler.topology import constraints
from batchyard_scheduler.topology.packing import pack


def place_need(statement: Statement, need: Need, later: bool = False) -> Reason | None:
    """On a refusal, the statement is left as it was."""
    session, job = statement.session, statement.job
    if reason := quota_refusal(session, job, least_request(session, job, need), later):
        return reason
    return _place_gathered(statement, need, later, constraints.of_job(session, job))


def _place_gathered(
    statement: Statement, need: Need, later: bool, gatherings: list[constraints.Gathering]
) -> Reason | None:
    if not gatherings:
        return _place_freely(statement, need, later)
    first, *rest = gatherings
    counts, reason = smallest_choice(statement.session, statement.job, need), None
    for confine in constraints.tightest_first(statement, first, counts, later):
        with statement.confined(confine):
            if (refusal := _place_gathered(statement, need, later, rest)) is None:
                return None
        reason = reason if confine.name else refusal
    if reason:
        return reason
    with statement.confined(constraints.roomiest(statement, first, counts, later)):
        reason = _place_gathered(statement, need, later, rest)
    return reason and constraints.no_domain(statement, first, reason)


def _place_freely(statement: Statement, need: Need, later: bool) -> Reason | None:
    session, job = statement.session, statement.job
    checkpoint, tasks = statement.checkpoint(), session.tasks_in_order(job)
    reason = _place_in_order(statement, need, tasks, later)
    if reason is None:
        return None
    got_somewhere = statement.checkpoint() != checkpoint
    statement.rollback(checkpoint)
    if got_somewhere and len(tasks) > 1:
        counts = smallest_choice(session, job, need)
        is_whole = sum(count for _, count in counts) == need.total
        is_allowed = is_whole and not quota_refusal(session, job, request_of(counts), later)
        if is_allowed and pack(statement, counts, later):
            return None
        statement.rollback(checkpoint)
    return reason


def quota_refusal(session: Session, job: Job, request: Resources, later: bool) -> Reason | None:
    return session.plugins.first(Plugin.admit, session, Ask(job, request, later))


def least_request(session: Session, job: Job, need: Need) -> dict[str, int]:
    """What meeting `need` takes, whichever tasks supply its free choice of pods."""
    if len(job.tasks) == 1 and (count := need.total):
        return {name: amount * count for name, amount in job.tasks[0].shape.request.items()}
    request = sum_of((task.shape.request, need.by_task.get(task.name, 0)) for task in job.tasks)
    if need.any_task:
        holding = session.snapshot.holding(job.id)
        choices = [
            task.shape.request for task in job.tasks if holding.vacant(task) > need.by_task.get(task.name, 0)
        ]
        smallest = {name: min(choice.get(name, 0) for choice in choices) for name in choices[0]}
        add_to(request, smallest, need.any_task)
    return request


def smallest_choice(session: Session, job: Job, need: Need) -> list[tuple[Task, int]]:
    """Pods by task, in task order. The free choice falls on the last tasks that some node could take."""
    holding, tasks, left = session.snapshot.holding(job.id), session.tasks_in_order(job), need.any_task
    counts, choices = dict(need.by_task), tasks[::-1]
    if left and len(tasks) > 1:
        # Tasks that fit no node take what the others have no replicas for, so the caller sees the gang fail.
        choices.sort(key=lambda task: not _fits_somewhere(session, job, task))
    for task in choices if left else ():
        count = counts.get(task.name, 0)
        more = min(left, max(0, holding.vacant(task) - count))
        counts[task.name], left = count + more, left - more
    return [(task, counts[task.name]) for task in tasks if counts.get(task.name)]


def request_of(counts: list[tuple[Task, int]]) -> dict[str, int]:
    return sum_of((task.shape.request, count) for task, count in counts)


def _fits_somewhere(session: Session, job: Job, task: Task) -> bool:
    with session.emptied.statement(job) as statement:
        # The pods that it must be near may be its own gang's.
        return bool(task.shape.attractions or statement.attempt(task).feasible().any())


def _place_in_order(statement: Statement, need: Need, tasks: list[Task], later: bool) -> Reason | None:
    session, job, placed = statement.session, statement.job, 0
    for task in tasks:
        if count := need.by_task.get(task.name, 0):
            attempt = statement.attempt(task, later)
            done = constraints.place_task(attempt, count)
            placed += done
            if done < count:
                return _misfit(attempt, placed, need)

    if not need.any_task:
        return None
    reason = None
    for task in tasks:
        count = min(need.total - placed, session.snapshot.holding(job.id).vacant(task))
        if not count:
            continue
        admitted, refusal = _admitted(session, job, task, count, later)
        attempt = statement.attempt(task, later)
        done = constraints.place_task(attempt, admitted)
        placed += done
        if done < count:
            reason = _either(reason, _misfit(attempt, placed, need) if done < admitted else refusal)
    return reason if placed < need.total else None


def _admitted(session: Session, job: Job, task: Task, count: int, later: bool) -> tuple[int, Reason | None]:
    """How many of `count` pods the quotas let in, and why not all."""

    def refusal(pods: int) -> Reason | None:
        return quota_refusal(session, job, sum_of([(task.shape.request, pods)]), later)

    if (reason := refusal(count)) is None:
        return count, None
    return bisect_left(range(1, count), True, key=lambda pods: refusal(pods) is not None), reason


def _either(first: Reason | None, second: Reason | None) -> Reason | None:
    """Tells the later obstacle, but a change that lifts either one is worth another try."""
    return second.or_when(first.helped_by, first.retry_at) if first and second else first or second


def _misfit(attempt: Attempt, placed: int, need: Need) -> Reason:
    if attempt.refusal:
        return attempt.refusal
    nodes = attempt.describe_misfit()
    if len(attempt.job.tasks) > 1:
        nodes = f"for task {attempt.task.name}, {nodes}"
    if placed:
        room = f"there is room for {placed} of the {need.total} pods that must start together"
        return lack_of_room("GangDoesNotFit", f"{room}; then {nodes}").or_when(attempt.helped_by)
    return lack_of_room("NoNodeFits", nodes).or_when(attempt.helped_by)
