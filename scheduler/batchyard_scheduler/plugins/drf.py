from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.resources import dominant_share


class DominantResourceFairness(Plugin):
    """Whoever holds the least of the resource that they hold most of goes first (Ghodsi et al., 2011)."""

    name = "drf"

    def queue_order(self, session: Session, queue: str) -> float:
        return dominant_share(session.snapshot.queue_used(queue), session.snapshot.nodes.total)

    def job_order(self, session: Session, job: Job) -> float:
        return dominant_share(session.snapshot.holding(job.id).used, session.snapshot.nodes.total)
