from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.framework.preemptor import Preemptor
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.statement import Victim
from batchyard_scheduler.model.decisions import Cause
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.reason import Change, Reason


class Priority(BuiltIn):
    name = "priority"

    def job_order(self, session: Session, job: Job) -> int:
        return -job.priority

    def post_filter(self, preemptor: Preemptor, victim: Victim) -> Reason | None:
        """A pod above its job's minimum may not preempt another job's whole gang."""
        if (
            preemptor.cause_for(victim.job) is Cause.PREEMPTED
            and preemptor.pod_set.is_spare
            and victim.is_gang
        ):
            return Reason("SparePod", "", Change.FREED)
        return None
