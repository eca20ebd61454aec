"""The three actions that make room. They differ only in whose pods they may take, and why."""

from collections.abc import Callable, Iterator
from functools import partial

from batchyard_scheduler.actions.nominations import waiting_for_space
from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.fairness.reclaim import request_reclaim
from batchyard_scheduler.framework.placing import quota_refusal, request_of, smallest_choice
from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.framework.preemptor import Preemptor
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.turns import turns
from batchyard_scheduler.model.decisions import Cause
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.mentions import mention_job
from batchyard_scheduler.model.quantity import describe_amount, format_amount, round_amount
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import dominant_resource
from batchyard_scheduler.plugins.unevictable import holds_too_much
from batchyard_scheduler.preemption.solver import solve
from batchyard_scheduler.preemption.victims import Candidates

_OBJECTION = "; no eviction is possible: "


def consolidate(session: Session, cache: Cache) -> Iterator[None]:
    """Moves jobs that allow it, when there is enough free space but it is scattered."""
    queues = session.running.queues_with_movable()

    def make_room(preemptor: Preemptor) -> bool:
        nodes, free = session.snapshot.nodes, session.snapshot.future_free
        if (free.clip(0).sum(axis=1, keepdims=True, dtype=float) < nodes.vector(preemptor.request)).any():
            return False
        if quota_refusal(session, preemptor.job, preemptor.request, pipelined=True):  # a move frees no quota
            return False
        candidates = Candidates(preemptor, queues, lambda job: job.movable)
        return solve(preemptor, candidates, lambda _: f"moved to make room for {mention_job(preemptor.job)}")

    return _for_blocked_jobs(session, cache, Cause.MOVED, make_room) if queues else iter(())


def reclaim(session: Session, cache: Cache) -> Iterator[None]:
    """Evicts from queues that hold more than their share, for a queue that holds less."""

    def make_room(preemptor: Preemptor) -> bool:
        if len(session.running_by_queue) == (preemptor.job.queue in session.running_by_queue):
            return False
        preemptor.note(Reason("FairShare", "", Change.SHARES))
        dominant = dominant_resource(preemptor.request, session.total)
        preemptor.reclaim = request_reclaim(
            session.queue_status(preemptor.job.queue), preemptor.request, preemptor.scarce, dominant
        )
        if preemptor.reclaim is None:
            preemptor.note(Reason("FairShare", _why_it_cannot_reclaim(preemptor, dominant), Change.SHARES))
            return False
        others = [queue for queue in session.running_by_queue if queue != preemptor.job.queue]
        sides = {
            queue: session.snapshot.queues.below_fork(queue, preemptor.job.queue)[-1:] for queue in others
        }
        borrowers = [
            queue
            for queue, side in sides.items()
            if side and session.queue_status(side[0].name).has_borrowed(preemptor.request)
        ]
        for preemptor.from_borrowers_only in (True, False):
            if take_from(preemptor, borrowers):
                return True
        preemptor.is_last_resort = _is_entitled(preemptor) and any(
            holds_too_much(preemptor, each) for each in borrowers
        )
        return preemptor.is_last_resort and take_from(preemptor, borrowers)

    def take_from(preemptor: Preemptor, queues: list[str]) -> bool:
        return solve(
            preemptor, Candidates(preemptor, queues, lambda job: True), partial(_why_reclaimed, preemptor)
        )

    return _for_blocked_jobs(session, cache, Cause.RECLAIMED, make_room)


def preempt(session: Session, cache: Cache) -> Iterator[None]:
    """Evicts jobs of lower priority in the same queue."""

    def make_room(preemptor: Preemptor) -> bool:
        job = preemptor.job
        lower = Candidates(preemptor, [job.queue], lambda each: each.priority < job.priority)
        message = f"preempted for {mention_job(job)}, whose priority is {job.priority} against "
        return solve(preemptor, lower, lambda victim: message + str(victim.priority))

    def has_lower(job: Job) -> bool:
        return any(each.priority < job.priority for each in session.running_by_queue.get(job.queue, ())[:1])

    return _for_blocked_jobs(session, cache, Cause.PREEMPTED, make_room, has_lower)


def _for_blocked_jobs(
    session: Session,
    cache: Cache,
    cause: Cause,
    make_room: Callable[[Preemptor], bool],
    is_worth_trying: Callable[[Job], bool] = lambda job: True,
) -> Iterator[None]:
    refusals = {
        equiv_class: (job_id, reason)
        for job_id, reason in session.refusals.items()
        if reason.eviction_helps
        and (equiv_class := cache.waiting.class_of(job_id))
        and is_worth_trying(equiv_class.jobs[job_id])
    }
    for turn in turns(session, refusals):
        job = turn.job
        with session.guarding(job), session.statement(job) as statement:
            if job.id in session.replanning:
                statement.withdraw_nominations()
                statement.build_on()
            pod_set = session.next_pod_set(job) if job.may_evict else None
            if pod_set is None or session.plugins.first(Plugin.pre_enqueue, session, job) is not None:
                continue
            preemptor = Preemptor(
                statement, pod_set, request_of(smallest_choice(session, job, pod_set)), cause
            )
            turn.served = make_room(preemptor)
            if turn.served:
                session.replanning.discard(job.id)
                session.refuse(job, waiting_for_space(session, job))
                if session.hold and session.hold.job.id == job.id:
                    session.hold = None
            else:
                session.refusals[job.id] = _with(
                    session.refusals.get(job.id, refusals[turn.equiv_class][1]), preemptor
                )
        yield


def _with(reason: Reason, preemptor: Preemptor) -> Reason:
    if preemptor.objection is None:
        return reason
    reason = reason.or_when(preemptor.objection.helped_by, preemptor.objection.retry_at)
    if not preemptor.objection.message or _OBJECTION in reason.message or reason.code == "Nominated":
        return reason
    return reason.adding(_OBJECTION + preemptor.objection.redactable)


def _is_entitled(preemptor: Preemptor) -> bool:
    statuses = (
        preemptor.session.queue_status(each.name)
        for each in preemptor.session.snapshot.queues.path(preemptor.job.queue)
    )
    return any(share.entitles(allocated, preemptor.request) for share, allocated in statuses)


def _why_it_cannot_reclaim(preemptor: Preemptor, dominant: str) -> str:
    share, allocated = preemptor.session.queue_status(preemptor.job.queue)
    beyond = share.beyond_fair(allocated, preemptor.request)
    name = next(each for each in (dominant, *preemptor.scarce, *beyond) if each in beyond)
    would_hold = describe_amount(name, allocated.get(name, 0) + preemptor.request[name])
    return (
        f"with it, queue {preemptor.job.queue} would hold {would_hold}, "
        f"and its fair share is {format_amount(name, round_amount(name, share.fair.get(name, 0)))}"
    )


def _why_reclaimed(preemptor: Preemptor, victim: Job) -> str:
    session = preemptor.session
    side = session.snapshot.queues.below_fork(victim.queue, preemptor.job.queue)[-1].name
    theirs, ours = session.queue_status(side), session.queue_status(preemptor.job.queue)
    borrowed = theirs.above_allowance(preemptor.contested) or theirs.above_allowance(preemptor.request)
    contested = (
        borrowed or theirs.above_deserved(ours.share.named(preemptor.request)) or list(preemptor.request)
    )
    name = dominant_resource({name: preemptor.request[name] for name in contested}, session.total)
    due = theirs.share.allowance(name) if borrowed else theirs.share.deserved.get(name, 0)
    reclaimer = mention_job(preemptor.job, f"job {preemptor.job.name} of queue {preemptor.job.queue}")
    why_despite = (
        "" if victim.preemptible else "; its jobs that are not preemptible held more than is assured to it"
    )
    return (
        f"reclaimed for {reclaimer}: queue {side} held "
        f"{describe_amount(name, theirs.allocated.get(name, 0))}, and "
        f"{'its fair share is' if borrowed else 'deserves'} {format_amount(name, round_amount(name, due))}"
        f"{why_despite}"
    )
