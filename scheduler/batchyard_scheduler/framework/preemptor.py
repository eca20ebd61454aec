from dataclasses import dataclass, field

from batchyard_scheduler.fairness.reclaim import QueueStatus, ReclaimRequest
from batchyard_scheduler.framework.plugin import PodSet
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.statement import Statement, Victim
from batchyard_scheduler.model.decisions import Cause
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.model.reason import Reason
from batchyard_scheduler.model.resources import Resources, sum_of


@dataclass(slots=True)
class Preemptor:
    """A job that is trying to evict others, with the state of its search for victims."""

    statement: Statement
    pod_set: PodSet
    request: Resources
    cause: Cause
    reclaim: ReclaimRequest | None = None  # set by the reclaim action
    # A reclaim first tries to take only from leaves that are above their allowance.
    from_borrowers_only: bool = False
    # A reclaim's last try, for a queue's `deserved`, also evicts unevictable jobs beyond an assured share.
    is_last_resort: bool = False
    # The jobs that are victims only because an extender named their pods.
    extender_victims: set[str] = field(default_factory=set)
    objection: Reason | None = None  # the first reason for which a plugin protected a victim
    scarce: list[str] = field(init=False)  # the resources of which too little is unallocated
    is_only_capped: bool = field(init=False)  # the cluster has enough, but an ancestor's ceiling does not
    _held_before: Resources = field(init=False)

    def __post_init__(self) -> None:
        self._held_before = dict(self.session.snapshot.allocation_of(self.job.id).allocated)
        above = [queue.parent for queue in self.session.snapshot.queues.path(self.job.queue)]
        self.scarce = [name for name in self.request if any(self._lacks(queue, name) for queue in above)]
        self.is_only_capped = bool(self.scarce) and not any(self._lacks(ROOT, name) for name in self.request)

    def _lacks(self, queue: str, resource: str) -> bool:
        share, allocated = self.session.queue_status(queue)
        return allocated.get(resource, 0) + self.request[resource] > share.ceiling.get(resource, 0)

    @property
    def contested(self) -> list[str]:
        return self.scarce or list(self.request)

    @property
    def session(self) -> Session:
        return self.statement.session

    @property
    def job(self) -> Job:
        return self.statement.job

    @property
    def victims(self) -> list[Victim]:
        return self.statement.victims

    def queue_status_before(self, queue: str) -> QueueStatus:
        """Returns the status of a queue on the preemptor's path, without its tentatively placed pods."""
        share, allocated = self.session.queue_status(queue)
        now = self.session.snapshot.allocation_of(self.job.id).allocated
        return QueueStatus(share, sum_of([(allocated, 1), (now, -1), (self._held_before, 1)]))

    def note(self, objection: Reason) -> None:
        """Records a plugin's objection. One without a message is not shown, but may say when to retry."""
        told, other = self.objection, objection
        if told is None or not told.message:
            told, other = objection, told or objection
        self.objection = told.or_when(other.helped_by, other.retry_at)
