from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.resources import dominant_share


class DominantResourceFairness(BuiltIn):
    """Whoever holds the least of the resource that they hold most of goes first (Ghodsi et al., 2011)."""

    name = "drf"

    def queue_order(self, session: Session, queue: str, job: Job) -> float:
        return dominant_share(session.snapshot.queue_usage.allocated(queue), session.total)

    def user_order(self, session: Session, queue: str, user: str) -> float:
        return dominant_share(session.snapshot.queue_usage.allocated_to(queue, user), session.total)

    def job_order(self, session: Session, job: Job) -> float:
        allocated = session.snapshot.allocation_of(job.id).allocated
        return dominant_share(allocated, session.total) if allocated else 0.0
