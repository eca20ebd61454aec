"""The jobs that want more pods, arranged so that a backlog costs nothing until something changes."""

from bisect import insort
from collections.abc import Callable, Hashable, Iterator
from hashlib import blake2b
from typing import Any

from batchyard_scheduler.model.decisions import Verdict
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.snapshot import Holding

FLUSH_SECONDS = 30.0


class Lane:
    """Jobs that differ only in their turn: if the first cannot start, none can."""

    def __init__(self, key: Hashable, job: Job) -> None:
        self.key = key
        self.queue = job.queue
        self.user = job.user
        self.jobs: dict[str, Job] = {}
        self.reason: Reason | None = None
        self.reported: Reason | None = None
        self.untold: set[str] = set()
        self._order: list[Job] = []
        self._arrivals: list[Job] = []

    def add(self, job: Job) -> None:
        if self.jobs.get(job.id) != job:
            self.jobs[job.id] = job
            self._arrivals.append(job)
            self.untold.add(job.id)

    def remove(self, job_id: str) -> None:
        del self.jobs[job_id]
        self.untold.discard(job_id)
        if len(self._order) + len(self._arrivals) > 2 * len(self.jobs) + 16:
            self._order = list(filter(self._is_member, self._order))
            self._arrivals = list(filter(self._is_member, self._arrivals))

    def in_order(self, key: Callable[[Job], Any]) -> Iterator[Job]:
        arrivals, self._arrivals = list(filter(self._is_member, self._arrivals)), []
        if arrivals:
            self._order = list(filter(self._is_member, self._order))
        if len(arrivals) * 16 > len(self._order):
            self._order = sorted(self._order + arrivals, key=key)
        else:
            for job in arrivals:
                insort(self._order, job, key=key)
        return filter(self._is_member, self._order)

    def _is_member(self, job: Job) -> bool:
        return self.jobs.get(job.id) is job


class SchedulingQueue:
    """A lane is active, or parked until a change that could help it."""

    def __init__(self) -> None:
        self.active: dict[Hashable, Lane] = {}
        self._parked: dict[Change, dict[Hashable, Lane]] = {}
        self._lanes: dict[Hashable, Lane] = {}
        self._lane_of: dict[str, Lane] = {}
        self._unreported: dict[Hashable, Lane] = {}
        self._changes = Change(0)
        self._flush_at = 0.0

    def update(self, job: Job, holding: Holding) -> None:
        if not job.placeable or not any(holding.vacant(task) for task in job.tasks):
            self.remove(job.id)
            return
        key = _lane_key(job, holding)
        if job.id in self._lane_of and self._lane_of[job.id].key != key:
            self.remove(job.id)
        if key not in self._lanes:
            self._lanes[key] = self.active[key] = Lane(key, job)
        lane = self._lane_of[job.id] = self._lanes[key]
        lane.add(job)
        if lane.untold and key not in self.active:
            self._unreported[key] = lane

    def remove(self, job_id: str) -> None:
        lane = self._lane_of.pop(job_id, None)
        if lane is None:
            return
        lane.remove(job_id)
        if not lane.jobs:
            for lanes in (self._lanes, self.active, self._unreported, *self._parked.values()):
                lanes.pop(lane.key, None)

    def notice(self, change: Change) -> None:
        self._changes |= change

    def wake(self, now: float) -> None:
        """Activates the lanes that a change may have helped and, as a safety net, now and then all."""
        flush = now >= self._flush_at
        if flush:
            self._flush_at = now + FLUSH_SECONDS
        for helped_by in list(self._parked):
            if flush or helped_by & self._changes:
                self.active |= self._parked.pop(helped_by)
        self._changes = Change(0)

    def park(self, job_id: str, reason: Reason) -> None:
        lane = self._lane_of.get(job_id)
        if lane is None or self.active.pop(lane.key, None) is None:
            return
        lane.reason = reason
        self._parked.setdefault(reason.helped_by, {})[lane.key] = lane
        self._unreported[lane.key] = lane

    def report(self) -> Iterator[tuple[Verdict, ...]]:
        """Yields the verdicts that are news, and counts them as told once the caller comes back."""
        news = [
            (lane, Verdict(_lane_name(lane.key), lane.reason, tuple(sorted(lane.untold))))
            for lane in self._unreported.values()
            if lane.reason and (lane.untold or lane.reason != lane.reported)
        ]
        if news:
            yield tuple(verdict for _, verdict in news)
        for lane, verdict in news:
            lane.reported = verdict.reason
            lane.untold.difference_update(verdict.jobs)
        self._unreported.clear()


def _lane_key(job: Job, holding: Holding) -> Hashable:
    tasks = tuple(
        (task.name, task.shape.fingerprint, task.replicas, task.min_available, holding.filled(task))
        for task in job.tasks
    )
    alone = job.id if holding.pods else None
    return job.queue, job.user, job.priority, job.min_available, tasks, alone


def _lane_name(key: Hashable) -> str:
    return blake2b(repr(key).encode(), digest_size=16).hexdigest()
