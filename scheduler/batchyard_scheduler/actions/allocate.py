"""Gives free space to waiting jobs."""

from collections.abc import Iterator
from dataclasses import replace

from batchyard_scheduler.actions.nominations import honour_nominations, waiting_for_space
from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.framework.hold import Reservation
from batchyard_scheduler.framework.placing import place_need
from batchyard_scheduler.framework.plugin import Need, Plugin
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.starting import start
from batchyard_scheduler.framework.turns import Turn, turns
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.reason import Change, Reason

_FEWEST_LANES = 2000  # that a cycle may look at, whatever its budget


def allocate(session: Session, cache: Cache) -> Iterator[None]:
    lanes = cache.waiting.due(max(_FEWEST_LANES, session.config.cycle_budget // 2))
    firsts = (next(iter(lane.jobs.values())) for lane in lanes)
    nominees = [job for job in firsts if session.snapshot.holding(job.id).nominated]
    reservation, session.reservation = session.reservation, None  # a nomination is the older promise
    for job in sorted(nominees, key=session.job_key):
        with session.guarding(job):
            honour_nominations(session, job)
    session.reservation = reservation
    yield

    start_over = True
    while start_over:
        start_over = False
        for turn in turns(session, lanes):
            reservation, began = session.reservation, session.stopwatch.read()
            with session.guarding(turn.job):
                _take_turn(session, turn)
            session.stopwatch.note("algorithm", began)
            yield
            # Those that were kept off the held space come before those who have not had their turn.
            if reservation and session.reservation is None and session.refusals:
                start_over = True
                break


def _take_turn(session: Session, turn: Turn) -> None:
    job, holding = turn.job, session.snapshot.holding(turn.job.id)
    need = session.next_need(job)
    if need is None or (holding.nominated and holding.spare(job) < 0) or _awaits_permit(session, job):
        if holding.nominated and job.id not in session.refusals:
            session.refuse(job, waiting_for_space(session, job))
        turn.served = need is None
        return
    is_holder = session.reservation is not None and session.reservation.job.id == job.id
    with session.statement(job) as statement:
        reason = session.plugins.first(Plugin.pre_enqueue, session, job) or place_need(statement, need)
        if reason is None:
            turn.served = start(statement) or job.id in session.refusals
    if is_holder:
        session.reservation = None
    if reason:
        # Asking again is free, or a long line of misfits would hide the jobs behind it.
        session.budget -= turn.lane.reason is None
        if reason.eviction_helps:
            reason = _if_hopeless(session, turn, need, reason) or _reserving(
                session, job, need, reason, is_holder
            )
        if reason.eviction_helps and not job.may_evict:
            reason = reason.adding("; its preemptionPolicy is Never")
        session.refuse(job, reason)


def _awaits_permit(session: Session, job: Job) -> bool:
    return job.id in session.refusals and session.refusals[job.id].code == "AwaitingPermit"


def _if_hopeless(session: Session, turn: Turn, need: Need, reason: Reason) -> Reason | None:
    """A job that would not fit an empty cluster counts as no demand, evicts nobody and reserves nothing."""
    particular = reason.helped_by & Change.PARTICULAR
    is_known = turn.lane.known_to_fit == session.capacity_version and turn.job.id not in session.just_placed
    if is_known and not particular:
        return None
    with session.emptied.statement(turn.job) as statement:
        lasting = place_need(statement, need)
    if lasting is None:
        turn.lane.known_to_fit = session.capacity_version
        return None
    told = reason if reason.short_of and reason.short_of == lasting.short_of else lasting
    helped_by = Change.NODES | Change.QUEUES | particular | (lasting.helped_by & Change.PARTICULAR)
    told = replace(told, helped_by=helped_by, is_demand=False, eviction_helps=False)
    if lasting.helped_by & Change.PARTICULAR:  # a reading, a volume or a neighbour may yet change
        return told.adding(" (no other job is in its way)")
    return told.adding(" (it would not fit even if no other job ran)") if session.snapshot.nodes else told


def _reserving(session: Session, job: Job, need: Need, reason: Reason, is_holder: bool) -> Reason:
    """Makes the job the one for which space is held, if it is the first to have earned that."""
    if need.is_spare:
        return reason
    if session.now < (due := job.short_since + session.config.reserve_after_seconds):
        return reason.or_when(at=due)
    reservation = Reservation(session, job, need)
    # The holder's share is checked after this action, when it is known which new jobs count as demand.
    if not is_holder and not reservation.is_within_share():
        return reason.or_when(Change.SHARES)
    if session.reservation and not session.reservation.passes_to(job):
        return reason
    session.reservation, reservation.turn_has_come = reservation, True
    return reason.or_when(Change.SHARES).adding("; space is held for it as it frees")
