"""Places a `PodSet`: all of its pods, or none."""

from bisect import bisect_left

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import Plugin, PodSet, QuotaRequest
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.statement import Statement
from batchyard_scheduler.framework.topology import constraints
from batchyard_scheduler.framework.topology.packing import pack
from batchyard_scheduler.model.job import Job, Task
from batchyard_scheduler.model.reason import MAINTENANCE, RESERVED, Change, Reason, lack_of_room
from batchyard_scheduler.model.resources import Resources, add_to, sum_of


def place_pod_set(statement: Statement, pod_set: PodSet, pipelined: bool = False) -> Reason | None:
    """Returns None if every pod was placed. Otherwise returns why not, and leaves the statement as it was."""
    session, job = statement.session, statement.job
    if reason := quota_refusal(session, job, least_request(session, job, pod_set), pipelined):
        return reason
    topology_constraints = constraints.of_job(session, job)
    reason = _place_constrained(statement, pod_set, pipelined, topology_constraints)
    if reason is None or statement.takes_fewest_devices or not statement.has_smaller_alternatives:
        return reason
    # The first pods' preferred devices may be what the others need, or more than the quota allows.
    statement.takes_fewest_devices = True
    try:
        refusal = _place_constrained(statement, pod_set, pipelined, topology_constraints)
    finally:
        statement.takes_fewest_devices = False
    return refusal and _either(reason, refusal)


def _place_constrained(
    statement: Statement,
    pod_set: PodSet,
    pipelined: bool,
    topology_constraints: list[constraints.TopologyConstraint],
) -> Reason | None:
    if not topology_constraints:
        return _place_freely(statement, pod_set, pipelined)
    first, *rest = topology_constraints
    counts, reason = smallest_choice(statement.session, statement.job, pod_set), None
    for domain in constraints.tightest_first(statement, first, counts, pipelined):
        with statement.within(domain):
            if (refusal := _place_constrained(statement, pod_set, pipelined, rest)) is None:
                return None
        reason = reason if domain.name else refusal
    if reason:
        return reason
    with statement.within(constraints.roomiest(statement, first, counts, pipelined)):
        reason = _place_constrained(statement, pod_set, pipelined, rest)
    return reason and constraints.no_domain(statement, first, reason)


def _place_freely(statement: Statement, pod_set: PodSet, pipelined: bool) -> Reason | None:
    session, job = statement.session, statement.job
    checkpoint, tasks = statement.checkpoint(), session.tasks_in_order(job)
    reason = _place_in_order(statement, pod_set, tasks, pipelined)
    if reason is None:
        return None
    got_somewhere = statement.checkpoint() != checkpoint
    statement.rollback(checkpoint)
    if got_somewhere and len(tasks) > 1:
        counts = smallest_choice(session, job, pod_set)
        is_whole = sum(count for _, count in counts) == pod_set.total
        is_allowed = is_whole and not quota_refusal(session, job, request_of(counts), pipelined)
        if is_allowed and pack(statement, counts, pipelined):
            return None
        statement.rollback(checkpoint)
    return reason


def until_rooms_end(session: Session, job: Job, pod_set: PodSet, lasting: Reason) -> Reason | None:
    """For a job that does not fit the emptied cluster: its reason, if only reservations are in its way."""
    emptied, rooms = session.emptied, session.emptied.rooms
    if not (rooms and (barred := [each.reservation for each in rooms.of(job).barred])):
        return None
    emptied.rooms = None
    try:
        with emptied.statement(job) as statement:
            if place_pod_set(statement, pod_set):
                return None
    finally:
        emptied.rooms = rooms
    code = RESERVED if all(each.queue for each in barred) else MAINTENANCE
    reason = Reason(code, lasting.redactable, lasting.helped_by & ~Change.FREED)
    if all(each.last_moment(job) > session.now for each in barred):
        return reason.adding("; with a time limit that ends before then, it could start now")
    return reason


def quota_refusal(session: Session, job: Job, request: Resources, pipelined: bool) -> Reason | None:
    return session.plugins.first(Plugin.admit, session, QuotaRequest(job, request, pipelined))


def least_request(session: Session, job: Job, pod_set: PodSet) -> dict[str, int]:
    """Returns the least that the pod set requests, whichever tasks supply its `any_task` pods."""
    if len(job.tasks) == 1 and (count := pod_set.total):
        return {name: amount * count for name, amount in job.tasks[0].shape.request.items()}
    request = sum_of((task.shape.request, pod_set.by_task.get(task.name, 0)) for task in job.tasks)
    if pod_set.any_task:
        allocation = session.snapshot.allocation_of(job.id)
        choices = [
            task.shape.request
            for task in job.tasks
            if allocation.vacant(task) > pod_set.by_task.get(task.name, 0)
        ]
        smallest = {name: min(choice.get(name, 0) for choice in choices) for name in choices[0]}
        add_to(request, smallest, pod_set.any_task)
    return request


def next_request(session: Session, job: Job) -> Resources:
    """The least that the job's next pod set requests. It is cached for a job with no pods."""
    is_new = not session.snapshot.allocation_of(job.id).pods
    if is_new and (known := session.first_requests.get(job.id)) is not None:
        return known
    pod_set = session.next_pod_set(job)
    request = least_request(session, job, pod_set) if pod_set else {}
    if is_new:
        session.first_requests[job.id] = request
    return request


def smallest_choice(session: Session, job: Job, pod_set: PodSet) -> list[tuple[Task, int]]:
    """Returns pod counts by task, in task order. The `any_task` pods come from the last tasks that fit."""
    allocation, tasks, left = (
        session.snapshot.allocation_of(job.id),
        session.tasks_in_order(job),
        pod_set.any_task,
    )
    counts, choices = dict(pod_set.by_task), tasks[::-1]
    if left and len(tasks) > 1:
        # Tasks that fit no node are chosen last, but still chosen, so that the caller sees the gang fail.
        choices.sort(key=lambda task: not _fits_somewhere(session, job, task))
    for task in choices if left else ():
        count = counts.get(task.name, 0)
        more = min(left, max(0, allocation.vacant(task) - count))
        counts[task.name], left = count + more, left - more
    return [(task, counts[task.name]) for task in tasks if counts.get(task.name)]


def request_of(counts: list[tuple[Task, int]]) -> dict[str, int]:
    return sum_of((task.shape.request, count) for task, count in counts)


def _fits_somewhere(session: Session, job: Job, task: Task) -> bool:
    with session.emptied.statement(job) as statement:
        # Required pod affinity may be met by the gang's own pods, which are not placed yet.
        return bool(task.shape.attractions or statement.cycle_state(task).feasible().any())


def _place_in_order(
    statement: Statement, pod_set: PodSet, tasks: list[Task], pipelined: bool
) -> Reason | None:
    session, job, placed = statement.session, statement.job, 0
    for task in tasks:
        if count := pod_set.by_task.get(task.name, 0):
            cycle_state = statement.cycle_state(task, pipelined)
            # The pods so far may have got more devices than the least for which the gang was admitted.
            may_exceed = placed and any(each.shape.varies for each in tasks)
            if may_exceed and (reason := cycle_state.quota_refusal(request_of([(task, count)]))):
                return reason
            done = constraints.place_task(cycle_state, count)
            placed += done
            if done < count:
                return _misfit(cycle_state, placed, pod_set)

    if not pod_set.any_task:
        return None
    reason = None
    for task in tasks:
        count = min(pod_set.total - placed, session.snapshot.allocation_of(job.id).vacant(task))
        if not count:
            continue
        allowed, refusal = admitted(session, job, task, count, pipelined)
        cycle_state = statement.cycle_state(task, pipelined)
        done = constraints.place_task(cycle_state, allowed)
        placed += done
        if done < count:
            reason = _either(reason, _misfit(cycle_state, placed, pod_set) if done < allowed else refusal)
    return reason if placed < pod_set.total else None


def admitted(
    session: Session, job: Job, task: Task, count: int, pipelined: bool
) -> tuple[int, Reason | None]:
    """How many of `count` pods the quotas let in, and why not all."""

    def refusal(pods: int) -> Reason | None:
        return quota_refusal(session, job, sum_of([(task.shape.request, pods)]), pipelined)

    if (reason := refusal(count)) is None:
        return count, None
    return bisect_left(range(1, count), True, key=lambda pods: refusal(pods) is not None), reason


def _either(first: Reason | None, second: Reason | None) -> Reason | None:
    """Returns the second reason, but retries on any change that could lift either."""
    return second.or_when(first.helped_by, first.retry_at) if first and second else first or second


def _misfit(cycle_state: CycleState, placed: int, pod_set: PodSet) -> Reason:
    if cycle_state.refusal:
        return cycle_state.refusal
    nodes = cycle_state.describe_misfit()
    if len(cycle_state.job.tasks) > 1:
        nodes = f"for task {cycle_state.task.name}, {nodes}"
    if placed:
        room = f"there is room for {placed} of the {pod_set.total} pods that must start together"
        return lack_of_room("GangDoesNotFit", f"{room}; then {nodes}").or_when(cycle_state.helped_by)
    return lack_of_room("NoNodeFits", nodes).or_when(cycle_state.helped_by)
