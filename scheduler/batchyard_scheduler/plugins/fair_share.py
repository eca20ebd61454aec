from typing import Any

from batchyard_scheduler.fairness.reclaim import Entitlement, entitlement, is_left_worse_off, may_take
from batchyard_scheduler.framework.placing import least_request
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.framework.preemptor import Preemptor
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.statement import Victim
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.mentions import mention_job, mention_queue
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import Resources, dominant_resource

_WITHIN_ITS_SHARE = Reason("FairShare", "", Change.SHARES)


class FairShare(BuiltIn):
    """Orders queues by their fair share, and limits what they may reclaim from each other."""

    name = "fair-share"

    def queue_order(self, session: Session, queue: str, job: Job) -> Any:
        share, allocated = session.queue_status(queue)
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

    def post_filter(self, preemptor: Preemptor, victim: Victim) -> Reason | None:
        if victim.job.id in preemptor.extender_victims:
            return _protect_from_extender(preemptor, victim)
        if preemptor.reclaim is None:
            return None
        session, tree, unit = preemptor.session, preemptor.session.snapshot.queues, victim.request
        theirs = tree.below_fork(victim.job.queue, preemptor.job.queue)
        ours = tree.below_fork(preemptor.job.queue, victim.job.queue)
        if not theirs or not ours:
            return _WITHIN_ITS_SHARE
        if not may_take(
            preemptor.reclaim,
            preemptor.queue_status_before(ours[-1].name),
            session.queue_status(theirs[-1].name),
            unit,
        ):
            return _WITHIN_ITS_SHARE
        dominant = dominant_resource(unit, session.total)
        if not preemptor.reclaim.outranks(
            entitlement(session.queue_status(victim.job.queue), unit, dominant, is_held=True)
        ):
            return _WITHIN_ITS_SHARE
        if preemptor.is_only_capped and preemptor.reclaim.entitlement is not Entitlement.ENTITLED:
            # Only an ancestor's ceiling is in the way and the preemptor is not entitled, so never take a
            # sibling below its fair share.
            share, allocated = session.queue_status(theirs[-1].name)
            if any(
                allocated[name] - unit[name] < share.fair.get(name, 0)
                for name in preemptor.scarce
                if name in unit
            ):
                return _WITHIN_ITS_SHARE
        if preemptor.from_borrowers_only and not all(
            session.queue_status(each.name).above_allowance(preemptor.contested) for each in theirs
        ):
            return _WITHIN_ITS_SHARE
        return _not_reclaimable(theirs)

    def approve(self, preemptor: Preemptor) -> Reason | None:
        if preemptor.reclaim is None:
            return None
        session, tree = preemptor.session, preemptor.session.snapshot.queues
        beyond = preemptor.reclaim.beyond
        for victim in (each for each in preemptor.victims if each.job.id not in preemptor.extender_victims):
            ours = tree.below_fork(preemptor.job.queue, victim.job.queue)[-1].name
            theirs = tree.below_fork(victim.job.queue, preemptor.job.queue)[-1].name
            involved = [name for name in victim.request if name in preemptor.request and name not in beyond]
            if is_left_worse_off(session.queue_status(ours), session.queue_status(theirs), involved):
                message = f"queue {ours} would be further above its share than {mention_queue(theirs)}"
                return Reason("FairShare", message, Change.SHARES)
        return None


def _not_reclaimable(queues: tuple[Queue, ...]) -> Reason | None:
    if keeper := next((queue for queue in queues if not queue.reclaimable), None):
        return Reason("NotReclaimable", f"{mention_queue(keeper.name)} is not reclaimable", Change.QUEUES)
    return None


def _protect_from_extender(preemptor: Preemptor, victim: Victim) -> Reason | None:
    """An extender's choice overrides fair share, but neither a higher priority nor `deserved`."""
    job, named = victim.job, f"an extender needs {mention_job(victim.job)} evicted too"
    if job.queue == preemptor.job.queue:
        is_higher = job.priority > preemptor.job.priority
        return Reason("Protected", f"{named}, whose priority is higher", Change.FREED) if is_higher else None
    share, allocated = preemptor.session.queue_status(job.queue)
    if share.entitles(allocated, victim.request, times=0):
        return Reason("Protected", f"{named}, which is within what its queue deserves", Change.ANY)
    return _not_reclaimable(preemptor.session.snapshot.queues.below_fork(job.queue, preemptor.job.queue))


def _next_request(session: Session, job: Job) -> tuple[Resources, str]:
    """Returns the job's next request and its dominant resource.

    The result is cached for a job with no pods, because every level of the queue tree asks for it.
    """
    known = session.plugin_state.setdefault(FairShare.name, {})
    is_new = not session.snapshot.allocation_of(job.id).pods
    if not (is_new and job.id in known):
        pod_set = session.next_pod_set(job)
        request = least_request(session, job, pod_set) if pod_set else {}
        if not is_new:
            return request, dominant_resource(request, session.total)
        known[job.id] = request, dominant_resource(request, session.total)
    return known[job.id]  # type: ignore[no-any-return]
