"""The jobs that want more pods, arranged so that a backlog costs nothing until something changes."""

import heapq
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, count, islice, zip_longest

from batchyard_scheduler.model.allocation import JobAllocation
from batchyard_scheduler.model.decisions import Diagnosis
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.reason import Change, Reason, differ_only_in_what_is_free, is_for_room_alone
from batchyard_scheduler.model.resources import add_to
from batchyard_scheduler.model.shape import Reach
from batchyard_scheduler.queueing.equivalence import (
    PER_JOB_LABELS,
    AskingForNodes,
    EquivalenceClass,
    equivalence_key,
)

FLUSH_SECONDS = 30.0
MAX_BACKOFF_SECONDS = 60
_REVIEWS_PER_CYCLE = 20
_REFRESHES_PER_CYCLE = 20
_BACKOFF = Change(0)


class SchedulingQueue:
    """Each equivalence class is active, unschedulable until a change that could help it, or in backoff."""

    def __init__(self, share_classes: bool = True) -> None:
        self.equiv_classes: dict[Hashable, EquivalenceClass] = {}
        self.active: dict[Hashable, EquivalenceClass] = {}
        # What the jobs that only lack room ask for, by queue and reach.
        self.demand: dict[tuple[str, Reach], dict[str, int]] = {}
        self.demand_version = 0  # goes up when a diagnosis changes `demand`
        self.asking_for_nodes: Container[str] = ()  # job ids; `update` each job that enters or leaves
        self._share_classes = share_classes
        self._selected_labels: tuple[str, ...] = ()
        # By the changes that could help.
        self._unschedulable: dict[Change, dict[Hashable, EquivalenceClass]] = {}
        # Unschedulable classes that have a `need`. Freed room wakes only those that pass the `Screen`.
        self.lacking_room: dict[Hashable, EquivalenceClass] = {}
        self.is_recheck_due = False
        self.is_room_freed = False  # since the last recheck
        self.keeps_reasons_current = True  # if not, a class is retried only when that may change a decision
        # Unschedulable classes that are retried a few per cycle.
        self._to_review: dict[Hashable, EquivalenceClass] = {}
        self._skipped_reviews = self._skipped_recheck = False
        self._timers: list[tuple[float, int, EquivalenceClass]] = []
        self._timer_of: dict[Hashable, float] = {}
        self._serial = count()
        self._class_of: dict[str, EquivalenceClass] = {}
        self._failures: dict[str, int] = {}
        self._unreported: dict[Hashable, EquivalenceClass] = {}
        # Classes whose stored diagnosis is right but for how much it says is free, longest so first.
        self._outdated: dict[Hashable, EquivalenceClass] = {}
        self._changes = Change(0)
        self.has_classes_left = False  # the last cycle could not look at all the active ones
        self._flush_at: float | None = None

    @property
    def has_jobs_to_retry(self) -> bool:
        """Whether a class is due for a retry, or the last cycle left active classes untried."""
        is_behind = bool(self._to_review) or self.has_classes_left
        is_behind |= bool(self.lacking_room and (self.is_recheck_due or self._changes & Change.ANY))
        return is_behind or any(
            equiv_classes and helped_by & self._changes
            for helped_by, equiv_classes in self._unschedulable.items()
        )

    def class_of(self, job_id: str) -> EquivalenceClass | None:
        return self._class_of.get(job_id)

    def update(self, job: Job, allocation: JobAllocation) -> None:
        if not job.placeable or not (allocation.nominated or any(map(allocation.vacant, job.tasks))):
            self.remove(job.id)
            return
        alone = job.id in self._failures or not self._share_classes
        key = equivalence_key(job, allocation, alone, self._selected_labels)
        if job.id in self.asking_for_nodes:
            key = AskingForNodes(key)
        if job.id in self._class_of and self._class_of[job.id].key != key:
            self._leave_class(job.id)
        if key not in self.equiv_classes:
            self.equiv_classes[key] = self.active[key] = EquivalenceClass(key, job, allocation)
        equiv_class = self._class_of[job.id] = self.equiv_classes[key]
        self._count_demand(equiv_class, job.id not in equiv_class.jobs)
        equiv_class.add(job)
        if allocation.nominated and key in self.lacking_room:  # no screen knows when its place is ready
            self.activate(equiv_class)
        if equiv_class.unreported_jobs and key not in self.active:
            self._unreported[key] = equiv_class

    def split_by_labels(self, labels: set[str]) -> bool:
        """Sets the labels that separate equivalence classes. Returns whether they changed."""
        before, self._selected_labels = self._selected_labels, tuple(sorted(labels - PER_JOB_LABELS))
        return before != self._selected_labels

    def remove(self, job_id: str) -> None:
        self._failures.pop(job_id, None)
        self._leave_class(job_id)

    def notice(self, change: Change) -> None:
        self._changes |= change

    def review(self, change: Change, is_touched: Callable[[EquivalenceClass], bool]) -> None:
        """Queues unschedulable classes to be retried a few per cycle.

        Use this only for a change that frees no room, so that no job can lose its turn by the delay.
        """
        if change is Change.ANY and self.keeps_reasons_current:
            self._to_review |= self.lacking_room
        else:
            self.is_recheck_due |= bool(self.lacking_room)
        unschedulable = (
            equiv_class
            for helped_by, equiv_classes in self._unschedulable.items()
            if helped_by & change
            for equiv_class in equiv_classes.values()
        )
        touched = (
            equiv_class
            for equiv_class in unschedulable
            if equiv_class.key not in self._to_review and is_touched(equiv_class)
        )
        self._to_review |= {
            equiv_class.key: equiv_class
            for equiv_class in sorted(touched, key=lambda equiv_class: equiv_class.urgency)
        }

    def due(self, most: int) -> list[EquivalenceClass]:
        """Returns up to `most` active classes: half are each queue's most urgent, and half the longest
        active.
        """
        self.has_classes_left = len(self.active) > most
        if not self.has_classes_left:
            return list(self.active.values())
        by_queue: dict[str, list[EquivalenceClass]] = {}
        for equiv_class in sorted(self.active.values(), key=lambda equiv_class: equiv_class.urgency):
            by_queue.setdefault(equiv_class.queue, []).append(equiv_class)
        urgent = islice(filter(None, chain.from_iterable(zip_longest(*by_queue.values()))), most // 2)
        return list(dict.fromkeys(chain(urgent, islice(self.active.values(), most // 2))))

    def wake(self, now: float, is_busy: bool = False) -> None:
        """Activates the classes that a change or a timer may help. A periodic flush retries the others."""
        if self._flush_at is None or now >= self._flush_at:
            self._flush_at = now + FLUSH_SECONDS
            self.review(Change.ANY, lambda equiv_class: True)
            if not is_busy:
                self._to_review |= self.lacking_room
        if self._changes & (Change.NODES | Change.QUEUES):
            self.active, self.lacking_room = self.active | self.lacking_room, {}
        self.is_recheck_due |= bool(self.lacking_room and self._changes & Change.ANY)
        self.is_room_freed |= Change.FREED in self._changes
        for helped_by in [each for each in self._unschedulable if each & self._changes]:
            self.active |= self._unschedulable.pop(helped_by)
        self._changes, self.has_classes_left = Change(0), False
        self._activate_reviews()
        while (at := self.next_timer()) is not None and at <= now:
            equiv_class = heapq.heappop(self._timers)[2]
            del self._timer_of[equiv_class.key]
            self.activate(equiv_class)

    def take_recheck(self) -> bool:
        """Whether to screen `lacking_room` now. If it is long and no room was freed, new jobs go first."""
        is_in_the_way = len(self.lacking_room) > _REVIEWS_PER_CYCLE and self.active and not self.is_room_freed
        self._skipped_recheck = bool(self.is_recheck_due and is_in_the_way and not self._skipped_recheck)
        is_now = self.is_recheck_due and not (self._skipped_recheck and self.keeps_reasons_current)
        self.is_recheck_due &= not is_now
        return is_now

    def next_timer(self) -> float | None:
        while self._timers:
            at, _, equiv_class = self._timers[0]
            if (
                self._timer_of.get(equiv_class.key) == at
                and self.equiv_classes.get(equiv_class.key) is equiv_class
            ):
                return at
            heapq.heappop(self._timers)
        return None

    def activate(self, equiv_class: EquivalenceClass, is_recheck: bool = False) -> None:
        equiv_class.is_recheck = is_recheck and equiv_class.key in self.lacking_room
        for equiv_classes in (self.lacking_room, *self._unschedulable.values()):
            equiv_classes.pop(equiv_class.key, None)
        self.active[equiv_class.key] = equiv_class

    def start_afresh(self) -> None:
        """Forgets every diagnosis, as a new scheduler would have none."""
        for equiv_class in self.equiv_classes.values():
            self._set_reason(equiv_class, None)
            self.activate(equiv_class)

    def diagnose(self, job_id: str, reason: Reason) -> None:
        if equiv_class := self._class_of.get(job_id):
            self._set_reason(equiv_class, reason)
            self._unreported[equiv_class.key] = equiv_class

    def mark_unschedulable(self, job_id: str, reason: Reason) -> None:
        equiv_class = self._class_of.get(job_id)
        if equiv_class is None or self.active.pop(equiv_class.key, None) is None:
            return
        self.diagnose(job_id, reason)
        self._to_review.pop(equiv_class.key, None)
        equiv_class.is_recheck = False
        if equiv_class.need and is_for_room_alone(reason):
            self.lacking_room[equiv_class.key] = equiv_class
        else:
            self._unschedulable.setdefault(reason.helped_by, {})[equiv_class.key] = equiv_class
        if reason.retry_at is None:
            self._timer_of.pop(equiv_class.key, None)
        elif self._timer_of.get(equiv_class.key) != reason.retry_at:
            self._timer_of[equiv_class.key] = reason.retry_at
            heapq.heappush(self._timers, (reason.retry_at, next(self._serial), equiv_class))

    def back_off(self, job: Job, allocation: JobAllocation, reason: Reason, now: float) -> None:
        """Puts the job in backoff, in a class of its own, so that its fault does not delay similar jobs."""
        failures = self._failures[job.id] = self._failures.get(job.id, 0) + 1
        self.update(job, allocation)
        delay = _backoff_seconds(failures)
        self.mark_unschedulable(
            job.id, replace(reason, helped_by=_BACKOFF, retry_at=now + delay, is_demand=False)
        )

    def report(self) -> Iterator[tuple[Diagnosis, ...]]:
        """Yields the changed diagnoses. They count as reported once the caller resumes the iterator."""
        changed = [
            (each, Diagnosis(each.name, each.reason, tuple(sorted(each.unreported_jobs))))
            for each in self._to_report()
            if each.reason
        ]
        if changed:
            yield tuple(diagnosis for _, diagnosis in changed)
        for equiv_class, diagnosis in changed:
            equiv_class.reported = diagnosis.reason.code, diagnosis.reason.redactable
            equiv_class.unreported_jobs.difference_update(diagnosis.jobs)
            self._outdated.pop(equiv_class.key, None)
        self._unreported.clear()

    def _to_report(self) -> Iterable[EquivalenceClass]:
        """What is free changes with every pod that ends, so that alone rewrites few diagnoses per cycle."""
        changed = {}
        for key, equiv_class in self._unreported.items():
            if not (reason := equiv_class.reason):
                continue
            code, message = equiv_class.reported or ("", "")
            if equiv_class.unreported_jobs or reason.code != code:
                changed[key] = equiv_class
            elif reason.redactable == message:
                self._outdated.pop(key, None)
            elif differ_only_in_what_is_free(reason.redactable, message):
                self._outdated[key] = equiv_class
            else:
                changed[key] = equiv_class
        return (changed | dict(islice(self._outdated.items(), _REFRESHES_PER_CYCLE))).values()

    def _activate_reviews(self) -> None:
        """Retries a few classes. If many wait, skips every other cycle so that new jobs are not delayed."""
        is_in_the_way = len(self._to_review) > _REVIEWS_PER_CYCLE and bool(self.active)
        self._skipped_reviews = is_in_the_way and not self._skipped_reviews
        if self._skipped_reviews:
            return
        for key in list(islice(self._to_review, _REVIEWS_PER_CYCLE)):
            self.activate(self._to_review.pop(key))

    def _leave_class(self, job_id: str) -> None:
        if (equiv_class := self._class_of.pop(job_id, None)) is None:
            return
        equiv_class.remove(job_id)
        self._count_demand(equiv_class, -1)
        if not equiv_class.jobs:
            self._timer_of.pop(equiv_class.key, None)
            for equiv_classes in (
                self.equiv_classes,
                self.active,
                self._unreported,
                self._outdated,
                self._to_review,
                self.lacking_room,
                *self._unschedulable.values(),
            ):
                equiv_classes.pop(equiv_class.key, None)

    def _set_reason(self, equiv_class: EquivalenceClass, reason: Reason | None) -> None:
        jobs = len(equiv_class.jobs) if equiv_class.is_demand != (reason is None or reason.is_demand) else 0
        self._count_demand(equiv_class, -jobs)
        equiv_class.reason = reason
        self._count_demand(equiv_class, jobs)
        self.demand_version += bool(jobs)

    def _count_demand(self, equiv_class: EquivalenceClass, jobs: int) -> None:
        for key, request, pods in equiv_class.requests if equiv_class.is_demand and jobs else ():
            add_to(amounts := self.demand.setdefault(key, {}), request, jobs * pods)
            if not amounts:
                del self.demand[key]


def _backoff_seconds(failures: int) -> int:
    """One second after the first failure, doubling up to the maximum. The scheduler has no other backoff."""
    return min(1 << min(failures - 1, 16), MAX_BACKOFF_SECONDS)
