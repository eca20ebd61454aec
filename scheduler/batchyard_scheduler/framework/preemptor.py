from collections.abc import Mapping
from dataclasses import dataclass, field

from batchyard_scheduler.fairness.fleet import Classes
from batchyard_scheduler.fairness.reclaim import Entitlement, QueueStatus, ReclaimRequest, request_reclaim
from batchyard_scheduler.framework.plugin import PodSet
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.statement import Statement, Victim
from batchyard_scheduler.model.decisions import Cause
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.model.reason import Reason
from batchyard_scheduler.model.resources import Resources, dominant_resource, sum_of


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
    is_overdue: bool = False  # it reclaims in its turn, beyond its queue's share
    is_promised: bool = False  # it reclaims within `deserved` as written, but beyond what that has shrunk to
    is_sparing: bool = False  # it has passed over a victim that would lose more work than it may cost yet
    # If a reclaim may also preempt: the least that the queue could be left with, on `classes`.
    least_kept: Resources | None = None
    keeps_own_jobs: bool = (
        False  # it reclaims on those terms, and leaves its lower priorities to be reclaimed
    )
    # If it reclaims the remainders of shared GPUs: by leaf, what each queue on that side may lose.
    excess_gpus: Mapping[str, Mapping[str, int]] | None = None
    # The jobs that are victims only because an extender named their pods.
    extender_victims: set[str] = field(default_factory=set)
    # The jobs that run only until their room is needed. Neither shares nor minimum runtimes protect them.
    borrowers: Mapping[str, Cause] = field(default_factory=dict)
    objection: Reason | None = None  # the first reason for which a plugin protected a victim
    classes: Classes | None = field(init=False)  # the classes of nodes whose shares apply; None means all
    scarce: list[str] = field(init=False)  # the resources of which too little is unallocated
    is_only_capped: bool = field(init=False)  # the nodes have enough, but an ancestor's ceiling does not
    _held_before: Resources = field(init=False)

    def __post_init__(self) -> None:
        session, classes = self.session, self.session.classes_of(self.job)
        self._held_before = dict(session.snapshot.allocation_of(self.job.id).allocated)
        share, allocated = session.queue_status(ROOT, classes)
        lacking, capped = share.beyond_fair(allocated, self.request), set[str]()
        for queue in session.snapshot.queues.path(self.job.queue)[1:]:
            share, allocated = session.queue_status(queue.name)
            capped.update(
                name
                for name, amount in self.request.items()
                if allocated.get(name, 0) + amount > share.ceiling.get(name, 0)
            )
        self.scarce = [name for name in self.request if name in lacking or name in capped]
        self.is_only_capped = bool(capped) and not lacking
        self.classes = None if self.is_only_capped else classes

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

    @property
    def is_entitled(self) -> bool:
        """Whether it reclaims within what its queue deserves."""
        return self.is_promised or bool(self.reclaim and self.reclaim.entitlement is Entitlement.ENTITLED)

    def cause_for(self, victim: Job) -> Cause:
        if victim.id in self.borrowers:
            return self.borrowers[victim.id]
        is_own = self.least_kept is not None and victim.queue == self.job.queue
        return Cause.PREEMPTED if is_own else self.cause

    def status_of(self, queue: str) -> QueueStatus:
        return self.session.queue_status(queue, self.classes)

    def queue_status_before(self, queue: str) -> QueueStatus:
        """Returns the status of a queue on the preemptor's path, without its tentatively placed pods.

        Whatever a reclaim may also preempt counts as gone.
        """
        share, allocated = status = self._without_own_pods(queue)
        if self.least_kept is None:
            return status
        kept = self._without_own_pods(self.job.queue).allocated
        return QueueStatus(share, sum_of([(allocated, 1), (kept, -1), (self.least_kept, 1)]))

    def request_reclaim(self, status: QueueStatus) -> ReclaimRequest | None:
        dominant = dominant_resource(self.request, self.session.total)
        return request_reclaim(status, self.request, self.scarce, dominant)

    def has_preempted_enough(self) -> bool:
        """Whether the queue has given up as much of its own work as its right to reclaim rests on."""
        if self.least_kept is None or self.reclaim is None or self.keeps_own_jobs:
            return True
        actual = self.request_reclaim(self._without_own_pods(self.job.queue))
        return (
            actual is not None
            and actual.entitlement >= self.reclaim.entitlement
            and set(actual.beyond) <= set(self.reclaim.beyond)
        )

    def _without_own_pods(self, queue: str) -> QueueStatus:
        share, allocated = status = self.session.claimant_status(queue, self.classes)
        now = self.session.snapshot.allocation_of(self.job.id).allocated
        if now == self._held_before:
            return status
        return QueueStatus(share, sum_of([(allocated, 1), (now, -1), (self._held_before, 1)]))

    def note(self, objection: Reason) -> None:
        """Records a plugin's objection. One without a message is not shown, but may say when to retry."""
        told, other = self.objection, objection
        if told is None or not told.message:
            told, other = objection, told or objection
        self.objection = told.or_when(other.helped_by, other.retry_at)
