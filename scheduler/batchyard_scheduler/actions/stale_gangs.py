"""Releases gangs that have been below their minimum for too long, so that their pods do not idle."""

from collections.abc import Iterator

from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.cache.snapshot import Snapshot
from batchyard_scheduler.config import Config
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.statement import Victim
from batchyard_scheduler.model.decisions import Cause, Eviction
from batchyard_scheduler.model.job import Job, SchedulingState


def evict_stale_gangs(session: Session, cache: Cache) -> Iterator[None]:
    for job in sorted(cache.broken_gangs.values(), key=lambda job: job.id):
        if session.now < stale_at(session.snapshot, session.config, job) or job.id in session.just_placed:
            continue
        pods = session.snapshot.allocation_of(job.id).in_state(SchedulingState.ACTIVE)
        message = (
            f"released after {session.config.stale_gang_seconds:g} s with only {len(pods)} "
            f"of the {job.min_available} pods that it needs"
        )
        with session.statement(job) as statement:
            statement.evict(Victim(job, tuple(pods), is_gang=True))
            statement.commit(
                (Eviction(job.id, tuple(sorted(pod.key for pod in pods)), Cause.STALE_GANG, message),)
            )
        yield


def stale_at(snapshot: Snapshot, config: Config, job: Job) -> float:
    protections = (
        pod.protected_until for pod in snapshot.allocation_of(job.id).in_state(SchedulingState.ACTIVE)
    )
    return max([job.short_since + config.stale_gang_seconds, *protections])
