"""The evictions that shares have no say in: of a reservation's borrowers, and of jobs over budget."""

from collections.abc import Callable, Iterator

from batchyard_scheduler.cache.rooms import is_within_guarantee
from batchyard_scheduler.framework.placing import next_request
from batchyard_scheduler.framework.preemptor import Preemptor
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.topology.constraints import Domain
from batchyard_scheduler.model.decisions import Cause
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.mentions import mention_job
from batchyard_scheduler.preemption.solver import Plan, solve
from batchyard_scheduler.preemption.victims import Candidates

Way = tuple[Cause, Callable[[Preemptor], Plan | None]]


def ways_to_take_back(session: Session, job: Job) -> Iterator[Way]:
    rooms = session.rooms
    if (
        rooms
        and rooms.is_owner(job)
        and any(map(rooms.unused(rooms.of(job).own).get, next_request(session, job)))
    ):
        yield Cause.RECLAIMED, _take_room
    if session.spending.allows_idle_use and _over_budget(session):
        yield Cause.OVER_BUDGET, _take_idle_room


def last_ways_to_take_back(session: Session, job: Job) -> Iterator[Way]:
    if session.rooms and session.rooms.leave_only_guarantee(job, next_request(session, job)):
        yield Cause.RECLAIMED, _take_guarantee


def _take_room(preemptor: Preemptor) -> Plan | None:
    """A gang that is larger than the unused room may reclaim the rest within its queue's share."""
    session, job, snapshot = preemptor.session, preemptor.job, preemptor.session.snapshot
    assert session.rooms
    own = [
        each
        for each in session.rooms.of(job).own
        if any(session.rooms.unused([each]).get(name) for name in preemptor.request)
    ]
    # A job that fits the room may also need the rest of its nodes, such as their CPUs.
    is_covered = session.rooms.covers(job, preemptor.request)
    borrowed = {
        pod.job: room.reservation
        for room in own
        for node in room.by_node
        if is_covered or not room.is_free_on(snapshot, node)
        for pod in snapshot.pods_on(node)
        if pod.job and snapshot.jobs[pod.job].queue not in room.queues
    }
    preemptor.borrowers = dict.fromkeys(borrowed, Cause.RESERVED)

    def explain(victim: Job) -> str:
        why = (
            f"it had borrowed the room of {borrowed[victim.id].mention}"
            if victim.id in borrowed
            else "its queue held more than its share"
        )
        return f"evicted for {mention_job(job)}: {why}"

    if not borrowed:
        return None
    if is_covered:
        nodes = ~snapshot.nodes.everywhere()
        for room in own:
            nodes[room.columns] = True
        names = {name for room in own for name in room.reservation.resources}
        tasks = tuple(task.name for task in job.tasks if not names.isdisjoint(task.shape.request))
        with preemptor.statement.within(Domain(tasks, nodes)):
            return _take_borrowers(preemptor, explain)
    preemptor.reclaim = preemptor.request_reclaim(preemptor.queue_status_before(job.queue))
    others = [queue for queue in session.running_by_queue if queue != job.queue]
    return (
        solve(preemptor, Candidates(preemptor, others, lambda each: True), explain)
        if preemptor.reclaim
        else None
    )


def _over_budget(session: Session) -> dict[str, Cause]:
    if _over_budget not in session.plugin_state:
        tree = session.snapshot.queues
        queues = {
            leaf for name, budget in tree.budgets.items() if budget.uses_idle for leaf in tree.leaves(name)
        }
        running = (each for queue in sorted(queues) for each in session.running_by_queue.get(queue, ()))
        session.plugin_state[_over_budget] = {
            each.id: Cause.OVER_BUDGET for each in running if session.is_over_budget(each)
        }
    found: dict[str, Cause] = session.plugin_state[_over_budget]
    return found


def _take_idle_room(preemptor: Preemptor) -> Plan | None:
    preemptor.borrowers = _over_budget(preemptor.session)
    why = f"evicted for {mention_job(preemptor.job)}: it ran on idle room, as its budget is spent"
    return _take_borrowers(preemptor, lambda victim: why)


def _take_guarantee(preemptor: Preemptor) -> Plan | None:
    """What was kept idle for a guarantee may lie in a room. Then all that is beyond a guarantee gives way."""
    session, job = preemptor.session, preemptor.job
    preemptor.borrowers = {
        each.id: Cause.RECLAIMED
        for queue, running in session.running_by_queue.items()
        if queue != job.queue and not is_within_guarantee(session.snapshot, queue, {})
        for each in running
    }
    why = f"reclaimed for {mention_job(job)}, whose queue's guarantee had no other room beside a reservation"
    return _take_borrowers(preemptor, lambda victim: why)


def _take_borrowers(preemptor: Preemptor, explain: Callable[[Job], str]) -> Plan | None:
    queues = sorted({preemptor.session.snapshot.jobs[key].queue for key in preemptor.borrowers})
    return solve(
        preemptor, Candidates(preemptor, queues, lambda each: each.id in preemptor.borrowers), explain
    )
