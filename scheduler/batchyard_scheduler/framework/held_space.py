"""Chooses the room to hold for a gang."""

from typing import NamedTuple

import numpy as np

from batchyard_scheduler.framework.deadlines import Deadlines
from batchyard_scheduler.framework.placing import smallest_choice
from batchyard_scheduler.framework.plugin import PodSet
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.topology import constraints
from batchyard_scheduler.model.devices import GPU
from batchyard_scheduler.model.job import Job, SchedulingState
from batchyard_scheduler.model.node_table import Amounts, Mask, first_of
from batchyard_scheduler.model.quantity import ONE_GPU

# Without time limits, any node may be the first to drain, so more nodes are held than the gang needs: _SPREAD
# times as many, at least _FEWEST_NODES, and twice as many for each _DOUBLING_SECONDS of waiting.
_SPREAD, _FEWEST_NODES, _DOUBLING_SECONDS = 4, 16, 3600


class HeldSpace(NamedTuple):
    starts_by: float | None
    planned: Amounts  # on the nodes where the gang is expected to start
    wide: Amounts  # also on the nodes where it might start
    nodes: Mask  # all of those, even where nothing is free yet


class SpacePlanner:
    def __init__(self, session: Session, job: Job, pod_set: PodSet, among: Mask | None) -> None:
        self._session, self._job, self._pod_set = session, job, pod_set
        self._domains = (
            [] if among is None else [constraints.Domain(tuple(task.name for task in job.tasks), among)]
        )

    def plan(self, usable: Mask | None) -> HeldSpace:
        """`usable`, if it is known, has the nodes that could take a pod of the job's only task."""
        self._session.is_planning_hold = True
        try:
            space = self._by_time_limits() or self._by_nearness(usable)
        finally:
            self._session.is_planning_hold = False
        # Only what is free is held, or a job that evicts would have to evict for the gang too.
        free, nodes = self._session.snapshot.future_free.clip(0), self._session.snapshot.nodes
        if GPU in nodes.rows and any(task.shape.is_share for task in self._job.tasks):
            for amounts in (space.planned, space.wide):  # another queue's share would take the whole GPU
                amounts[nodes.rows[GPU]] += -amounts[nodes.rows[GPU]] % ONE_GPU
        return space._replace(planned=np.minimum(space.planned, free), wide=np.minimum(space.wide, free))

    def _by_time_limits(self) -> HeldSpace | None:
        """Holds only what the gang will need at its start time.

        The rest can be lent for any length of time.
        """
        snapshot = self._session.snapshot
        if not (self._session.running.with_time_limits or self._session.rooms):
            return None
        before = snapshot.future_free.copy()
        with self._session.statement(self._job) as statement:
            statement.domains += self._domains
            starts_by = Deadlines(self._session).place_soonest(statement, self._pod_set)
            if starts_by is None:
                return None
            planned = np.zeros(len(snapshot.nodes), dtype=np.bool_)
            for pod in snapshot.allocation_of(self._job.id).in_state(SchedulingState.NOMINATED):
                planned[snapshot.nodes.columns[pod.node]] = True
            held = (before - snapshot.future_free).clip(0) * planned
        return HeldSpace(starts_by, held, held, planned)

    def _by_nearness(self, usable: Mask | None) -> HeldSpace:
        session, nodes = self._session, self._session.snapshot.nodes
        free, empty = session.snapshot.future_free, session.emptied.snapshot.free
        planned, wide = np.zeros_like(free), np.zeros_like(free)
        hours = min(20, int((session.now - self._job.short_since) // _DOUBLING_SECONDS))
        counts = smallest_choice(session, self._job, self._pod_set)
        domains = self._nearest_domains(counts)
        for task, count in counts:
            if (possible := usable) is None or domains:
                with session.emptied.statement(self._job) as statement:
                    statement.domains += domains
                    possible = statement.cycle_state(task).feasible()
            size, left = nodes.vector(task.shape.footprint), free - planned
            most = np.minimum(nodes.slots(empty - planned, task.shape.footprint) * possible, count)
            ready = np.minimum(nodes.slots(left, task.shape.footprint), most)
            lacking = (((ready + 1) * size - left) / np.maximum(size, 1) * (size > 0)).max(axis=0)
            nearest = np.argsort(np.where(most > ready, lacking, np.inf), kind="stable")
            pods = first_of(ready, np.argsort(-ready, kind="stable"), count)
            pods += first_of(most - pods, nearest, count - int(pods.sum()))
            planned += pods * size
            width = max(_FEWEST_NODES, _SPREAD * int(np.count_nonzero(pods))) << hours
            if int(ready.sum()) < count:
                pods[nearest[:width]] = most[nearest[:width]]
            wide += pods * size
        return HeldSpace(None, planned, np.maximum(wide, planned), (wide + planned).sum(axis=0) > 0)

    def _nearest_domains(self, counts: constraints.Counts) -> list[constraints.Domain]:
        """Chooses the domains in which to hold space, since a gang that needs one rack cannot use several."""
        session, nodes = self._session, self._session.snapshot.nodes
        wanted = [
            *constraints.of_job(session, self._job),
            *(constraints.of_task(session, task) for task, _ in counts),
        ]
        if not any(wanted):
            return self._domains
        with session.statement(self._job) as now, session.emptied.statement(self._job) as empty:
            now.domains = empty.domains = list(self._domains)
            for each in wanted:
                if each and each.paths[-1]:
                    domains, own = nodes.domains(*each.paths[-1]), each.own(counts)
                    fits = constraints.room_in(empty, domains, own, pipelined=False) >= 1
                    order = (-constraints.room_in(now, domains, own, pipelined=True)).argsort(kind="stable")
                    for code in constraints.near_peers(now, each, domains, order[fits[order]])[:1]:
                        now.domains.append(constraints.Domain(each.tasks, domains.codes == code))
            return now.domains
