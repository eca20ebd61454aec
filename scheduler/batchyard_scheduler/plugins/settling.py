"""Keeps two queues from taking the same room from each other in turn."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from batchyard_scheduler.fairness.fleet import Work
from batchyard_scheduler.fairness.reclaim import Entitlement, entitlement
from batchyard_scheduler.fairness.reserved import shares_beside
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.framework.preemptor import Preemptor
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.mentions import mention_queue
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import dominant_resource


class Settling(BuiltIn):
    """Shares by class depend a little on where work runs, so a reclaim may undo its own grounds."""

    name = "settling"

    def approve(self, preemptor: Preemptor) -> Reason | None:
        session, fleet, queue = preemptor.session, preemptor.session.fleet, preemptor.job.queue
        if fleet is None or preemptor.reclaim is None or not preemptor.victims:
            return None
        if (objection := _if_a_victim_is_owed_the_room(preemptor)) or preemptor.is_entitled:
            return objection
        name = dominant_resource(preemptor.request, session.total)
        share, allocated = preemptor.status_of(queue)
        held = allocated.get(name, 0)
        if share.allowance(name) - held > preemptor.request[name] * len(fleet.capacity):
            return None
        work = {each: list(parts) for each, parts in fleet.work.items()}
        for each, part in _moves(session, preemptor):
            work.setdefault(each, []).append(part)
        demand = {each: share.demand for each, share in session.shares.items()}
        after = shares_beside(
            session.set_aside,
            session.snapshot.queues,
            {name: session.total.get(name, 0)},
            demand,
            session.past_usage,
            session.config.usage_weight,
            replace(fleet, work=work),
        )[queue]
        allowance = (after if preemptor.classes is None else after.on(preemptor.classes)).allowance(name)
        if allowance < min(held, share.allowance(name)):
            return Reason("FairShare", f"queue {queue} would then be above its share", Change.SHARES)
        return None


def _if_a_victim_is_owed_the_room(preemptor: Preemptor) -> Reason | None:
    """Victims are judged one by one, and together they may leave their queue below its share.

    One of them would then reclaim at once, if the preemptor's queue is above its share of that job's nodes.
    """
    session, queue = preemptor.session, preemptor.job.queue
    ours = Entitlement.ENTITLED if preemptor.is_entitled else Entitlement.FAIR
    others = {each.job.id: each for each in preemptor.victims if each.job.id not in preemptor.borrowers}
    jobs_lost = Counter(each.job.queue for each in others.values())
    for victim in others.values():
        job, dominant = victim.job, dominant_resource(victim.request, session.total)
        if job.queue == queue or jobs_lost[job.queue] == 1 or not job.may_evict:
            continue
        classes = session.classes_of(job)
        theirs = entitlement(session.queue_status(job.queue, classes), victim.request, dominant)
        side = session.snapshot.queues.below_fork(queue, job.queue)[-1].name
        if theirs >= ours and session.queue_status(side, classes).above_allowance([dominant]):
            message = f"{mention_queue(job.queue)} would then be owed the same room"
            return Reason("FairShare", message, Change.SHARES | Change.FREED)
    return None


def _moves(session: Session, preemptor: Preemptor) -> Iterator[tuple[str, Work]]:
    """What has started or stopped running since the shares were worked out, with this plan."""
    snapshot = session.snapshot
    for change in (*session.changes_since_shares, *preemptor.statement.changes()):
        for pod, sign in zip(change, (-1, +1), strict=True):
            if pod and pod.job and pod.is_allocated:
                job = snapshot.jobs[pod.job]
                classes = snapshot.classes.usable(
                    snapshot.queues.pool_of(job.queue), job.reach_of(job.task(pod.task))
                )
                for times, at in ((sign, snapshot.classes.of(pod.node)), (-sign, None)):
                    yield (
                        job.queue,
                        Work({name: amount * times for name, amount in pod.request.items()}, classes, at),
                    )
