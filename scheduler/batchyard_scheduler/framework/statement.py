from batchyard_scheduler.model.decisions import Decision, Placement
from batchyard_scheduler.model.job import Job, Pod, Task
from batchyard_scheduler.snapshot import Snapshot


class Statement:
    """Changes to the snapshot on behalf of one job, which can be undone until they are committed."""

    def __init__(self, snapshot: Snapshot, job: Job, decisions: list[Decision]) -> None:
        self.job = job
        self._snapshot = snapshot
        self._decisions = decisions
        self._placed: list[Pod] = []

    def place(self, task: Task, node: str) -> None:
        serial = len(self._snapshot.holding(self.job.id).pods)
        pod = Pod(f"{self.job.id}#{serial}", node, task.shape.request, self.job.id, task.name)
        self._snapshot.add_pod(pod)
        self._placed.append(pod)

    def checkpoint(self) -> int:
        return len(self._placed)

    def rollback(self, checkpoint: int) -> None:
        while len(self._placed) > checkpoint:
            self._snapshot.remove_pod(self._placed.pop())

    def discard(self) -> None:
        self.rollback(0)

    def commit(self) -> None:
        """Does no I/O: the decision joins the session's output."""
        placements = tuple(Placement(pod.task, pod.node, pod.request) for pod in self._placed)
        self._decisions.append(Decision(self.job.id, placements))
        self._placed = []
