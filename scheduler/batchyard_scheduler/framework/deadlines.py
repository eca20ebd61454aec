"""Estimates start times, by removing running jobs in the order in which their time limits end.

A job that reservations bar is tried again as those end.
"""

import heapq

from batchyard_scheduler.framework.placing import place_pod_set, smallest_choice
from batchyard_scheduler.framework.plugin import PodSet
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.statement import Statement, Victim
from batchyard_scheduler.framework.topology.constraints import Counts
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
        session, job, rooms = self._session, statement.job, self._session.rooms
        counts = smallest_choice(session, job, pod_set)
        try:
            while True:
                if rooms:
                    rooms.clock = self.clock
                    statement.forget_cycle_states()
                states = [(statement.cycle_state(task, pipelined=True), count) for task, count in counts]
                might_fit = all((each.slots() * each.feasible()).sum() >= count for each, count in states)
                if might_fit and place_pod_set(statement, pod_set, pipelined=True) is None:
                    return self.clock
                if (
                    at := min(
                        [end for end, _ in self._ends[:1]] + self._room_times(job, counts), default=None
                    )
                ) is None:
                    return None
                self._pass_time(statement, at)
        finally:
            if rooms:
                rooms.clock = session.now

    def _room_times(self, job: Job, counts: Counts) -> list[float]:
        """When the job's own rooms start and, if nothing else is in its way, when those that bar it end."""
        if not (rooms := self._session.rooms):
            return []
        snapshot = self._session.snapshot
        times = [each.reservation.start for each in rooms.rooms if job.queue in each.queues]
        if all(
            snapshot.nodes.slots(snapshot.future_free, task.shape.node_request).sum() >= count
            for task, count in counts
        ):
            times += [each.reservation.end for each in rooms.of(job).barred]
        return [each for each in times if each > self.clock]

    def _pass_time(self, statement: Statement, at: float) -> None:
        snapshot, rooms = self._session.snapshot, self._session.rooms
        before, self.clock, leaving = self.clock, max(self.clock, at), list[str | None]()
        while self._ends and self._ends[0][0] <= self.clock:
            leaving.append(heapq.heappop(self._ends)[1])
        for room in rooms.rooms if rooms else ():
            if before < room.reservation.start <= self.clock and statement.job.queue in room.queues:
                there = (pod.job for node in room.by_node for pod in snapshot.pods_on(node) if pod.job)
                leaving += [each for each in there if snapshot.jobs[each].queue not in room.queues]
        for key in filter(None, dict.fromkeys(leaving)):
            if key != statement.job.id:
                pods = tuple(pod for pod in snapshot.allocation_of(key).pods.values() if pod.is_allocated)
                statement.evict(Victim(snapshot.jobs[key], pods, is_gang=True))
