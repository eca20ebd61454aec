"""The hard bounds on a queue: its state, its job limits, its ceiling and others' guarantees."""

from batchyard_scheduler.framework.plugin import Ask, BuiltIn
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.quantity import describe_amount, format_amount
from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.model.reason import Change, Reason, lack_of_room


class QueueGate(BuiltIn):
    name = "queue-gate"

    def pre_enqueue(self, session: Session, job: Job) -> Reason | None:
        snapshot = session.snapshot
        if refusal := snapshot.queues.refusal(job.queue):
            return Reason(*refusal, Change.QUEUES)
        if snapshot.holding(job.id).allocated:
            return None
        for queue in snapshot.queues.path(job.queue):
            for user, limit in ((None, queue.max_running_jobs), (job.user, queue.max_running_jobs_per_user)):
                if limit is not None and (running := snapshot.ledger.running_jobs(queue.name, user)) >= limit:
                    whose = "" if user is None else " for each user"
                    message = f"queue {queue.name} limits running jobs to {limit}{whose}: {running} running"
                    return Reason("QueueJobLimit", message, Change.QUEUES | Change.FREED)
        return None


class Capability(BuiltIn):
    """The ceiling, at the leaf and at every ancestor."""

    name = "capability"

    def admit(self, session: Session, ask: Ask) -> Reason | None:
        for queue in session.snapshot.queues.path(ask.job.queue):
            for name, ceiling in queue.capability.items():
                if (asked := ask.request.get(name)) and (
                    used := in_use(session, ask, queue.name, name)
                ) + asked > ceiling:
                    message = (
                        f"queue {queue.name} allows {describe_amount(name, ceiling)}: "
                        f"{format_amount(name, used)} in use, {format_amount(name, asked)} asked"
                    )
                    return lack_of_room("QueueCapability", message, (queue.name, name))
        return None


class Guarantee(BuiltIn):
    """What is guaranteed to a queue is not lent, even while it is idle."""

    name = "guarantee"

    def admit(self, session: Session, ask: Ask) -> Reason | None:
        tree = session.snapshot.queues
        if not tree.guaranteed:
            return None
        for name, asked in ask.request.items():
            idle = _idle_below(session, name, ask.job.queue, asked)
            bounds = [(queue.name, queue.capability.get(name)) for queue in tree.path(ask.job.queue)]
            for queue, limit in [*bounds, (ROOT, session.total.get(name, 0))]:
                if limit is None or not idle.get(queue):
                    continue
                used = in_use(session, ask, queue, name)
                # Its own guarantee is its own, even if others have overdrawn theirs.
                is_own = idle[queue] + asked <= _idle_below(session, name, ask.job.queue, 0)[queue]
                if used + asked + idle[queue] > limit and not is_own:
                    whose = "the cluster has" if queue == ROOT else f"queue {queue} allows"
                    message = (
                        f"{whose} {describe_amount(name, limit)}: {format_amount(name, used)} in use, "
                        f"{format_amount(name, idle[queue])} guaranteed to other queues, "
                        f"{format_amount(name, asked)} asked"
                    )
                    return lack_of_room("GuaranteedToOthers", message, (queue, name))
        return None


class NonPreemptible(BuiltIn):
    """Work that can never be taken back must fit within `deserved`, wherever that is set."""

    name = "non-preemptible"

    def admit(self, session: Session, ask: Ask) -> Reason | None:
        tree = session.snapshot.queues
        for queue in () if ask.job.preemptible else tree.path(ask.job.queue):
            for name in sorted(ask.request.keys() & {*queue.deserved, *queue.guarantee}):
                limit = tree.deserved[queue.name].get(name, 0)
                pinned, asked = session.snapshot.ledger.pinned(queue.name).get(name, 0), ask.request[name]
                if pinned + asked > limit:
                    message = (
                        f"it is not preemptible, and queue {queue.name} deserves "
                        f"{describe_amount(name, limit)}: {format_amount(name, pinned)} in use by such "
                        f"jobs, {format_amount(name, asked)} asked"
                    )
                    return Reason("NonPreemptibleOverQuota", message, Change.QUEUES | Change.FREED)
        return None


def in_use(session: Session, ask: Ask, queue: str, resource: str) -> int:
    ledger = session.snapshot.ledger
    later = ledger.allocated(queue).get(resource, 0)
    return later if ask.later else max(later, ledger.held(queue).get(resource, 0))


def _idle_below(session: Session, resource: str, leaf: str, asked: int) -> dict[str, int]:
    """By parent: the guarantees below it that would still be unused, if the leaf got what it asks for."""
    tree, ledger = session.snapshot.queues, session.snapshot.ledger
    path = {queue.name for queue in tree.path(leaf)}
    below: dict[str, int] = {}
    for queue in tree.guaranteed:
        allocated = ledger.allocated(queue.name).get(resource, 0) + asked * (queue.name in path)
        unused = session.shares[queue.name].guarantee.get(resource, 0) - allocated
        below[queue.parent] = below.get(queue.parent, 0) + max(unused, below.get(queue.name, 0))
    return below
