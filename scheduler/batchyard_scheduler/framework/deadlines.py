"""Estimates start times, by removing running jobs in the order in which their time limits end."""

import heapq

from batchyard_scheduler.framework.placing import place_pod_set, smallest_choice
from batchyard_scheduler.framework.plugin import PodSet
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.statement import Statement, Victim
from batchyard_scheduler.model.job import Job


class Deadlines:
    def __init__(self, session: Session) -> None:
        self.clock = session.now
        self._session = session
        ends = ((job.ends_by(session.now), job.id) for job in session.snapshot.running_jobs())
        self._ends = sorted((end, job) for end, job in ends if end is not None)

    def add(self, job: Job) -> None:
        """Counts a job as started at `clock`."""
        if (end := job.ends_by(self.clock)) is not None:
            heapq.heappush(self._ends, (end, job.id))

    def place_soonest(self, statement: Statement, pod_set: PodSet) -> float | None:
        """Advances `clock` until the pods fit, and returns it. None if time limits never free enough."""
        snapshot = self._session.snapshot
        counts = smallest_choice(self._session, statement.job, pod_set)
        cycle_states = [(statement.cycle_state(task, pipelined=True), count) for task, count in counts]
        while True:
            might_fit = all(
                (cycle_state.slots() * cycle_state.feasible()).sum() >= count
                for cycle_state, count in cycle_states
            )
            if might_fit and place_pod_set(statement, pod_set, pipelined=True) is None:
                return self.clock
            if not self._ends:
                return None
            self.clock = max(self.clock, self._ends[0][0])
            while self._ends and self._ends[0][0] <= self.clock:
                job = snapshot.jobs[heapq.heappop(self._ends)[1]]
                if job.id != statement.job.id:
                    pods = tuple(
                        pod for pod in snapshot.allocation_of(job.id).pods.values() if pod.is_allocated
                    )
                    statement.evict(Victim(job, pods, is_gang=True))
