from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.quantity import describe_amount, format_amount
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import Resources


class Capability(Plugin):
    """A queue's hard ceiling."""

    name = "capability"

    def pre_enqueue(self, session: Session, job: Job) -> Reason | None:
        if job.queue not in session.snapshot.queues:
            return Reason("QueueMissing", f"queue {job.queue} does not exist", Change.QUEUES)
        return None

    def admit(self, session: Session, job: Job, request: Resources) -> Reason | None:
        used = session.snapshot.queue_used(job.queue)
        for name, ceiling in session.snapshot.queues[job.queue].capability.items():
            asked, in_use = request.get(name, 0), used.get(name, 0)
            if asked and in_use + asked > ceiling:
                message = (
                    f"queue {job.queue} allows {describe_amount(name, ceiling)}: "
                    f"{format_amount(name, in_use)} in use, {format_amount(name, asked)} asked"
                )
                return Reason("QueueCapability", message, Change.QUEUES | Change.FREED)
        return None
