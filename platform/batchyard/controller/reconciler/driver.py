"""Our own jobs and adopted jobs differ in who makes their pods. A driver holds that difference."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple, Protocol
from uuid import UUID

from batchyard.cluster.interface import PodRef
from batchyard.controller.binder.operations import Operation
from batchyard.jobs.state import JobState
from batchyard_scheduler.model.decisions import Placement


class JobDriver(Protocol):
    """The reconciler calls `observe`, `place` and `step` in its transaction, and `stored` after it."""

    def observe(self, job: JobState, now: datetime, last_seen: datetime) -> JobState:
        """Returns the job with what the cluster says of its pods, and with what follows from that."""

    def place(self, job: JobState, placements: Iterable[Placement], now: datetime) -> JobState:
        """Returns the job with a pod row for each placement."""

    def step(self, job: JobState, now: datetime) -> JobState:
        """Returns the job with its lifecycle advanced."""

    def stored(self, key: UUID, job: JobState | None) -> list[Operation]:
        """Marks the job's events as handled, and returns the operations that its state newly calls for.

        The job is None if it has no row, although pods may still carry its id.
        """

    def waiting_pod(self, job: JobState, task: str) -> PodRef | None:
        """The pod that would get the task's next place, if it exists already."""


class Drivers(NamedTuple):
    own: JobDriver
    adopted: JobDriver

    def of(self, job: JobState | None) -> JobDriver:
        return self.adopted if job and job.source else self.own
