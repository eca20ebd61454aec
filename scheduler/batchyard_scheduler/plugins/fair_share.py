from typing import Any

from batchyard_scheduler.fairness.reclaim import Footing, footing, is_left_worse_off, may_take
from batchyard_scheduler.framework.placing import least_request
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.statement import Victim
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.mentions import mention_job, mention_queue
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import Resources, dominant_resource
from batchyard_scheduler.preemption.preemptor import Claim

_WITHIN_ITS_SHARE = Reason("FairShare", "", Change.SHARES)


class FairShare(BuiltIn):
    """Serves queues in the order of what they are due, and bounds what they may take from each other."""

    name = "fair-share"

    def queue_order(self, session: Session, queue: str, job: Job) -> Any:
        share, allocated = session.standing(queue)
        request, dominant = _next_request(session, job)
        beyond, path = share.beyond_fair(allocated, request), session.snapshot.queues.path(queue)
        is_beyond = dominant in beyond
        # Counting the job itself would hold back large gangs, so that is done only beyond the share.
        weighed = allocated.get(dominant, 0) + (request[dominant] if is_beyond else 0)
        return (
            not share.entitles(allocated, request),
            is_beyond,
            -path[0].priority if path else 0,
            bool(beyond),
            share.saturation(dominant, weighed),
        )

    def post_filter(self, claim: Claim, victim: Victim) -> Reason | None:
        if victim.job.id in claim.named:
            return _protect_from_extender(claim, victim)
        if claim.bid is None:
            return None
        session, tree, unit = claim.session, claim.session.snapshot.queues, victim.request
        theirs = tree.below_fork(victim.job.queue, claim.job.queue)
        ours = tree.below_fork(claim.job.queue, victim.job.queue)
        if not theirs or not ours:
            return _WITHIN_ITS_SHARE
        if not may_take(
            claim.bid, claim.standing_before(ours[-1].name), session.standing(theirs[-1].name), unit
        ):
            return _WITHIN_ITS_SHARE
        dominant = dominant_resource(unit, session.total)
        if not claim.bid.outranks(footing(session.standing(victim.job.queue), unit, dominant, is_held=True)):
            return _WITHIN_ITS_SHARE
        if claim.is_only_capped and claim.bid.footing is not Footing.ENTITLED:
            # With nodes to spare and nothing promised, only what a sibling has beyond its share is taken.
            share, allocated = session.standing(theirs[-1].name)
            if any(
                allocated[name] - unit[name] < share.fair.get(name, 0)
                for name in claim.scarce
                if name in unit
            ):
                return _WITHIN_ITS_SHARE
        if claim.from_borrowers_only and not all(
            session.standing(each.name).above_allowance(claim.contested) for each in theirs
        ):
            return _WITHIN_ITS_SHARE
        return _not_reclaimable(theirs)

    def approve(self, claim: Claim) -> Reason | None:
        if claim.bid is None:
            return None
        session, tree = claim.session, claim.session.snapshot.queues
        beyond = claim.bid.beyond
        for victim in (each for each in claim.victims if each.job.id not in claim.named):
            ours = tree.below_fork(claim.job.queue, victim.job.queue)[-1].name
            theirs = tree.below_fork(victim.job.queue, claim.job.queue)[-1].name
            involved = [name for name in victim.request if name in claim.request and name not in beyond]
            if is_left_worse_off(session.standing(ours), session.standing(theirs), involved):
                message = f"queue {ours} would be further above its share than {mention_queue(theirs)}"
                return Reason("FairShare", message, Change.SHARES)
        return None


def _not_reclaimable(queues: tuple[Queue, ...]) -> Reason | None:
    if keeper := next((queue for queue in queues if not queue.reclaimable), None):
        return Reason("NotReclaimable", f"{mention_queue(keeper.name)} is not reclaimable", Change.QUEUES)
    return None


def _protect_from_extender(claim: Claim, victim: Victim) -> Reason | None:
    """An extender's choice overrides fair share, but neither a higher priority nor `deserved`."""
    job, named = victim.job, f"an extender needs {mention_job(victim.job)} evicted too"
    if job.queue == claim.job.queue:
        is_higher = job.priority > claim.job.priority
        return Reason("Protected", f"{named}, whose priority is higher", Change.FREED) if is_higher else None
    share, allocated = claim.session.standing(job.queue)
    if share.entitles(allocated, victim.request, times=0):
        return Reason("Protected", f"{named}, which is within what its queue deserves", Change.ANY)
    return _not_reclaimable(claim.session.snapshot.queues.below_fork(job.queue, claim.job.queue))


def _next_request(session: Session, job: Job) -> tuple[Resources, str]:
    """With its dominant resource. That of a job with no pods is asked for at every level of the tree."""
    known = session.plugin_state.setdefault(FairShare.name, {})
    is_new = not session.snapshot.holding(job.id).pods
    if not (is_new and job.id in known):
        need = session.next_need(job)
        request = least_request(session, job, need) if need else {}
        if not is_new:
            return request, dominant_resource(request, session.total)
        known[job.id] = request, dominant_resource(request, session.total)
    return known[job.id]  # type: ignore[no-any-return]
