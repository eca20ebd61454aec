"""Gives free space to waiting jobs."""

from collections.abc import Iterator
from dataclasses import replace

from batchyard_scheduler.actions.nominations import honour_nominations, waiting_for_space
from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.framework.hold import Hold
from batchyard_scheduler.framework.placing import place_pod_set
from batchyard_scheduler.framework.plugin import Plugin, PodSet
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.starting import start
from batchyard_scheduler.framework.turns import Turn, turns
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.reason import Change, Reason

_FEWEST_CLASSES = 2000  # equivalence classes that a cycle may try, whatever its budget


def allocate(session: Session, cache: Cache) -> Iterator[None]:
    equiv_classes = cache.waiting.due(max(_FEWEST_CLASSES, session.config.cycle_budget // 2))
    firsts = (next(iter(equiv_class.jobs.values())) for equiv_class in equiv_classes)
    nominees = [job for job in firsts if session.snapshot.allocation_of(job.id).nominated]
    hold, session.hold = session.hold, None  # a nomination takes precedence over the hold
    for job in sorted(nominees, key=session.job_key):
        with session.guarding(job):
            honour_nominations(session, job)
    session.hold = hold
    yield

    start_over = True
    while start_over:
        start_over = False
        for turn in turns(session, equiv_classes):
            hold, began = session.hold, session.stopwatch.read()
            with session.guarding(turn.job):
                _take_turn(session, turn)
            session.stopwatch.note("algorithm", began)
            yield
            # The hold has ended, so retry the jobs that it blocked before the jobs behind them.
            if hold and session.hold is None and session.refusals:
                start_over = True
                break


def _take_turn(session: Session, turn: Turn) -> None:
    job, allocation = turn.job, session.snapshot.allocation_of(turn.job.id)
    pod_set = session.next_pod_set(job)
    if (
        pod_set is None
        or (allocation.nominated and allocation.spare(job) < 0)
        or _awaits_permit(session, job)
    ):
        if allocation.nominated and job.id not in session.refusals:
            session.refuse(job, waiting_for_space(session, job))
        turn.served = pod_set is None
        return
    is_holder = session.hold is not None and session.hold.job.id == job.id
    with session.statement(job) as statement:
        reason = session.plugins.first(Plugin.pre_enqueue, session, job) or place_pod_set(statement, pod_set)
        if reason is None:
            turn.served = start(statement) or job.id in session.refusals
    if is_holder:
        session.hold = None
    if reason:
        # Only a first refusal costs budget, or many unschedulable jobs would starve those behind them.
        session.budget -= turn.equiv_class.reason is None
        if reason.eviction_helps:
            reason = _if_it_never_fits(session, turn, pod_set, reason) or _try_to_hold(
                session, job, pod_set, reason, is_holder
            )
        if reason.eviction_helps and not job.may_evict:
            reason = reason.adding("; its preemptionPolicy is Never")
        session.refuse(job, reason)


def _awaits_permit(session: Session, job: Job) -> bool:
    return job.id in session.refusals and session.refusals[job.id].code == "AwaitingPermit"


def _if_it_never_fits(session: Session, turn: Turn, pod_set: PodSet, reason: Reason) -> Reason | None:
    """Returns a reason if the job would not fit even an empty cluster.

    Such a job counts as no demand, evicts nobody and gets no hold.
    """
    particular = reason.helped_by & Change.PARTICULAR
    is_known = (
        turn.equiv_class.known_to_fit == session.capacity_version and turn.job.id not in session.just_placed
    )
    if is_known and not particular:
        return None
    with session.emptied.statement(turn.job) as statement:
        lasting = place_pod_set(statement, pod_set)
    if lasting is None:
        turn.equiv_class.known_to_fit = session.capacity_version
        return None
    told = reason if reason.short_of and reason.short_of == lasting.short_of else lasting
    helped_by = Change.NODES | Change.QUEUES | particular | (lasting.helped_by & Change.PARTICULAR)
    told = replace(told, helped_by=helped_by, is_demand=False, eviction_helps=False)
    if lasting.helped_by & Change.PARTICULAR:  # a node metric, a volume or another pod may yet change
        return told.adding(" (no other job is in its way)")
    if session.is_autoscaled and told.code != "QueueCapability":
        return told
    return told.adding(" (it would not fit even if no other job ran)") if session.snapshot.nodes else told


def _try_to_hold(session: Session, job: Job, pod_set: PodSet, reason: Reason, is_holder: bool) -> Reason:
    """Gives the hold to this job if it has waited long enough and no other job has a better right to it."""
    if pod_set.is_spare:
        return reason
    if session.now < (due := job.short_since + session.config.reserve_after_seconds):
        return reason.or_when(at=due)
    hold = Hold(session, job, pod_set)
    # The holder's share is checked after this action, when it is known which new jobs count as demand.
    if not is_holder and not hold.is_within_share():
        return reason.or_when(Change.SHARES)
    if session.hold and not session.hold.passes_to(job):
        return reason
    session.hold, hold.turn_has_come = hold, True
    return reason.or_when(Change.SHARES).adding("; space is held for it as it frees")
