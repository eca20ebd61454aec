"""The ids of the jobs that must be reconciled. Only the control thread uses it."""

import time
from collections.abc import Iterable
from operator import attrgetter
from uuid import UUID


class WorkQueue:
    """A job stays queued until `done`, so a failed transaction loses no work."""

    def __init__(self) -> None:
        self._ready: set[UUID] = set()
        self._deferred: set[UUID] = set()
        self._resting: dict[UUID, float] = {}  # until when

    def add(self, job: UUID) -> None:
        self._ready.add(job)

    def add_all(self, jobs: Iterable[UUID]) -> None:
        self._ready.update(jobs)

    def defer(self, job: UUID) -> None:
        """Queues a change that affects no decision, so that it can share a later transaction."""
        self._deferred.add(job)

    def promote_deferred(self) -> None:
        self._ready |= self._deferred

    def ready(self) -> list[UUID]:
        """The jobs to reconcile now, in the order of their ids."""
        now = time.monotonic()
        self._resting = {job: until for job, until in self._resting.items() if until > now}
        return sorted(self._ready - self._resting.keys(), key=attrgetter("int"))

    def rest(self, job: UUID, seconds: float) -> None:
        """Whatever is queued for the job meanwhile waits, so that the others get most of the time."""
        self._resting[job] = time.monotonic() + seconds

    def done(self, job: UUID) -> None:
        self._ready.discard(job)
        self._deferred.discard(job)
