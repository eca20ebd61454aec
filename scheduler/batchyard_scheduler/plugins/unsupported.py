from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.reason import Change, Reason

_WHAT = {"resourceClaims": "devices through DRA claims (resourceClaims)"}


class Unsupported(BuiltIn):
    """Refuses unsupported fields in other operators' pods, which Batchyard's admission never saw."""

    name = "unsupported"

    def pre_enqueue(self, session: Session, job: Job) -> Reason | None:
        for task in job.tasks:
            for field in task.shape.unsupported:
                message = (
                    f"task {task.name} asks for {_WHAT.get(field, field)}, which Batchyard does not support"
                )
                return Reason("Unsupported", message, Change(0))
        return None
