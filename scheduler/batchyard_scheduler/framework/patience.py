"""On a busy cluster, where jobs keep ending, a wait may save a long run from eviction.

Lost work is measured in the time that the preemptor would take to do as much.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from batchyard_scheduler.framework import overdue
from batchyard_scheduler.framework.statement import Victim
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.resources import Resources, dominant_share

if TYPE_CHECKING:
    from batchyard_scheduler.framework.preemptor import Preemptor
    from batchyard_scheduler.framework.session import Session

_ENDS_WHEN_BUSY, _BUSY_SECONDS = 8, 1800
NEGLIGIBLE_SECONDS = 540
_WAIT_PER_SECOND_LOST = 20
_URGENT_SECONDS = 45


class Turnover(NamedTuple):
    """A cluster is busy once enough jobs have ended in a short time, and until none has for as long."""

    ends: tuple[float, ...] = ()  # of the last few jobs
    busy_until: float = 0.0

    def with_end(self, now: float) -> Turnover:
        """Jobs that end together count as one, since they say nothing of what will follow."""
        if self.ends[-1:] == (now,):
            return self
        ends = (*self.ends, now)[-_ENDS_WHEN_BUSY:]
        is_busy = now < self.busy_until or (len(ends) == _ENDS_WHEN_BUSY and now < ends[0] + _BUSY_SECONDS)
        return Turnover(ends, now + _BUSY_SECONDS if is_busy else 0.0)


def seconds_lost(session: Session, victims: Iterable[Victim], request: Resources) -> float:
    """A spare pod's job goes on without it, so it loses nothing."""
    lost = sum(
        dominant_share(each.request, session.total) * (session.now - each.job.running_since)
        for each in victims
        if each.is_gang and each.job.running_since is not None
    )
    return lost / (dominant_share(request, session.total) or 1)


def affordable(preemptor: Preemptor) -> float:
    """The most that the preemptor may cost others by now. What a queue deserves is reclaimed at any cost."""
    session = preemptor.session
    if not session.is_busy or preemptor.borrowers or (preemptor.is_entitled and preemptor.least_kept is None):
        return inf
    if session.now >= patience_ends(preemptor):
        return inf
    return NEGLIGIBLE_SECONDS + (session.now - _since(preemptor)) / _WAIT_PER_SECOND_LOST


def patience_ends(preemptor: Preemptor) -> float:
    session, longest = preemptor.session, preemptor.session.config.eviction_patience_seconds
    if is_urgent(session, preemptor.job) and not preemptor.is_overdue:
        longest = min(longest, _URGENT_SECONDS)
    return _since(preemptor) + longest


def is_urgent(session: Session, job: Job) -> bool:
    """Whether the job's priority is above that of most running jobs."""
    return job.priority > session.median_priority


def would_preempt(session: Session, job: Job) -> bool:
    """Whether the job, if it were evicted, would soon evict another of its queue."""
    lowest = session.running_by_queue.get(job.queue, [job])[0]
    return job.may_evict and lowest.priority < job.priority and is_urgent(session, job)


def _since(preemptor: Preemptor) -> float:
    job = preemptor.job
    return (
        overdue.turn_begins(preemptor.session, job, preemptor.request)
        if preemptor.is_overdue
        else job.short_since
    )
