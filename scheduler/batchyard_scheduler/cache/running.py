from collections import Counter

from batchyard_scheduler.model.allocation import JobAllocation
from batchyard_scheduler.model.job import USUAL_GRACE_SECONDS, Job


class RunningJobs:
    """The running jobs of each queue, likeliest victim first.

    A queue is sorted only on demand, and only if it has changed.
    """

    def __init__(self) -> None:
        self._jobs: dict[str, dict[str, Job]] = {}
        self.with_time_limits: set[str] = set()
        self.has_ended = False  # whether a job has stopped without an eviction, since the last cycle
        self._priorities = Counter[int]()
        self._elastic: set[str] = set()
        self._changed: set[str] = set()
        self._in_order: dict[str, list[Job]] = {}
        self._elastic_in_order: dict[str, list[Job]] = {}
        self._movable = Counter[str]()  # by queue
        self._long_graces: dict[str, float] = {}  # by job

    def update(self, job: Job, allocation: JobAllocation) -> None:
        if before := self._jobs.get(job.queue, {}).pop(job.id, None):
            self._priorities[before.priority] -= 1
            if before.movable:
                self._movable[before.queue] -= 1
            self.has_ended |= not (allocation.active or allocation.evicted)
        if allocation.active:
            self._jobs.setdefault(job.queue, {})[job.id] = job
            self._priorities[job.priority] += 1
            if job.movable:
                self._movable[job.queue] += 1
        elif before is None:
            return
        self._changed.add(job.queue)
        if allocation.active and job.time_limit is not None:
            self.with_time_limits.add(job.id)
        else:
            self.with_time_limits.discard(job.id)
        if allocation.active and job.grace_seconds > USUAL_GRACE_SECONDS:
            self._long_graces[job.id] = job.grace_seconds
        elif self._long_graces:
            self._long_graces.pop(job.id, None)
        if allocation.active and allocation.spare(job) > 0:
            self._elastic.add(job.id)
        else:
            self._elastic.discard(job.id)

    def longest_grace(self) -> float:
        return max(self._long_graces.values(), default=USUAL_GRACE_SECONDS)

    def median_priority(self) -> int:
        left = self._priorities.total() / 2
        for priority, jobs in sorted(self._priorities.items()):
            if jobs and (left := left - jobs) < 0:
                return priority
        return 0

    def by_queue(self) -> dict[str, list[Job]]:
        self._sort()
        return dict(self._in_order)

    def elastic_by_queue(self) -> dict[str, list[Job]]:
        """Returns the running jobs that have more pods than their minimum."""
        self._sort()
        return dict(self._elastic_in_order)

    def queues_with_movable(self) -> list[str]:
        return sorted(+self._movable)

    def _sort(self) -> None:
        while self._changed:
            queue = self._changed.pop()
            if not (jobs := sorted(self._jobs[queue].values(), key=lambda job: (job.expendability, job.id))):
                for each in (self._jobs, self._in_order, self._elastic_in_order):
                    each.pop(queue, None)
                continue
            self._in_order[queue] = jobs
            self._elastic_in_order[queue] = [job for job in jobs if job.id in self._elastic]
