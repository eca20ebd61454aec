"""Evicts what is in the way of a reservation or of maintenance, as late as its grace period allows."""

from collections.abc import Iterator
from math import inf

from batchyard_scheduler.cache.rooms import Room, can_be_evicted
from batchyard_scheduler.framework.room_terms import needed_on
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.statement import Statement, Victim
from batchyard_scheduler.model.allocation import occupied_by
from batchyard_scheduler.model.decisions import Cause, Eviction
from batchyard_scheduler.model.job import Job, Pod, SchedulingState
from batchyard_scheduler.model.mentions import in_full
from batchyard_scheduler.model.reservation import MARGIN_SECONDS
from batchyard_scheduler.model.resources import add_to


def in_the_way(session: Session, room: Room) -> list[tuple[float, Victim]]:
    """One victim for each job, with the time at which to evict it."""
    snapshot, pods = session.snapshot, dict[str, list[Pod]]()
    if not (leaving := [pod for node in room.by_node for pod in _may_leave(session, room, node)]):
        return []
    with session.statement(snapshot.jobs[leaving[0].job or ""]) as statement:
        for node in dict.fromkeys(pod.node for pod in leaving):
            for victim in _clear_node(statement, room, node):
                pods.setdefault(victim.job.id, []).extend(victim.pods)
    victims = (
        Victim(snapshot.jobs[key], tuple(each), len(each) == sum(snapshot.allocation_of(key).active.values()))
        for key, each in pods.items()
    )
    return [
        (max(room.reservation.last_moment(each.job), *(pod.protected_until for pod in each.pods)), each)
        for each in victims
        if room.reservation.is_crossed_by(each.job, session.now)
    ]


def clear(session: Session, room: Room) -> float:
    """Evicts what is due, and returns when more will be."""
    reservation, victims = room.reservation, in_the_way(session, room)
    cause = Cause.RESERVED if reservation.queue else Cause.MAINTENANCE
    message = f"evicted for {reservation.mention}, {reservation.times}"
    for victim in (each for at, each in victims if at <= session.now):
        with session.statement(victim.job) as statement:
            statement.evict(victim)
            keys = tuple(sorted(pod.key for pod in victim.pods))
            statement.commit((Eviction(victim.job.id, keys, cause, in_full(message), message),))
    # The cluster may yet refuse an eviction, and a job that is spared may come to be evictable.
    room.is_clear = reservation.start <= session.now and not any(
        _is_older(session, room, node) for node in room.by_node
    )
    return min((at for at, _ in victims if at > session.now), default=inf)


def _others(session: Session, room: Room, node: str) -> Iterator[tuple[Job, Pod]]:
    """Other queues' pods that take some of what is reserved, but for those to which it has been lent."""
    for pod in session.snapshot.pods_on(node):
        job = session.snapshot.jobs[pod.job] if pod.job else None
        if job and not (
            job.queue in room.queues
            or room.by_node[node].keys().isdisjoint(pod.request)
            or room.is_lent_to(job, session.now)
        ):
            yield job, pod


def _is_older(session: Session, room: Room, node: str) -> bool:
    others = [pod for _, pod in _others(session, room, node)]
    return bool(others) and (_lacking(session, room, node) > 0 or not all(pod.is_allocated for pod in others))


def _may_leave(session: Session, room: Room, node: str) -> list[Pod]:
    """First those that end in time by themselves, then those that can still be gone by the start."""
    reservation, now = room.reservation, session.now
    pods = [
        (
            (
                crosses,
                max(now - MARGIN_SECONDS, job.running_since or now) > reservation.last_moment(job),
                job.time_limit is not None,
                session.snapshot.allocation_of(job.id).spare(job) <= 0,
                job.expendability,
                job.id,
                -pod.replica,
            ),
            pod,
        )
        for job, pod in _others(session, room, node)
        if pod.state is SchedulingState.ACTIVE
        and (
            not (crosses := reservation.is_crossed_by(job, now))
            or can_be_evicted(job)
            or not reservation.queue
        )
    ]
    return [pod for _, pod in sorted(pods, key=lambda each: each[0])]


def _lacking(session: Session, room: Room, node: str) -> float:
    """The parts of the room's resources that are not free on the node, added up."""
    snapshot = session.snapshot
    if not room.reservation.queue:
        return sum(pod.state is SchedulingState.ACTIVE for _, pod in _others(session, room, node))
    assert session.rooms
    rooms = [each for each in session.rooms.rooms if node in each.by_node]
    needed, column = needed_on(snapshot, node, room, rooms), snapshot.nodes.columns[node]
    lent, borrowers, nominees, slow, staying = set[Room](), [], [], [], []
    for pod in snapshot.pods_on(node):
        job = snapshot.jobs[pod.job] if pod.job and pod.is_allocated else None
        if lenders := [
            each
            for each in rooms
            if job and job.queue not in each.queues and each.is_lent_to(job, session.now)
        ]:
            lent.update(lenders)
            borrowers.append(pod)
        elif job and job.queue not in room.queues and not pod.occupies_now:
            nominees.append(pod)  # it starts only if its terms allow
        elif _outlasts_start(session, room, pod):
            slow.append(pod)
        elif job:
            staying.append(pod)
    add_to(needed, occupied_by(nominees, beside=staying + borrowers), -1)
    add_to(needed, occupied_by(slow, beside=staying + borrowers))
    borrowed = occupied_by(borrowers, beside=staying)
    for name, amount in needed_on(snapshot, node, room, lent).items():
        add_to(needed, {name: min(amount, borrowed.get(name, 0))}, -1)
    return sum(
        max(0, needed.get(name, 0) - int(snapshot.future_free[snapshot.nodes.rows[name], column])) / amount
        for name, amount in room.by_node[node].items()
    )


def _outlasts_start(session: Session, room: Room, pod: Pod) -> bool:
    """Whether the pod's gang was evicted for something else, too late for it to be surely gone in time."""
    if pod.job is None or pod.occupies_later or session.now >= room.reservation.start:
        return False
    job = session.snapshot.jobs[pod.job]
    return (
        job.queue not in room.queues
        and job.running_since is None
        and job.short_since + job.grace_seconds > room.reservation.start
    )


def _clear_node(statement: Statement, room: Room, node: str) -> list[Victim]:
    session, victims = statement.session, []
    for pod in _may_leave(session, room, node):
        if not _lacking(session, room, node):
            break
        job, allocation = session.snapshot.jobs[pod.job or ""], session.snapshot.allocation_of(pod.job or "")
        if allocation.pods[pod.key].state is SchedulingState.ACTIVE:
            is_gang = allocation.spare(job, job.task(pod.task)) <= 0
            victims.append(
                Victim(
                    job, tuple(allocation.in_state(SchedulingState.ACTIVE)) if is_gang else (pod,), is_gang
                )
            )
            statement.evict(victims[-1])
    least = _lacking(session, room, node)
    for victim in victims[::-1] if room.reservation.queue else ():
        if victim.is_gang or not any(each.is_gang and each.job is victim.job for each in victims):
            checkpoint = statement.checkpoint()
            statement.put_back(victim)
            if _lacking(session, room, node) > least:
                statement.rollback(checkpoint)
            else:
                victims.remove(victim)
    return victims
