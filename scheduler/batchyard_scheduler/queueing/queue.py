"""The jobs that want more pods, arranged so that a backlog costs nothing until something changes."""

import heapq
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from itertools import chain, count, islice, zip_longest

from batchyard_scheduler.cache.snapshot import Holding
from batchyard_scheduler.model.decisions import Diagnosis
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import add_to
from batchyard_scheduler.queueing.equivalence import PER_JOB_LABELS, EquivalenceClass, lane_key

FLUSH_SECONDS = 30.0
MAX_BACKOFF_SECONDS = 60
_REVIEWS_PER_CYCLE = 20
_BACKOFF = Change(0)


class SchedulingQueue:
    """A lane is active, unschedulable until a change that could help it, or in backoff until a time."""

    def __init__(self, share_lanes: bool = True) -> None:
        self.lanes: dict[Hashable, EquivalenceClass] = {}
        self.active: dict[Hashable, EquivalenceClass] = {}
        self.demand: dict[str, dict[str, int]] = {}  # by queue, of the jobs that only lack room
        self._share_lanes = share_lanes
        self._telling_labels: tuple[str, ...] = ()
        self._parked: dict[Change, dict[Hashable, EquivalenceClass]] = {}  # by what could help
        self._to_review: dict[
            Hashable, EquivalenceClass
        ] = {}  # parked, and to be asked again when there is time
        self._has_stood_aside = False
        self._timers: list[tuple[float, int, EquivalenceClass]] = []
        self._timer_of: dict[Hashable, float] = {}
        self._serial = count()
        self._lane_of: dict[str, EquivalenceClass] = {}
        self._failures: dict[str, int] = {}
        self._unreported: dict[Hashable, EquivalenceClass] = {}
        self._changes = Change(0)
        self.has_lanes_left = False  # the last cycle could not look at all the active ones
        self._flush_at: float | None = None

    @property
    def has_news(self) -> bool:
        """Whether some change may help a parked lane."""
        is_behind = bool(self._to_review) or self.has_lanes_left
        return is_behind or any(
            lanes and helped_by & self._changes for helped_by, lanes in self._parked.items()
        )

    def class_of(self, job_id: str) -> EquivalenceClass | None:
        return self._lane_of.get(job_id)

    def update(self, job: Job, holding: Holding) -> None:
        if not job.placeable or not (holding.nominated or any(map(holding.vacant, job.tasks))):
            self.remove(job.id)
            return
        alone = job.id in self._failures or not self._share_lanes
        key = lane_key(job, holding, alone, self._telling_labels)
        if job.id in self._lane_of and self._lane_of[job.id].key != key:
            self._leave_lane(job.id)
        if key not in self.lanes:
            self.lanes[key] = self.active[key] = EquivalenceClass(key, job, holding)
        lane = self._lane_of[job.id] = self.lanes[key]
        self._count_demand(lane, job.id not in lane.jobs)
        lane.add(job)
        if lane.untold and key not in self.active:
            self._unreported[key] = lane

    def tell_apart_by(self, labels: set[str]) -> bool:
        """Whether any of them is new."""
        before, self._telling_labels = self._telling_labels, tuple(sorted(labels - PER_JOB_LABELS))
        return before != self._telling_labels

    def remove(self, job_id: str) -> None:
        self._failures.pop(job_id, None)
        self._leave_lane(job_id)

    def notice(self, change: Change) -> None:
        self._changes |= change

    def review(self, change: Change, is_touched: Callable[[EquivalenceClass], bool]) -> None:
        """For a change that frees no room, so that no job can lose its turn: a few lanes wake at a time."""
        parked = (
            lane for helped_by, lanes in self._parked.items() if helped_by & change for lane in lanes.values()
        )
        touched = (lane for lane in parked if lane.key not in self._to_review and is_touched(lane))
        self._to_review |= {lane.key: lane for lane in sorted(touched, key=lambda lane: lane.urgency)}

    def due(self, most: int) -> list[EquivalenceClass]:
        """The active lanes. Of too many, half are each queue's most urgent, and half the longest active."""
        self.has_lanes_left = len(self.active) > most
        if not self.has_lanes_left:
            return list(self.active.values())
        by_queue: dict[str, list[EquivalenceClass]] = {}
        for lane in sorted(self.active.values(), key=lambda lane: lane.urgency):
            by_queue.setdefault(lane.queue, []).append(lane)
        urgent = islice(filter(None, chain.from_iterable(zip_longest(*by_queue.values()))), most // 2)
        return list(dict.fromkeys(chain(urgent, islice(self.active.values(), most // 2))))

    def wake(self, now: float) -> None:
        """Activates the lanes that a change or the time may help and, as a safety net, now and then all."""
        if self._flush_at is None or now >= self._flush_at:
            self._flush_at = now + FLUSH_SECONDS
            self.review(Change.ANY, lambda lane: True)
        for helped_by in [each for each in self._parked if each & self._changes]:
            self.active |= self._parked.pop(helped_by)
        self._changes, self.has_lanes_left = Change(0), False
        self._activate_reviews()
        while (at := self.next_timer()) is not None and at <= now:
            lane = heapq.heappop(self._timers)[2]
            del self._timer_of[lane.key]
            self.activate(lane)

    def next_timer(self) -> float | None:
        while self._timers:
            at, _, lane = self._timers[0]
            if self._timer_of.get(lane.key) == at and self.lanes.get(lane.key) is lane:
                return at
            heapq.heappop(self._timers)
        return None

    def activate(self, lane: EquivalenceClass) -> None:
        for lanes in self._parked.values():
            lanes.pop(lane.key, None)
        self.active[lane.key] = lane

    def start_afresh(self) -> None:
        """Forgets every diagnosis, as a new scheduler would have none."""
        for lane in self.lanes.values():
            self._set_reason(lane, None)
            self.activate(lane)

    def judge(self, job_id: str, reason: Reason) -> None:
        if lane := self._lane_of.get(job_id):
            self._set_reason(lane, reason)
            self._unreported[lane.key] = lane

    def park(self, job_id: str, reason: Reason) -> None:
        lane = self._lane_of.get(job_id)
        if lane is None or self.active.pop(lane.key, None) is None:
            return
        self.judge(job_id, reason)
        self._to_review.pop(lane.key, None)
        self._parked.setdefault(reason.helped_by, {})[lane.key] = lane
        if reason.retry_at is None:
            self._timer_of.pop(lane.key, None)
        elif self._timer_of.get(lane.key) != reason.retry_at:
            self._timer_of[lane.key] = reason.retry_at
            heapq.heappush(self._timers, (reason.retry_at, next(self._serial), lane))

    def back_off(self, job: Job, holding: Holding, reason: Reason, now: float) -> None:
        """The fault is this job's own, so it leaves its lane to the others."""
        failures = self._failures[job.id] = self._failures.get(job.id, 0) + 1
        self.update(job, holding)
        delay = min(2 ** min(failures - 1, 16), MAX_BACKOFF_SECONDS)
        self.park(job.id, replace(reason, helped_by=_BACKOFF, retry_at=now + delay, is_demand=False))

    def report(self) -> Iterator[tuple[Diagnosis, ...]]:
        """Yields the diagnoses that are news, and counts them as told once the caller comes back."""
        news = [
            (lane, Diagnosis(lane.name, lane.reason, tuple(sorted(lane.untold))))
            for lane in self._unreported.values()
            if lane.reason and (lane.untold or (lane.reason.code, lane.reason.redactable) != lane.reported)
        ]
        if news:
            yield tuple(diagnosis for _, diagnosis in news)
        for lane, diagnosis in news:
            lane.reported = diagnosis.reason.code, diagnosis.reason.redactable
            lane.untold.difference_update(diagnosis.jobs)
        self._unreported.clear()

    def _activate_reviews(self) -> None:
        """A long review stands aside for jobs with news, in every other cycle."""
        is_in_the_way = len(self._to_review) > _REVIEWS_PER_CYCLE and bool(self.active)
        self._has_stood_aside = is_in_the_way and not self._has_stood_aside
        if self._has_stood_aside:
            return
        for key in list(islice(self._to_review, _REVIEWS_PER_CYCLE)):
            self.activate(self._to_review.pop(key))

    def _leave_lane(self, job_id: str) -> None:
        if (lane := self._lane_of.pop(job_id, None)) is None:
            return
        lane.remove(job_id)
        self._count_demand(lane, -1)
        if not lane.jobs:
            self._timer_of.pop(lane.key, None)
            for lanes in (self.lanes, self.active, self._unreported, self._to_review, *self._parked.values()):
                lanes.pop(lane.key, None)

    def _set_reason(self, lane: EquivalenceClass, reason: Reason | None) -> None:
        self._count_demand(lane, -len(lane.jobs))
        lane.reason = reason
        self._count_demand(lane, len(lane.jobs))

    def _count_demand(self, lane: EquivalenceClass, jobs: int) -> None:
        if lane.is_demand:
            add_to(self.demand.setdefault(lane.queue, {}), lane.request, jobs)
