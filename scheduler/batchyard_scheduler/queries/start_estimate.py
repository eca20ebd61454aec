"""Estimates a waiting job's position and start time, by simulating the jobs ahead of it."""

from typing import NamedTuple

from batchyard_scheduler.framework.deadlines import Deadlines
from batchyard_scheduler.framework.placing import smallest_choice
from batchyard_scheduler.framework.turns import turns
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.mentions import mention_job
from batchyard_scheduler.model.reason import AWAITING_A_TIME, Reason
from batchyard_scheduler.scheduler import Scheduler

MOST_TURNS = 2000
_MOST_ESTIMATES = 200
_NAMED = 5


class StartEstimate(NamedTuple):
    position: int | None = None  # among the jobs of its queue that wait only for room, from 1
    ahead: tuple[str, ...] = ()  # the names of the first few jobs ahead
    starts_by: float | None = None  # if all use their whole time limit, in order, and nothing else arrives
    is_beyond: bool = False  # more than MOST_TURNS jobs are ahead
    ahead_redactable: tuple[str, ...] = ()  # `ahead` as `mentions`


def estimate_start(scheduler: Scheduler, job_id: str, now: float) -> StartEstimate:
    waiting = scheduler.cache.waiting
    own = waiting.class_of(job_id)
    if own and own.reason and own.reason.code in AWAITING_A_TIME:
        return StartEstimate(starts_by=_when_its_time_comes(scheduler, own.jobs[job_id], own.reason, now))
    if own is None or not own.is_demand:
        return StartEstimate()
    session = scheduler.open_session(now)
    deadlines: Deadlines | None = Deadlines(session)
    ahead: list[Job] = []
    equiv_classes = [equiv_class for equiv_class in waiting.equiv_classes.values() if equiv_class.is_demand]
    for number, turn in zip(range(MOST_TURNS), turns(session, equiv_classes), strict=False):
        job, starts_by = turn.job, None
        pod_set = session.next_pod_set(job)
        if pod_set is None or pod_set.is_spare:
            if job.id == job_id:
                return StartEstimate()
            continue
        with session.guarding(job), session.statement(job) as statement:
            if deadlines and number < _MOST_ESTIMATES:
                starts_by = deadlines.place_soonest(statement, pod_set)
            if deadlines and starts_by is not None:
                deadlines.add(job)
            else:
                deadlines = None  # this job's start is unknown, and so are those behind it
                for task, count in smallest_choice(session, job, pod_set):
                    for _ in range(count):
                        statement.place(job, task, node="", pipelined=True)
            statement.keep()
            turn.served = True
        if job.id == job_id:
            return _behind(ahead)._replace(position=len(ahead) + 1, starts_by=starts_by)
        if job.queue == own.queue:
            ahead.append(job)
    return _behind(ahead)._replace(is_beyond=True)


def _when_its_time_comes(scheduler: Scheduler, job: Job, reason: Reason, now: float) -> float | None:
    """It has no place in line yet, so only the running jobs count."""
    session = scheduler.open_session(now)
    deadlines = Deadlines(session)
    deadlines.clock = reason.retry_at or now
    with session.guarding(job), session.statement(job) as statement:
        if pod_set := session.next_pod_set(job):
            return deadlines.place_soonest(statement, pod_set)
    return None


def _behind(jobs: list[Job]) -> StartEstimate:
    return StartEstimate(
        ahead=tuple(job.name for job in jobs[:_NAMED]),
        ahead_redactable=tuple(mention_job(job, job.name) for job in jobs[:_NAMED]),
    )
