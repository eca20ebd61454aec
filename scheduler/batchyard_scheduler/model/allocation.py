from collections.abc import Iterable

from batchyard_scheduler.model.devices import GPU, SHARE
from batchyard_scheduler.model.job import Job, Pod, SchedulingState, Task
from batchyard_scheduler.model.quantity import ONE_GPU
from batchyard_scheduler.model.resources import add_to

_LARGE = 64  # pods


class JobAllocation:
    """The pods of one job, with their counts and total request."""

    __slots__ = ("active", "allocated", "evicted", "nominated", "pods")

    def __init__(self, source: "JobAllocation | None" = None) -> None:
        self.pods: dict[str, Pod] = dict(source.pods) if source else {}
        self.active: dict[str, int] = dict(source.active) if source else {}  # pods by task
        self.nominated: dict[str, int] = dict(source.nominated) if source else {}
        self.evicted: int = source.evicted if source else 0
        self.allocated: dict[str, int] = dict(source.allocated) if source else {}

    @property
    def is_large(self) -> bool:
        return len(self.pods) > _LARGE

    def present(self, task: Task) -> int:
        return self.active.get(task.name, 0) + task.finished

    def filled(self, task: Task) -> int:
        return self.active.get(task.name, 0) + task.finished + self.nominated.get(task.name, 0)

    def vacant(self, task: Task) -> int:
        return max(0, task.replicas - self.filled(task))

    def in_state(self, state: SchedulingState) -> list[Pod]:
        return [pod for pod in self.pods.values() if pod.state is state]

    def spare(self, job: Job, task: Task | None = None) -> int:
        """How many pods the job can lose and keep its minimum. Negative for a gang that is not whole."""
        if job.has_one_minimum:  # fast path
            return self.present(job.tasks[0]) - job.min_available
        over = sum(map(self.present, job.tasks)) - job.min_available
        if not job.task_minimums_apply:
            return over
        by_task = [self.present(each) - each.min_available for each in job.tasks]
        if min(by_task) < 0:
            return min(over, *by_task)
        return min(over, self.present(task) - task.min_available) if task else over


def occupied_by(pods: Iterable[Pod], beside: Iterable[Pod] = ()) -> dict[str, int]:
    """What the pods take of their nodes. A shared GPU counts whole, unless a pod `beside` them has it."""
    total, shared = dict[str, int](), set[str]()
    for pod in pods:
        add_to(total, pod.request)
        for use in pod.devices:
            if use.claim == SHARE:
                shared.add(use.device)
            if use.claim == SHARE or use.reach is not None:
                add_to(total, {use.resource: -use.amount})
    if shared:
        add_to(total, {GPU: ONE_GPU * len(shared - {pod.shared_gpu for pod in beside})})
    return total
