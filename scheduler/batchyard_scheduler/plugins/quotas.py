"""The hard bounds on a queue: its state, its job limits, its ceiling and others' guarantees."""

from batchyard_scheduler.framework.plugin import BuiltIn, QuotaRequest
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.plugins.shortages import into_guarantees, over_capability


class QueueGate(BuiltIn):
    name = "queue-gate"

    def pre_enqueue(self, session: Session, job: Job) -> Reason | None:
        snapshot = session.snapshot
        if job.queue in snapshot.queues.unlimited_leaves:
            return None
        if refusal := snapshot.queues.refusal(job.queue):
            return Reason(*refusal, Change.QUEUES)
        if snapshot.allocation_of(job.id).allocated:
            return None
        for queue in snapshot.queues.path(job.queue):
            for user, limit in ((None, queue.max_running_jobs), (job.user, queue.max_running_jobs_per_user)):
                if (
                    limit is not None
                    and (running := snapshot.queue_usage.running_jobs(queue.name, user)) >= limit
                ):
                    whose = "" if user is None else " for each user"
                    message = f"queue {queue.name} limits running jobs to {limit}{whose}: {running} running"
                    return Reason("QueueJobLimit", message, Change.QUEUES | Change.FREED)
        return None


class Capability(BuiltIn):
    """Enforces `capability`, at the leaf queue and at every ancestor."""

    name = "capability"

    def admit(self, session: Session, request: QuotaRequest) -> Reason | None:
        shortage = over_capability(session.snapshot.queues, session.snapshot.queue_usage, request)
        return shortage.reason() if shortage else None


class Guarantee(BuiltIn):
    """What is guaranteed to a queue is not lent, even while it is idle."""

    name = "guarantee"

    def admit(self, session: Session, request: QuotaRequest) -> Reason | None:
        tree, queue_usage = session.snapshot.queues, session.snapshot.queue_usage
        if not tree.guaranteed:
            return None
        brings_nodes = session.brings_nodes(request.job)
        shortage = into_guarantees(tree, queue_usage, session.shares, request, brings_nodes)
        return shortage.reason() if shortage else None


def in_use(session: Session, request: QuotaRequest, queue: str, resource: str) -> int:
    return session.snapshot.queue_usage.in_use(queue, resource, request.pipelined)
