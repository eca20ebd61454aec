from collections.abc import Mapping
from dataclasses import dataclass, field

from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.mentions import mention_reservation
from batchyard_scheduler.model.reason import describe_time
from batchyard_scheduler.model.resources import Resources
from batchyard_scheduler.model.selectors import Term

MARGIN_SECONDS = 15  # on top of a grace period, for the eviction to reach the node, even during a failover
ByNode = Mapping[str, Resources]


@dataclass(frozen=True, slots=True)
class Reservation:
    """Room for a queue and those below it. With no queue it is maintenance, which keeps whole nodes empty."""

    name: str
    start: float
    end: float
    queue: str = ""
    resources: Resources = field(default_factory=dict)
    selector: Term = ()
    gpu_model: str = ""
    lends: bool = True  # whether other queues may borrow what it leaves unused
    within: str = ""  # the queue out of whose `deserved` it comes; with none, it is on top of all shares

    @property
    def mention(self) -> str:
        return mention_reservation(self.name, self.queue) if self.queue else f"maintenance {self.name}"

    @property
    def times(self) -> str:
        return f"from {describe_time(self.start)} until {describe_time(self.end)}"

    def overlaps(self, other: "Reservation") -> bool:
        return self.start < other.end and other.start < self.end

    def last_moment(self, job: Job) -> float:
        """When the job must be told to stop, to be gone at the start."""
        return self.start - job.grace_seconds - MARGIN_SECONDS

    def is_crossed_by(self, job: Job, now: float) -> bool:
        return (end := job.ends_by(now)) is None or end > self.last_moment(job)
