from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.job import Job


class Priority(Plugin):
    name = "priority"

    def job_order(self, session: Session, job: Job) -> int:
        return -job.priority
