"""Gives each blocked job its chance to evict, strongest claim first."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import groupby
from math import inf

from batchyard_scheduler.actions.means import ways_to_evict
from batchyard_scheduler.actions.nominations import waiting_for_space
from batchyard_scheduler.actions.screen import Screen
from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.fairness.reclaim import Entitlement
from batchyard_scheduler.framework.patience import (
    NEGLIGIBLE_SECONDS,
    is_urgent,
    patience_ends,
)
from batchyard_scheduler.framework.placing import next_request, place_pod_set, request_of, smallest_choice
from batchyard_scheduler.framework.plugin import Plugin, PodSet
from batchyard_scheduler.framework.preemptor import Preemptor
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.turns import Turn, turns
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.reason import Reason, describe_wait
from batchyard_scheduler.model.shape import in_whole_gpus
from batchyard_scheduler.preemption.solver import Plan
from batchyard_scheduler.queueing.equivalence import EquivalenceClass

_OBJECTION = "; no eviction is possible: "
_SPARING = "; since jobs keep ending, it evicts long runs only after a wait of up to "
_SHORTEST_REST, _LONGEST_REST = 15, 900  # seconds


def evict_for(session: Session, cache: Cache, screen: Screen, job_ids: Collection[str]) -> Iterator[None]:
    """A job that goes first cannot be evicted for one that follows, so no eviction is made in vain."""
    screen.catch_up()
    blocked = {
        equiv_class: (equiv_class.jobs[job_id], reason)
        for job_id in job_ids
        if (reason := session.refusals.get(job_id))
        and reason.eviction_helps
        and (equiv_class := cache.waiting.class_of(job_id))
        and equiv_class.jobs[job_id].may_evict
        and not (equiv_class.is_recheck and equiv_class.need and not screen.may_evict(equiv_class.need))
    }
    for group in _by_strength(session, {each: job for each, (job, _) in blocked.items()}):
        for turn in turns(session, group):
            with session.guarding(turn.job):
                _try_to_evict(session, cache, turn, blocked[turn.equiv_class][1])
            yield


def _by_strength(session: Session, jobs: dict[EquivalenceClass, Job]) -> list[list[EquivalenceClass]]:
    """A job counts as no weaker than one of its queue that it could preempt."""
    groups: dict[Entitlement, list[EquivalenceClass]] = {each: [] for each in reversed(Entitlement)}
    below: dict[str, Entitlement] = {}  # by queue, the strongest of the lower priorities
    for _, level in groupby(
        sorted(jobs, key=lambda each: jobs[each].priority), lambda each: jobs[each].priority
    ):
        floors = dict(below)
        for equiv_class in level:
            job = jobs[equiv_class]
            with session.guarding(job):
                own = session.entitlement_to(job, next_request(session, job))
                groups[max(own, floors.get(job.queue, own))].append(equiv_class)
                below[job.queue] = max(own, below.get(job.queue, own))
    return [each for each in groups.values() if each]


def _try_to_evict(session: Session, cache: Cache, turn: Turn, reason: Reason) -> None:
    job = turn.job
    reason = session.refusals.get(job.id, reason)
    with session.statement(job) as statement:
        statement.takes_fewest_devices = True  # a preference is no reason to evict more
        if job.id in session.replanning:
            statement.withdraw_nominations()
            statement.build_on()
        pod_set = session.next_pod_set(job)
        if pod_set is None or session.plugins.first(Plugin.pre_enqueue, session, job) is not None:
            return
        request = request_of(smallest_choice(session, job, pod_set))
        plan, until = None, inf
        for cause, search in ways_to_evict(session, job):
            preemptor = Preemptor(statement, pod_set, request, cause)
            if (found := search(preemptor)) is None:
                reason = _with(reason, preemptor)
                until = min(until, patience_ends(preemptor)) if preemptor.is_sparing else until
                continue
            if _would_be_preempted(cache, found):
                statement.discard()
                continue
            plan = found if plan is None or found.seconds_lost < plan.seconds_lost else plan
            if preemptor.borrowers:
                plan = found._replace(seconds_lost=0)
            if not session.is_busy or plan.seconds_lost <= NEGLIGIBLE_SECONDS:
                break
        is_costly = (
            plan.seconds_lost > NEGLIGIBLE_SECONDS if plan else until < inf and is_urgent(session, job)
        )
        if session.is_busy and is_costly and _take_held_room(session, job, pod_set):
            _note_success(session, turn)
        elif plan:
            plan.commit()
            if plan.preemptor.is_overdue:
                session.last_turns[job.queue] = session.now
            _note_success(session, turn)
        else:
            session.refusals[job.id] = _note_failure(session, turn, reason, until)


def _would_be_preempted(cache: Cache, plan: Plan) -> bool:
    """Whether a higher priority of the queue, to which other shares apply, would take the room at once."""
    preemptor, session, job = plan.preemptor, plan.preemptor.session, plan.preemptor.job
    if session.fleet is None or preemptor.reclaim is None or preemptor.is_entitled:
        return False
    columns = session.snapshot.nodes.columns
    freed = [columns[pod.node] for victim in plan.victims for pod in victim.pods if pod.node in columns]
    # No other queue can use the remainder of a share's GPU, so to preempt the share frees all of it.
    taken = in_whole_gpus(preemptor.request)
    return any(
        need.job.priority > job.priority
        and need.job.may_evict
        and need.version == session.version_for(need.job)
        and need.nodes[freed].any()
        and all(amount <= taken.get(name, 0) for name, amount in need.request.items())
        for each in cache.waiting.equiv_classes.values()
        if each.queue == job.queue and (need := each.need) and each.is_demand
    )


def _note_success(session: Session, turn: Turn) -> None:
    job, turn.served = turn.job, True
    session.replanning.discard(job.id)
    session.refuse(job, waiting_for_space(session, job))
    session.holds = [each for each in session.holds if each.job.id != job.id]


def _note_failure(session: Session, turn: Turn, reason: Reason, patient_until: float) -> Reason:
    since = turn.job.short_since
    if session.is_busy and (need := turn.equiv_class.need):
        # Where pods end all the time, a search for victims at each end would cost more than all else.
        rest = min(max(_SHORTEST_REST, (session.now - since) / 4), _LONGEST_REST)
        turn.equiv_class.need = need._replace(searches_at=session.now + rest)
        reason = reason.or_when(at=session.busy_until)
    if patient_until == inf:
        return reason
    said = reason.redactable.partition(_OBJECTION)[0].partition(_SPARING)[0]
    message = said + _SPARING + describe_wait(patient_until - since)
    return replace(reason, message=message).or_when(at=min(patient_until, session.busy_until))


def _take_held_room(session: Session, job: Job, pod_set: PodSet) -> bool:
    """A gang that has not waited long yet can better wait a little longer than others can lose their work."""
    holds, since = session.holds, session.now - session.config.turn_after_seconds
    lasting = [each for each in holds if each.job.short_since <= since]
    if len(lasting) == len(holds) or job.id in session.replanning:
        return False
    session.holds = lasting
    try:
        with session.statement(job) as statement:
            if fits := place_pod_set(statement, pod_set, pipelined=True) is None:
                statement.commit()
            return fits
    finally:
        session.holds = holds


def _with(reason: Reason, preemptor: Preemptor) -> Reason:
    if preemptor.objection is None:
        return reason
    reason = reason.or_when(preemptor.objection.helped_by, preemptor.objection.retry_at)
    if not preemptor.objection.message or _OBJECTION in reason.message or reason.code == "Nominated":
        return reason
    return reason.adding(_OBJECTION + preemptor.objection.redactable)
