from batchyard_scheduler.framework.plugin import BuiltIn, PodSet
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.job import Job, Task
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import dominant_share


class Gang(BuiltIn):
    """A job's minimum starts whole or not at all."""

    name = "gang"

    def pre_enqueue(self, session: Session, job: Job) -> Reason | None:
        """Two copies of one replica must not run at once: the old one may be writing its checkpoint."""
        if evicted := session.snapshot.allocation_of(job.id).evicted:
            message = f"it waits for its own earlier pods to stop ({evicted} left)"
            return Reason("OwnPodsStopping", message, Change.FREED, is_demand=True)
        return None

    def minimum(self, session: Session, job: Job) -> PodSet | None:
        allocation = session.snapshot.allocation_of(job.id)
        if job.has_one_minimum:  # fast path
            missing = job.min_available - allocation.filled(job.tasks[0])
            return PodSet({job.tasks[0].name: missing}) if missing > 0 else None
        by_task = {}
        if job.task_minimums_apply:
            by_task = {task.name: max(0, task.min_available - allocation.filled(task)) for task in job.tasks}
        missing = job.min_available - sum(allocation.filled(task) for task in job.tasks)
        pod_set = PodSet(by_task, max(0, missing - sum(by_task.values())))
        return pod_set if pod_set.total else None

    def job_order(self, session: Session, job: Job) -> int:
        """Orders gangs below their minimum first, since their pods idle; then new gangs; then extra pods."""
        allocation = session.snapshot.allocation_of(job.id)
        if not allocation.pods and job.min_available > sum([task.finished for task in job.tasks]):
            return 1
        if self.minimum(session, job) is None:
            return 2
        return 0 if allocation.active else 1

    def task_order(self, session: Session, job: Job, task: Task) -> float:
        """Large pods first, so that small ones do not take the only nodes that could hold them."""
        return -dominant_share(task.shape.request, session.snapshot.nodes.largest)
