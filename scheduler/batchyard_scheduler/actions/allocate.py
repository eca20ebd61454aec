"""Gives free space to waiting jobs."""

import math
from collections.abc import Iterator
from dataclasses import replace

from batchyard_scheduler.actions.nominations import honour_nominations, waiting_for_space
from batchyard_scheduler.actions.screen import Screen, need_of
from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.framework import overdue
from batchyard_scheduler.framework.hold import Hold
from batchyard_scheduler.framework.placing import admitted, place_pod_set, until_rooms_end
from batchyard_scheduler.framework.plugin import Plugin, PodSet
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.starting import start
from batchyard_scheduler.framework.statement import Statement
from batchyard_scheduler.framework.turns import Turn, turns
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.reason import Change, Reason, describe_wait, is_for_room_alone
from batchyard_scheduler.model.resources import Resources
from batchyard_scheduler.queueing.equivalence import EquivalenceClass, Need

_FEWEST_CLASSES = 2000  # equivalence classes that a cycle may try, whatever its budget
_SPARE_POD_COST = 3  # of a large job's, in the budget, so that others need not wait long for the next cycle


class Allocation:
    """One cycle's allocation.

    A job that fits is put off while a blocked job that could evict it has yet to try, and so are those behind
    it. Otherwise it could start in room that the other needs, and be evicted at once.
    """

    def __init__(self, session: Session, cache: Cache, screen: Screen) -> None:
        self.put_off: list[EquivalenceClass] = []
        self.claimants: list[Job] = []  # the blocked jobs that are ahead of all that are put off
        self._session = session
        self._cache = cache
        self._screen = screen
        self._may_put_off = False

    def first_round(self, may_put_off: bool) -> Iterator[None]:
        session, self._may_put_off = self._session, may_put_off
        equiv_classes = self._cache.waiting.due(max(_FEWEST_CLASSES, session.config.cycle_budget // 2))
        firsts = (next(iter(equiv_class.jobs.values())) for equiv_class in equiv_classes)
        nominees = [job for job in firsts if session.snapshot.allocation_of(job.id).nominated]
        holds, session.holds = session.holds, []  # a nomination takes precedence over a hold
        for job in sorted(nominees, key=session.job_key):
            with session.guarding(job):
                honour_nominations(session, job)
        session.holds = holds
        yield
        yield from self._serve(equiv_classes)

    def second_round(self) -> Iterator[None]:
        equiv_classes, self.put_off, self._may_put_off = list(dict.fromkeys(self.put_off)), [], False
        return self._serve([each for each in equiv_classes if each.jobs])

    def _serve(self, equiv_classes: list[EquivalenceClass]) -> Iterator[None]:
        session, start_over = self._session, True
        while start_over:
            start_over = False
            for turn in turns(session, equiv_classes, self._passes):
                holds, began = len(session.holds), session.stopwatch.read()
                with session.guarding(turn.job):
                    self._take_turn(turn)
                session.stopwatch.note("algorithm", began)
                yield
                # A hold has ended, so retry the jobs that it blocked before the jobs behind them.
                if len(session.holds) < holds:
                    woken = self._screen.wake(self._cache.waiting, self._screen.may_be_served)
                    equiv_classes = [*equiv_classes, *woken]
                    if start_over := bool(woken or session.refusals):
                        break

    def _passes(self, turn: Turn) -> bool:
        """Leaves a class with its reason, if nothing has changed for it. A holder needs its turn."""
        equiv_class, session = turn.equiv_class, self._session
        if not (equiv_class.is_recheck and equiv_class.need and equiv_class.reason):
            return False
        if session.hold_of(turn.job) or self._screen.catch_up().may_be_served(equiv_class.need):
            return False
        self._keep_reason(turn, equiv_class.reason, equiv_class.need)
        return True

    def _keep_reason(self, turn: Turn, reason: Reason, need: Need) -> None:
        self._session.refusals[turn.job.id] = reason
        if not self.put_off and self._screen.catch_up().may_evict(need):
            self.claimants.append(turn.job)

    def _take_turn(self, turn: Turn) -> None:
        session, job = self._session, turn.job
        allocation, pod_set = session.snapshot.allocation_of(job.id), session.next_pod_set(job)
        if (
            pod_set is None
            or (allocation.nominated and allocation.spare(job) < 0)
            or _awaits_permit(session, job)
        ):
            if allocation.nominated and job.id not in session.refusals:
                session.refuse(job, waiting_for_space(session, job))
            turn.served = pod_set is None
            return
        hold, need, known = session.hold_of(job), turn.equiv_class.need, turn.equiv_class.reason
        if (
            hold
            and need
            and known
            and turn.equiv_class.is_recheck
            and not self._screen.catch_up().may_be_served(need)
        ):
            hold.turn_has_come = True
            self._keep_reason(turn, known, need)
            return
        turn.equiv_class.is_recheck = False
        with session.statement(job) as statement:
            reason = session.plugins.first(Plugin.pre_enqueue, session, job) or place_pod_set(
                statement, pod_set
            )
            if reason is None:
                if self._may_put_off and (self.put_off or self._is_threatened(job)):
                    self.put_off.append(turn.equiv_class)
                    session.refusals.pop(job.id, None)
                    return
                if pod_set.is_spare and turn.is_alone:
                    _grow(statement)
                budget = session.budget
                turn.served = start(statement) or job.id in session.refusals
                if pod_set.is_spare and session.snapshot.allocation_of(job.id).is_large:
                    session.budget -= (budget - session.budget) * (_SPARE_POD_COST - 1)
                if hold and hold.is_overdue:
                    session.last_turns[job.queue] = session.now
        if reason:
            self._refuse(turn, pod_set, reason, hold)
        if hold in session.holds:
            session.holds.remove(hold)

    def _refuse(self, turn: Turn, pod_set: PodSet, reason: Reason, hold: Hold | None) -> None:
        session, job = self._session, turn.job
        # Only a first refusal costs budget, or many unschedulable jobs would starve those behind them.
        session.budget -= turn.equiv_class.reason is None
        if reason.eviction_helps:
            reason = _if_it_never_fits(session, turn, pod_set, reason) or reason
        if reason.eviction_helps and session.is_over_budget(job):
            reason = _on_idle_room(session, job, reason)
        lacks_room = is_for_room_alone(reason)
        need = turn.equiv_class.need = (
            need_of(session, turn.equiv_class, job, pod_set) if lacks_room else None
        )
        if reason.eviction_helps and not pod_set.is_spare:
            reason = _try_to_hold(
                session, Hold(session, job, pod_set, need.nodes if need else None), reason, hold
            )
        if reason.eviction_helps and not job.may_evict:
            reason = reason.adding("; its preemptionPolicy is Never")
        elif reason.eviction_helps and not self.put_off:
            self.claimants.append(job)
        session.refuse(job, reason)

    def _is_threatened(self, job: Job) -> bool:
        session = self._session
        if not self.claimants or job.is_unevictable:
            return False
        if session.is_over_budget(job) or any(
            each.queue != job.queue and session.rooms.is_owner(each)
            for each in self.claimants
            if session.rooms
        ):
            return True
        request = session.snapshot.allocation_of(job.id).allocated
        share, allocated = session.queue_status(job.queue, session.classes_of(job))
        is_entitled = share.entitles(allocated, request, times=0)
        return any(
            each.priority > job.priority if each.queue == job.queue else not is_entitled
            for each in self.claimants
        )


def _grow(statement: Statement) -> None:
    """A large elastic job that no other job competes with gets its next turns all at once."""
    session, job = statement.session, statement.job
    allocation, task = session.snapshot.allocation_of(job.id), job.tasks[0]
    is_plain = len(job.tasks) == 1 and not (job.topology or task.topology or task.shape.varies)
    if is_plain and allocation.is_large and session.plugins.are_built_in and not session.holds:
        count, _ = admitted(
            session,
            job,
            task,
            min(allocation.vacant(task), max(0, session.budget // _SPARE_POD_COST)),
            pipelined=False,
        )
        statement.cycle_state(task).place(count)


def _awaits_permit(session: Session, job: Job) -> bool:
    return job.id in session.refusals and session.refusals[job.id].code == "AwaitingPermit"


def _if_it_never_fits(session: Session, turn: Turn, pod_set: PodSet, reason: Reason) -> Reason | None:
    """Returns a reason if the job would not fit even an empty cluster.

    Such a job counts as no demand, evicts nobody and gets no hold.
    """
    particular = reason.helped_by & Change.PARTICULAR
    version = session.version_for(turn.job)
    is_known = turn.equiv_class.known_to_fit == version and turn.job.id not in session.just_placed
    if is_known and not particular:
        return None
    with session.emptied.statement(turn.job) as statement:
        lasting = place_pod_set(statement, pod_set)
    if lasting is None:
        turn.equiv_class.known_to_fit = version
        return None
    if later := until_rooms_end(session, turn.job, pod_set, lasting):
        return later
    told = reason if reason.short_of and reason.short_of == lasting.short_of else lasting
    helped_by = Change.NODES | Change.QUEUES | particular | (lasting.helped_by & Change.PARTICULAR)
    told = replace(told, helped_by=helped_by, is_demand=False, eviction_helps=False)
    if lasting.helped_by & Change.PARTICULAR:  # a node metric, a volume or another pod may yet change
        return told.adding(" (no other job is in its way)")
    if session.is_autoscaled and told.code != "QueueCapability":
        return told
    return told.adding(" (it would not fit even if no other job ran)") if session.snapshot.nodes else told


def _on_idle_room(session: Session, job: Job, reason: Reason) -> Reason:
    spent = session.spending.spent_for(session.snapshot.queues, job)
    assert spent
    reason = replace(reason, is_demand=False, eviction_helps=False).or_when(at=spent.account.end)
    return reason.adding(f"; it runs only on idle room, as {spent.message}")


def _try_to_hold(session: Session, hold: Hold, reason: Reason, own: Hold | None) -> Reason:
    """Gives this job a hold if it has waited long enough and no other job has a better right to it."""
    job = hold.job
    if session.now < (due := job.short_since + session.config.reserve_after_seconds):
        return reason.or_when(at=min(due, job.short_since + session.config.turn_after_seconds))
    if hold.is_overdue:
        reason = reason.or_when(Change.SHARES, at=overdue.holding_spell(session, job)[1])
    elif overdue.exceeds_share(session, job, hold.request):
        reason = _until_its_turn(session, job, hold.request, reason)
    elif session.now < (at := overdue.turn_begins(session, job, hold.request)) < math.inf:
        reason = reason.or_when(at=at)  # its queue's share may be too small for it by then
    if own and own.is_overdue == hold.is_overdue:
        # A holder's share is checked after this action, when it is known which new jobs count as demand.
        session.holds[session.holds.index(own)] = hold
    elif not (hold.is_warranted() and hold.take_effect()):
        return reason
    hold.turn_has_come = True
    return reason.or_when(Change.SHARES).adding("; space is held for it as it frees")


def _until_its_turn(session: Session, job: Job, request: Resources, reason: Reason) -> Reason:
    if math.isinf(at := overdue.turn_begins(session, job, request)):
        return reason.or_when(Change.SHARES)
    wait = describe_wait(at - job.short_since)
    return reason.or_when(Change.SHARES, at).adding(
        f"; it is larger than its queue's share, so its turn comes after a wait of {wait}"
    )
