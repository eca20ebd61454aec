from typing import Any

from batchyard_scheduler.cache.rooms import can_be_evicted
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.reason import BUDGET_SPENT, Change, Reason


class Budgets(BuiltIn):
    """Holds back new work once a budget is spent. Where the queue allows idle use, it only goes last."""

    name = "budgets"

    def pre_enqueue(self, session: Session, job: Job) -> Reason | None:
        spent = session.spending.spent_for(session.snapshot.queues, job)
        if spent is None or (spent.budget.uses_idle and can_be_evicted(job)):
            return None
        has_begun = session.snapshot.allocation_of(job.id).active or any(task.finished for task in job.tasks)
        if has_begun and not ((pod_set := session.next_pod_set(job)) and pod_set.is_spare):
            return None
        idle = "; only a job that can be evicted may run on idle room" * spent.budget.uses_idle
        return Reason(BUDGET_SPENT, spent.message + idle, Change.QUEUES, spent.account.end)

    def queue_order(self, session: Session, queue: str, job: Job) -> Any:
        return session.is_over_budget(job)

    def job_order(self, session: Session, job: Job) -> Any:
        return session.is_over_budget(job)
