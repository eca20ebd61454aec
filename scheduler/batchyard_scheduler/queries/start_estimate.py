"""Estimates waiting jobs' places in line and start times, by simulating them in turn."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from batchyard_scheduler.framework.deadlines import Deadlines
from batchyard_scheduler.framework.placing import smallest_choice
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.turns import turns
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.mentions import in_full, mention_job
from batchyard_scheduler.model.reason import AWAITING_A_TIME
from batchyard_scheduler.queueing.equivalence import EquivalenceClass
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


@dataclass(slots=True)
class Line:
    """One answer for all waiting jobs."""

    places: dict[str, tuple[int, float | None]] = field(default_factory=dict)  # a position and a start, by id
    firsts: dict[str, list[str]] = field(default_factory=dict)  # mentions of each queue's first few
    # The starts of the equivalence classes that are not in line, by name.
    apart: dict[str, float | None] = field(default_factory=dict)
    is_cut: bool = False

    def estimate(self, job_id: str, queue: str, equiv_class: str) -> StartEstimate:
        if job_id not in self.places and (equiv_class in self.apart or not self.is_cut):
            return StartEstimate(starts_by=self.apart.get(equiv_class))
        position, starts_by = self.places.get(job_id, (None, None))
        ahead = tuple(self.firsts.get(queue, [])[: position - 1 if position else None])
        return StartEstimate(position, tuple(map(in_full, ahead)), starts_by, position is None, ahead)


def estimate_start(scheduler: Scheduler, job_id: str, now: float) -> StartEstimate:
    line, own = Line(), scheduler.cache.waiting.class_of(job_id)
    for _ in fill_line(line, scheduler, now):
        pass
    return line.estimate(job_id, own.queue, own.name) if own else StartEstimate()


def fill_line(line: Line, scheduler: Scheduler, now: float) -> Iterator[None]:
    """Yields after each job. Cycles may run in between, since it works on a snapshot of its own."""
    session, equiv_classes = scheduler.open_session(now), list(scheduler.cache.waiting.equiv_classes.values())
    session.snapshot.pod_index = session.snapshot.pod_index.fork()
    line.apart = {each.name: None for each in equiv_classes if not each.is_demand}
    in_line = [each for each in equiv_classes if each.is_demand]
    timed = (each for each in equiv_classes if each.reason and each.reason.code in AWAITING_A_TIME)
    for each in list(islice(timed, _MOST_ESTIMATES)):
        line.apart[each.name] = _when_its_time_comes(session, each)
        yield
    yield from _take_turns(line, session, in_line)


def _take_turns(line: Line, session: Session, equiv_classes: list[EquivalenceClass]) -> Iterator[None]:
    deadlines: Deadlines | None = Deadlines(session)
    positions = Counter[str]()
    for number, turn in enumerate(turns(session, equiv_classes)):
        if number == MOST_TURNS:
            line.is_cut = True
            return
        job, starts_by = session.snapshot.jobs.setdefault(turn.job.id, turn.job), None
        pod_set = session.next_pod_set(job)
        if pod_set is None or pod_set.is_spare:
            continue
        with session.guarding(job), session.statement(job) as statement:
            if deadlines and number < _MOST_ESTIMATES:
                starts_by = deadlines.place_soonest(statement, pod_set)
            if deadlines and starts_by is not None:
                deadlines.add(job)
            else:
                deadlines = None  # this job's start is unknown, and so are those behind it
                for task, count in smallest_choice(session, job, pod_set):
                    statement.place_all(job, task, {"": count}, pipelined=True)
            statement.keep()
            turn.served = True
        positions[job.queue] += 1
        line.places[job.id] = positions[job.queue], starts_by
        if positions[job.queue] <= _NAMED:
            line.firsts.setdefault(job.queue, []).append(mention_job(job, job.name))
        yield


def _when_its_time_comes(session: Session, equiv_class: EquivalenceClass) -> float | None:
    """It has no place in line yet, so only the running jobs count."""
    job: Job | None = next(
        (each for each in equiv_class.jobs.values() if each.id in session.snapshot.jobs), None
    )
    if job and equiv_class.reason and (pod_set := session.next_pod_set(job)):
        deadlines = Deadlines(session)
        deadlines.clock = equiv_class.reason.retry_at or session.now
        with session.guarding(job), session.statement(job) as statement:
            return deadlines.place_soonest(statement, pod_set)
    return None
