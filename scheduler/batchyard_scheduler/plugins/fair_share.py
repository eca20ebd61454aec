from collections.abc import Mapping
from typing import Any

from batchyard_scheduler.cache.rooms import is_within_guarantee
from batchyard_scheduler.fairness.reclaim import (
    Entitlement,
    ReclaimRequest,
    entitlement,
    is_left_worse_off,
    may_take,
)
from batchyard_scheduler.framework import overdue
from batchyard_scheduler.framework.placing import next_request
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.framework.preemptor import Preemptor
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.statement import Victim
from batchyard_scheduler.model.allocation import occupied_by
from batchyard_scheduler.model.decisions import Cause
from batchyard_scheduler.model.devices import GPU
from batchyard_scheduler.model.gpu_models import split_name
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.mentions import mention_job, mention_queue
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import dominant_resource

_WITHIN_ITS_SHARE = Reason("FairShare", "", Change.SHARES)


class FairShare(BuiltIn):
    """Orders queues by their fair share, and limits what they may reclaim from each other."""

    name = "fair-share"

    def queue_order(self, session: Session, queue: str, job: Job) -> Any:
        share, allocated = session.status_in_line(queue, session.classes_of(job))
        request = next_request(session, job)
        dominant, beyond = dominant_resource(request, session.total), share.beyond_fair(allocated, request)
        is_beyond = dominant in beyond
        path = session.snapshot.queues.path(queue)
        # Counting the job itself would hold back large gangs, so that is done only beyond the share.
        weighed = allocated.get(dominant, 0) + (request[dominant] if is_beyond else 0)
        return (
            not share.entitles(allocated, request),
            is_beyond,
            -path[0].priority if path else 0,
            bool(beyond),
            # All that is within the shares gets its room, so a long row of spare pods may as well go last.
            not beyond and session.snapshot.allocation_of(job.id).is_large,
            share.saturation(dominant, weighed),
        )

    def post_filter(self, preemptor: Preemptor, victim: Victim) -> Reason | None:
        if victim.job.id in preemptor.extender_victims:
            return _protect_from_extender(preemptor, victim)
        if preemptor.borrowers.get(victim.job.id) in (Cause.RECLAIMED, Cause.RESERVED):
            is_guaranteed = is_within_guarantee(preemptor.session.snapshot, victim.job.queue, {})
            return _WITHIN_ITS_SHARE if is_guaranteed else None
        if preemptor.cause_for(victim.job) is not Cause.RECLAIMED:
            return None
        if (rooms := preemptor.session.rooms) and rooms.leave_only_guarantee(victim.job, {}):
            return _WITHIN_ITS_SHARE  # it would take its guarantee straight back
        tree = preemptor.session.snapshot.queues
        theirs = tree.below_fork(victim.job.queue, preemptor.job.queue)
        ours = tree.below_fork(preemptor.job.queue, victim.job.queue)
        if not theirs or not ours or _is_within_model_quota(preemptor, victim):
            return _WITHIN_ITS_SHARE
        if preemptor.excess_gpus is not None:
            is_allowed = _is_within_excess(preemptor, victim, preemptor.excess_gpus[victim.job.queue])
        elif preemptor.is_promised:
            is_allowed = _is_in_excess(preemptor, victim, theirs)
        elif preemptor.reclaim is None:
            is_allowed = _may_take_in_turn(preemptor, victim, theirs)
        else:
            is_allowed = _may_reclaim(preemptor, preemptor.reclaim, victim, ours, theirs)
        return _not_reclaimable(theirs) if is_allowed else _WITHIN_ITS_SHARE

    def approve(self, preemptor: Preemptor) -> Reason | None:
        if preemptor.reclaim is None or preemptor.keeps_own_jobs:
            return None
        session, tree = preemptor.session, preemptor.session.snapshot.queues
        beyond = preemptor.reclaim.beyond
        for victim in preemptor.victims:
            is_unjudged = victim.job.id in preemptor.extender_victims or victim.job.id in preemptor.borrowers
            if is_unjudged or victim.job.queue == preemptor.job.queue:
                continue
            ours = tree.below_fork(preemptor.job.queue, victim.job.queue)[-1].name
            theirs = tree.below_fork(victim.job.queue, preemptor.job.queue)[-1].name
            involved = [name for name in victim.request if name in preemptor.request and name not in beyond]
            status = session.claimant_status(ours, preemptor.classes)
            if is_left_worse_off(status, preemptor.status_of(theirs), involved):
                message = f"queue {ours} would be further above its share than {mention_queue(theirs)}"
                return Reason("FairShare", message, Change.SHARES)
        return None


def _may_reclaim(
    preemptor: Preemptor,
    reclaim: ReclaimRequest,
    victim: Victim,
    ours: tuple[Queue, ...],
    theirs: tuple[Queue, ...],
) -> bool:
    session, unit = preemptor.session, victim.request
    side, reclaimer = preemptor.status_of(theirs[-1].name), preemptor.queue_status_before(ours[-1].name)
    if not may_take(reclaim, reclaimer, side, unit):
        return False
    dominant = dominant_resource(unit, session.total)
    if not reclaim.outranks(entitlement(preemptor.status_of(victim.job.queue), unit, dominant, is_held=True)):
        return False
    if reclaim.entitlement is not Entitlement.ENTITLED:
        # If only an ancestor's ceiling is in the way, never take a sibling below its fair share.
        if preemptor.is_only_capped and any(
            side.allocated[name] - unit[name] < side.share.fair.get(name, 0)
            for name in preemptor.scarce
            if name in unit
        ):
            return False
        # A victim that is within its share of the only nodes that it can use would take them straight back.
        if (own := session.classes_of(victim.job)) is not None and not preemptor.is_only_capped:
            share, allocated = session.claimant_status(victim.job.queue, own)
            if share.entitles(allocated, unit, times=0):
                return False
            common = own if preemptor.classes is None else own & preemptor.classes
            if common and not may_take(
                reclaim, reclaimer, session.queue_status(theirs[-1].name, common), unit
            ):
                return False
    return not preemptor.from_borrowers_only or all(
        preemptor.status_of(each.name).above_allowance(preemptor.contested) for each in theirs
    )


def _is_in_excess(preemptor: Preemptor, victim: Victim, theirs: tuple[Queue, ...]) -> bool:
    """Whether the victim's side keeps all its share without it, and so has no claim to take anything back."""
    session, unit = preemptor.session, victim.request
    names = [name for name in session.snapshot.queues.deserved[preemptor.job.queue] if name in unit]
    for queue in theirs:
        share, allocated = preemptor.status_of(queue.name)
        if overdue.is_promised(session, queue.name, unit, times=0) or not any(
            allocated.get(name, 0) - unit[name] >= share.allowance(name) for name in names
        ):
            return False
    return True


def _is_within_excess(preemptor: Preemptor, victim: Victim, excess: Mapping[str, int]) -> bool:
    tree, victims = preemptor.session.snapshot.queues, (*preemptor.victims, victim)
    for queue, most in excess.items():
        lost = (pod for each in victims if tree.is_within(each.job.queue, queue) for pod in each.pods)
        if occupied_by(lost).get(GPU, 0) > most:
            return False
    return True


def _may_take_in_turn(preemptor: Preemptor, victim: Victim, theirs: tuple[Queue, ...]) -> bool:
    """An overdue gang takes what is borrowed, and a partly borrowed job that could not reclaim at once."""
    session, unit = preemptor.session, victim.request
    for queue in (each.name for each in theirs):
        share, allocated = preemptor.status_of(queue)
        if share.entitles(allocated, unit, times=0) or overdue.is_promised(session, queue, unit, times=0):
            return False
    share, allocated = preemptor.status_of(victim.job.queue)
    is_left_short = any(
        allocated.get(name, 0) - unit[name] < share.deserved[name] for name in share.named(unit)
    )
    return not (is_left_short and share.entitles({}, unit))


def _is_within_model_quota(preemptor: Preemptor, victim: Victim) -> bool:
    """Whether the victim runs on a GPU model of which its queue has no more than it is promised."""
    session, queue = preemptor.session, victim.job.queue
    if session.fleet is None or not (quotas := session.snapshot.queues.by_model.deserved.get(queue)):
        return False
    used = {session.snapshot.classes.of(pod.node) for pod in victim.pods}
    for name, amount in quotas.items():
        resource, classes = split_name(name)[0], session.fleet.models[name]
        share, allocated = session.queue_status(queue, classes)
        if used <= classes and 0 < allocated.get(resource, 0) <= min(amount, share.deserved.get(resource, 0)):
            return True
    return False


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
