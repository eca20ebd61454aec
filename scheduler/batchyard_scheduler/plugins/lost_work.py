"""Keeps one job from being evicted again and again, and one eviction from causing the next."""

from batchyard_scheduler.fairness.reclaim import Entitlement
from batchyard_scheduler.framework.patience import is_urgent, would_preempt
from batchyard_scheduler.framework.placing import next_request
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.framework.preemptor import Preemptor
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.statement import Victim
from batchyard_scheduler.model.decisions import Cause
from batchyard_scheduler.model.job import OFTEN_EVICTED, Job
from batchyard_scheduler.model.mentions import mention_job
from batchyard_scheduler.model.reason import Change, Reason, describe_wait

_FIRST_SECONDS = 3600


class LostWork(BuiltIn):
    """Neither rule stands in the way of a queue that reclaims what it deserves."""

    name = "lost-work"

    def pre_enqueue(self, session: Session, job: Job) -> Reason | None:
        if (
            job.evictions < OFTEN_EVICTED
            or not session.is_busy
            or session.snapshot.allocation_of(job.id).pods
        ):
            return None
        wait = _doubling(job.evictions - OFTEN_EVICTED)
        if session.now >= (until := job.short_since + wait):
            return None
        if session.entitlement_to(job, next_request(session, job)) is Entitlement.ENTITLED:
            return None
        message = (
            f"it was evicted {job.evictions} times, so while the cluster is busy it starts only within "
            f"what its queue deserves, for {describe_wait(wait)}"
        )
        return Reason("OftenEvicted", message, Change.ANY, min(until, session.busy_until))

    def post_filter(self, preemptor: Preemptor, victim: Victim) -> Reason | None:
        session, job = preemptor.session, victim.job
        if job.id in preemptor.borrowers:
            return None
        is_reclaimed = preemptor.cause_for(job) is Cause.RECLAIMED
        if not victim.is_gang or job.running_since is None or (is_reclaimed and preemptor.is_entitled):
            return None
        if is_reclaimed and session.is_busy and would_preempt(session, job):
            return Reason("Protected", "", Change.FREED, session.busy_until)
        beyond = job.evictions - OFTEN_EVICTED + (not is_urgent(session, preemptor.job))
        if beyond < 0 or session.now >= (until := job.running_since + _doubling(beyond)):
            return None
        safe_for = describe_wait(until - job.running_since)
        message = f"{mention_job(job)} was evicted {job.evictions} times, and is safe for {safe_for}"
        return Reason("Protected", message, Change.FREED, until)


def _doubling(times: int) -> int:
    return _FIRST_SECONDS << min(times, 8)
