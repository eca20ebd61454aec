"""The ways to make room. They differ only in whose pods they may take, and why."""

from collections.abc import Iterator
from functools import partial
from itertools import takewhile

from batchyard_scheduler.actions.remainders import reclaim_remainders
from batchyard_scheduler.actions.taking_back import Way, last_ways_to_take_back, ways_to_take_back
from batchyard_scheduler.cache.free_space import FUTURE
from batchyard_scheduler.fairness.reclaim import ReclaimRequest
from batchyard_scheduler.framework import overdue, patience
from batchyard_scheduler.framework.placing import quota_refusal
from batchyard_scheduler.framework.preemptor import Preemptor
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.decisions import Cause
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.mentions import mention_job
from batchyard_scheduler.model.quantity import describe_amount, format_amount, round_amount
from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import dominant_resource, sum_of
from batchyard_scheduler.plugins.unevictable import holds_too_much
from batchyard_scheduler.preemption.solver import Plan, solve
from batchyard_scheduler.preemption.victims import Candidates

EVICTING = ("consolidate", "reclaim", "preempt")


def ways_to_evict(session: Session, job: Job) -> Iterator[Way]:
    """Yields the configured ways that have a candidate, in order, and then those that take more."""
    actions, running = session.config.actions, session.running_by_queue
    may_reclaim = "reclaim" in actions and len(running) > (job.queue in running)
    may_preempt = "preempt" in actions and any(
        each.priority < job.priority for each in running.get(job.queue, ())[:1]
    )
    yield from ways_to_take_back(session, job)
    for name in actions:
        if name == "consolidate" and session.running.queues_with_movable():
            yield Cause.MOVED, _consolidate
        elif name == "reclaim" and may_reclaim:
            yield Cause.RECLAIMED, _reclaim
        elif name == "preempt" and may_preempt:
            yield Cause.PREEMPTED, _preempt
    if may_reclaim and session.snapshot.queues.deserved[job.queue]:
        yield Cause.RECLAIMED, _reclaim_promised
    if may_reclaim and session.snapshot.queue_usage.remainders(ROOT):
        yield Cause.RECLAIMED, reclaim_remainders
    if may_reclaim and may_preempt:
        if session.is_busy and patience.is_urgent(session, job):
            yield Cause.RECLAIMED, _reclaim_instead
        yield Cause.RECLAIMED, _reclaim_and_preempt
    if may_reclaim and session.now >= job.short_since + session.config.turn_after_seconds:
        yield Cause.RECLAIMED, partial(_take_turn, may_preempt=may_preempt)
    yield from last_ways_to_take_back(session, job)


def _consolidate(preemptor: Preemptor) -> Plan | None:
    """Moves jobs that allow it, when there is enough free space but it is scattered."""
    session = preemptor.session
    nodes, free = session.snapshot.nodes, session.snapshot.idle(FUTURE)
    if (free.sum(axis=1, keepdims=True, dtype=float) < nodes.vector(preemptor.request)).any():
        return None
    if quota_refusal(session, preemptor.job, preemptor.request, pipelined=True):  # a move frees no quota
        return None
    candidates = Candidates(preemptor, session.running.queues_with_movable(), partial(_may_move, session))
    return solve(preemptor, candidates, lambda _: f"moved to make room for {mention_job(preemptor.job)}")


def _may_move(session: Session, job: Job) -> bool:
    """A move is an eviction, so the job must be allowed to start again."""
    if not job.movable or session.snapshot.queues.refusal(job.queue):
        return False
    spent = session.spending.spent_for(session.snapshot.queues, job)
    return spent is None or spent.budget.uses_idle


def _preempt(preemptor: Preemptor) -> Plan | None:
    """Evicts jobs of lower priority in the same queue."""
    return _take_from(preemptor, [preemptor.job.queue])


def _reclaim(preemptor: Preemptor) -> Plan | None:
    """Evicts from queues that hold more than their share, for a queue that holds less."""
    job = preemptor.job
    preemptor.note(Reason("FairShare", "", Change.SHARES))
    preemptor.reclaim = reclaim = preemptor.request_reclaim(preemptor.queue_status_before(job.queue))
    if reclaim is None:
        preemptor.note(Reason("FairShare", _why_it_cannot_reclaim(preemptor), Change.SHARES))
        return None
    borrowers = [
        queue for queue in preemptor.session.running_by_queue if _may_have_borrowed(preemptor, reclaim, queue)
    ]
    if not borrowers:
        return None
    queues = (
        [*borrowers, job.queue]
        if preemptor.least_kept is not None and not preemptor.keeps_own_jobs
        else borrowers
    )
    # For what a queue deserves, the victims are chosen among all who have more than they deserve.
    for is_first in [False] if preemptor.is_entitled else [True, False]:
        preemptor.from_borrowers_only = is_first
        if plan := _take_from(preemptor, queues):
            return plan
    preemptor.is_last_resort = _is_entitled_at_any_level(preemptor) and any(
        holds_too_much(preemptor, each) for each in borrowers
    )
    return _take_from(preemptor, queues) if preemptor.is_last_resort else None


def _reclaim_promised(preemptor: Preemptor) -> Plan | None:
    """A quota may have shrunk for one that is not used, and that is no reason to leave a borrower be."""
    session, job, request = preemptor.session, preemptor.job, preemptor.request
    share, allocated = preemptor.queue_status_before(job.queue)
    if share.entitles(allocated, request) or not overdue.is_promised(session, job.queue, request):
        return None
    preemptor.is_promised = True
    return _take_from(preemptor, _beyond_their_quotas(preemptor))


def _beyond_their_quotas(preemptor: Preemptor) -> list[str]:
    session = preemptor.session
    others = (queue for queue in session.running_by_queue if queue != preemptor.job.queue)
    return [queue for queue in others if not overdue.is_promised(session, queue, preemptor.request, times=0)]


def _reclaim_and_preempt(preemptor: Preemptor) -> Plan | None:
    """Reclaims within the share that the queue has once it has given up its own jobs of lower priority."""
    _count_on_preempting(preemptor)
    return _reclaim(preemptor)


def _reclaim_instead(preemptor: Preemptor) -> Plan | None:
    """Spares the queue's own long runs. They then count as borrowed, and it gets no room until they end."""
    preemptor.keeps_own_jobs = True
    return _reclaim_and_preempt(preemptor)


def _take_turn(preemptor: Preemptor, may_preempt: bool) -> Plan | None:
    session, job = preemptor.session, preemptor.job
    if preemptor.pod_set.is_spare or not overdue.may_evict_in_turn(job):
        return None
    if not overdue.is_overdue(session, job, preemptor.request):
        return None
    preemptor.is_overdue = True
    queues = _beyond_their_quotas(preemptor)
    if may_preempt:
        _count_on_preempting(preemptor)
    return _take_from(preemptor, [*queues, job.queue] if may_preempt else queues)


def _count_on_preempting(preemptor: Preemptor) -> None:
    session, job, classes = preemptor.session, preemptor.job, preemptor.classes
    lower = takewhile(lambda each: each.priority < job.priority, session.running_by_queue[job.queue])
    freed = (
        (pod.request, -1)
        for each in lower
        for pod in session.snapshot.allocation_of(each.id).pods.values()
        if pod.is_allocated and (classes is None or session.snapshot.classes.of(pod.node) in classes)
    )
    preemptor.least_kept = sum_of([(preemptor.status_of(job.queue).allocated, 1), *freed])


def _take_from(preemptor: Preemptor, queues: list[str]) -> Plan | None:
    job = preemptor.job
    candidates = Candidates(
        preemptor, queues, lambda each: each.queue != job.queue or each.priority < job.priority
    )
    return solve(preemptor, candidates, partial(_why_evicted, preemptor))


def _may_have_borrowed(preemptor: Preemptor, reclaim: ReclaimRequest, queue: str) -> bool:
    """Whether any job of the queue could be taken, so that the others' jobs need not be asked about."""
    tree = preemptor.session.snapshot.queues
    theirs, ours = tree.below_fork(queue, preemptor.job.queue), tree.below_fork(preemptor.job.queue, queue)
    if not (theirs and ours):
        return False
    side = preemptor.status_of(theirs[-1].name)
    if side.above_allowance(reclaim.at_stake):
        return True
    if reclaim.beyond:
        return False
    share, allocated = preemptor.queue_status_before(ours[-1].name)
    return share.entitles(allocated, reclaim.request) and bool(
        side.above_deserved(share.named(reclaim.request))
    )


def _is_entitled_at_any_level(preemptor: Preemptor) -> bool:
    path = preemptor.session.snapshot.queues.path(preemptor.job.queue)
    statuses = (preemptor.queue_status_before(each.name) for each in path)
    return any(share.entitles(allocated, preemptor.request) for share, allocated in statuses)


def _why_it_cannot_reclaim(preemptor: Preemptor) -> str:
    share, allocated = preemptor.queue_status_before(preemptor.job.queue)
    beyond = share.beyond_fair(allocated, preemptor.request)
    dominant = dominant_resource(preemptor.request, preemptor.session.total)
    name = next(each for each in (dominant, *preemptor.scarce, *beyond) if each in beyond)
    would_hold = describe_amount(name, allocated.get(name, 0) + preemptor.request[name])
    return (
        f"with it, queue {preemptor.job.queue} would hold {would_hold}{_where(preemptor, name, 'it')}, "
        f"and its fair share is {format_amount(name, round_amount(name, share.fair.get(name, 0)))}"
    )


def _where(preemptor: Preemptor, resource: str, who: str) -> str:
    """Names the part of the cluster whose shares apply, unless that has all of the resource."""
    there = preemptor.status_of(ROOT).share.fair.get(resource, 0)
    if there == preemptor.session.total.get(resource, 0):
        return ""
    return f" of the {format_amount(resource, round_amount(resource, there))} that {who} can use"


def _why_evicted(preemptor: Preemptor, victim: Job) -> str:
    job = preemptor.job
    if victim.queue == job.queue:
        return f"preempted for {mention_job(job)}, whose priority is {job.priority} against {victim.priority}"
    reclaimer = mention_job(job, f"job {job.name} of queue {job.queue}")
    if preemptor.is_overdue:
        return f"reclaimed for {reclaimer}, which waited long, as it is larger than its queue's share"
    session = preemptor.session
    side = session.snapshot.queues.below_fork(victim.queue, job.queue)[-1].name
    theirs, ours = preemptor.status_of(side), preemptor.queue_status_before(job.queue)
    borrowed = theirs.above_allowance(preemptor.contested) or theirs.above_allowance(preemptor.request)
    contested = (
        borrowed or theirs.above_deserved(ours.share.named(preemptor.request)) or list(preemptor.request)
    )
    name = dominant_resource({name: preemptor.request[name] for name in contested}, session.total)
    due = theirs.share.allowance(name) if borrowed else theirs.share.deserved.get(name, 0)
    why_despite = (
        "" if victim.preemptible else "; its jobs that are not preemptible held more than is assured to it"
    )
    return (
        f"reclaimed for {reclaimer}: queue {side} held "
        f"{describe_amount(name, theirs.allocated.get(name, 0))}{_where(preemptor, name, 'that job')}, and "
        f"{'its fair share is' if borrowed else 'deserves'} {format_amount(name, round_amount(name, due))}"
        f"{why_despite}"
    )
