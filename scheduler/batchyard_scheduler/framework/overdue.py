"""The turn that a gang gets after a long wait, if it is larger than its queue's whole share."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from batchyard_scheduler.fairness.shares import Share
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.resources import Resources, dominant_resource

if TYPE_CHECKING:
    from batchyard_scheduler.framework.session import Session

_MOST_EVICTIONS = 3  # after so many, a gang's turn evicts nobody, or it and its victims would never settle


def exceeds_share(session: Session, job: Job, request: Resources) -> bool:
    share = session.claimant_status(job.queue, session.classes_of(job)).share
    dominant = dominant_resource(request, session.total)
    return not share.entitles({}, request) and dominant in share.beyond_fair({}, request)


def turn_begins(session: Session, job: Job, request: Resources) -> float:
    """A queue's turns are one turn's length apart, so that many large gangs gain it nothing over one."""
    dominant, after = dominant_resource(request, session.total), session.config.turn_after_seconds
    path = session.snapshot.queues.path(job.queue)
    if not all(each.weight_for(dominant) for each in path) and not is_promised(session, job.queue, request):
        return math.inf
    return max(job.short_since + after, session.last_turns.get(job.queue, -math.inf) + 2 * after)


def is_overdue(session: Session, job: Job, request: Resources) -> bool:
    return (
        session.now >= job.short_since + session.config.turn_after_seconds
        and session.now >= turn_begins(session, job, request)
        and exceeds_share(session, job, request)
    )


def may_evict_in_turn(job: Job) -> bool:
    return job.may_evict and job.evictions < _MOST_EVICTIONS


def holding_spell(session: Session, job: Job) -> tuple[bool, float]:
    """Whether room is held for an overdue gang now, and when that changes.

    What the gang waits for may never end. So the hold is on and off in turn, for twice as long each time.
    """
    after = max(1.0, session.config.turn_after_seconds)
    spell = max(0, math.floor(math.log2(max(after, session.now - job.short_since) / after)))
    return spell % 2 == 0, job.short_since + after * 2 ** (spell + 1)


def turn_ends(session: Session, job: Job) -> float | None:
    """Until when a running gang is safe because it has its turn. Each eviction doubles the next turn."""
    after, since = session.config.turn_after_seconds, job.running_since
    if since is None or since < job.short_since + after:
        return None
    until = since + after * 2 ** min(job.evictions, _MOST_EVICTIONS)
    held = session.snapshot.allocation_of(job.id).allocated
    return until if session.now < until and held and exceeds_share(session, job, held) else None


def is_promised(session: Session, queue: str, request: Resources, times: int = 1) -> bool:
    """Whether the queue, with the request, is within `deserved` as written, however much that has shrunk.

    So must be each ancestor that has a quota of its own, or a child's could be written to get round it.
    """
    if not _is_within_written(session, queue, request, times):
        return False
    above = session.snapshot.queues.path(queue)[1:]
    return all(
        _is_within_written(session, each.name, request, times)
        for each in above
        if each.deserved.keys() & request.keys()
    )


def _is_within_written(session: Session, queue: str, request: Resources, times: int) -> bool:
    share, allocated = session.queue_status(queue)
    if (key := (is_promised, queue)) not in session.plugin_state:
        deserved = dict(session.snapshot.queues.deserved.get(queue, {}))
        session.plugin_state[key] = Share(deserved=deserved, unlimited=share.unlimited)
    written: Share = session.plugin_state[key]
    return written.entitles(allocated, request, times)
