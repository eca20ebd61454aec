"""The three actions that make room. They differ only in whose pods they may take, and why."""

from collections.abc import Callable, Iterator
from functools import partial

from batchyard_scheduler.actions.nominations import waiting_for_space
from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.fairness.reclaim import make_bid
from batchyard_scheduler.framework.placing import quota_refusal, request_of, smallest_choice
from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.turns import turns
from batchyard_scheduler.model.decisions import Cause
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.mentions import mention_job
from batchyard_scheduler.model.quantity import describe_amount, format_amount, round_amount
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import dominant_resource
from batchyard_scheduler.plugins.unevictable import holds_too_much
from batchyard_scheduler.preemption.preemptor import Claim
from batchyard_scheduler.preemption.solver import solve
from batchyard_scheduler.preemption.victims import Candidates

_OBJECTION = "; no eviction is possible: "


def consolidate(session: Session, cache: Cache) -> Iterator[None]:
    """Moves jobs that allow it, when there is enough free space but it is scattered."""
    queues = session.running.queues_with_movable()

    def press(claim: Claim) -> bool:
        nodes, free = session.snapshot.nodes, session.snapshot.free_later
        if (free.clip(0).sum(axis=1, keepdims=True, dtype=float) < nodes.vector(claim.request)).any():
            return False
        if quota_refusal(session, claim.job, claim.request, later=True):  # a move frees no quota
            return False
        candidates = Candidates(claim, queues, lambda job: job.movable)
        return solve(claim, candidates, lambda _: f"moved to make room for {mention_job(claim.job)}")

    return _for_blocked_jobs(session, cache, Cause.MOVED, press) if queues else iter(())


def reclaim(session: Session, cache: Cache) -> Iterator[None]:
    """Takes back what other queues have borrowed."""

    def press(claim: Claim) -> bool:
        if len(session.running_by_queue) == (claim.job.queue in session.running_by_queue):
            return False
        claim.note(Reason("FairShare", "", Change.SHARES))
        dominant = dominant_resource(claim.request, session.total)
        claim.bid = make_bid(session.standing(claim.job.queue), claim.request, claim.scarce, dominant)
        if claim.bid is None:
            claim.note(Reason("FairShare", _why_no_bid(claim, dominant), Change.SHARES))
            return False
        others = [queue for queue in session.running_by_queue if queue != claim.job.queue]
        sides = {queue: session.snapshot.queues.below_fork(queue, claim.job.queue)[-1:] for queue in others}
        borrowers = [
            queue
            for queue, side in sides.items()
            if side and session.standing(side[0].name).has_borrowed(claim.request)
        ]
        for claim.from_borrowers_only in (True, False):
            if take_from(claim, borrowers):
                return True
        claim.is_last_resort = _is_entitled(claim) and any(holds_too_much(claim, each) for each in borrowers)
        return claim.is_last_resort and take_from(claim, borrowers)

    def take_from(claim: Claim, queues: list[str]) -> bool:
        return solve(claim, Candidates(claim, queues, lambda job: True), partial(_why_reclaimed, claim))

    return _for_blocked_jobs(session, cache, Cause.RECLAIMED, press)


def preempt(session: Session, cache: Cache) -> Iterator[None]:
    """Takes from jobs of lower priority in the same queue."""

    def press(claim: Claim) -> bool:
        job = claim.job
        lower = Candidates(claim, [job.queue], lambda each: each.priority < job.priority)
        message = f"preempted for {mention_job(job)}, whose priority is {job.priority} against "
        return solve(claim, lower, lambda victim: message + str(victim.priority))

    def has_lower(job: Job) -> bool:
        return any(each.priority < job.priority for each in session.running_by_queue.get(job.queue, ())[:1])

    return _for_blocked_jobs(session, cache, Cause.PREEMPTED, press, has_lower)


def _for_blocked_jobs(
    session: Session,
    cache: Cache,
    cause: Cause,
    press: Callable[[Claim], bool],
    is_worth_trying: Callable[[Job], bool] = lambda job: True,
) -> Iterator[None]:
    refusals = {
        lane: (job_id, reason)
        for job_id, reason in session.refusals.items()
        if reason.eviction_helps
        and (lane := cache.waiting.class_of(job_id))
        and is_worth_trying(lane.jobs[job_id])
    }
    for turn in turns(session, refusals):
        job = turn.job
        with session.guarding(job), session.statement(job) as statement:
            if job.id in session.replanning:
                statement.withdraw_nominations()
                statement.build_on()
            need = session.next_need(job) if job.may_evict else None
            if need is None or session.plugins.first(Plugin.pre_enqueue, session, job) is not None:
                continue
            claim = Claim(statement, need, request_of(smallest_choice(session, job, need)), cause)
            turn.served = press(claim)
            if turn.served:
                session.replanning.discard(job.id)
                session.refuse(job, waiting_for_space(session, job))
                if session.reservation and session.reservation.job.id == job.id:
                    session.reservation = None
            else:
                session.refusals[job.id] = _with(session.refusals.get(job.id, refusals[turn.lane][1]), claim)
        yield


def _with(reason: Reason, claim: Claim) -> Reason:
    if claim.objection is None:
        return reason
    reason = reason.or_when(claim.objection.helped_by, claim.objection.retry_at)
    if not claim.objection.message or _OBJECTION in reason.message or reason.code == "Nominated":
        return reason
    return reason.adding(_OBJECTION + claim.objection.redactable)


def _is_entitled(claim: Claim) -> bool:
    standings = (
        claim.session.standing(each.name) for each in claim.session.snapshot.queues.path(claim.job.queue)
    )
    return any(share.entitles(allocated, claim.request) for share, allocated in standings)


def _why_no_bid(claim: Claim, dominant: str) -> str:
    share, allocated = claim.session.standing(claim.job.queue)
    beyond = share.beyond_fair(allocated, claim.request)
    name = next(each for each in (dominant, *claim.scarce, *beyond) if each in beyond)
    would_hold = describe_amount(name, allocated.get(name, 0) + claim.request[name])
    return (
        f"with it, queue {claim.job.queue} would hold {would_hold}, "
        f"and its fair share is {format_amount(name, round_amount(name, share.fair.get(name, 0)))}"
    )


def _why_reclaimed(claim: Claim, victim: Job) -> str:
    session = claim.session
    side = session.snapshot.queues.below_fork(victim.queue, claim.job.queue)[-1].name
    theirs, ours = session.standing(side), session.standing(claim.job.queue)
    borrowed = theirs.above_allowance(claim.contested) or theirs.above_allowance(claim.request)
    contested = borrowed or theirs.above_deserved(ours.share.named(claim.request)) or list(claim.request)
    name = dominant_resource({name: claim.request[name] for name in contested}, session.total)
    due = theirs.share.allowance(name) if borrowed else theirs.share.deserved.get(name, 0)
    claimant = mention_job(claim.job, f"job {claim.job.name} of queue {claim.job.queue}")
    why_despite = (
        "" if victim.preemptible else "; its jobs that are not preemptible held more than is assured to it"
    )
    return (
        f"reclaimed for {claimant}: queue {side} held "
        f"{describe_amount(name, theirs.allocated.get(name, 0))}, and "
        f"{'its fair share is' if borrowed else 'deserves'} {format_amount(name, round_amount(name, due))}"
        f"{why_despite}"
    )
