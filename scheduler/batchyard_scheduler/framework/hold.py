"""Holds space, as it becomes free, for the one gang that would otherwise starve."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from batchyard_scheduler.fairness.reclaim import Entitlement, entitlement
from batchyard_scheduler.framework.deadlines import Deadlines
from batchyard_scheduler.framework.placing import least_request, smallest_choice
from batchyard_scheduler.framework.plugin import PodSet
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.topology import constraints
from batchyard_scheduler.model.job import Job, SchedulingState
from batchyard_scheduler.model.node_table import Amounts, Mask
from batchyard_scheduler.model.resources import Resources, dominant_resource, dominant_share

# Without time limits, any node may be the first to drain, so more nodes are held than the gang needs: _SPREAD
# times as many, at least _FEWEST_NODES, and twice as many for each _DOUBLING_SECONDS of waiting.
_SPREAD, _FEWEST_NODES, _DOUBLING_SECONDS = 4, 16, 3600


class HeldSpace(NamedTuple):
    starts_by: float | None
    planned: Amounts  # on the nodes where the gang is expected to start
    wide: Amounts  # also on the nodes where it might start


class Hold:
    def __init__(self, session: Session, job: Job, pod_set: PodSet) -> None:
        self.job = job
        self.request = least_request(session, job, pod_set)
        self.turn_has_come = False
        self._session = session
        self._pod_set = pod_set
        self._is_planning = False

    @cached_property
    def follows_neighbours(self) -> bool:
        """Whether any pod that is placed may move the hold elsewhere."""
        return bool(self.job.topology or self.job.gpu_models) or any(
            task.topology or task.shape.pod_terms or task.shape.spreads for task in self.job.tasks
        )

    def binds(self, job: Job) -> bool:
        """Whether the job must stay out of the held space."""
        session = self._session
        if job.id == self.job.id or self._is_planning or self.gives_way_to(job):
            return False
        # A job that is ahead in line and at least as large is not starving the gang.
        if not self.turn_has_come and self._size(self._request_of(job)) >= self._size(self.request):
            return False
        ends_by, starts_by = job.ends_by(session.now), self.space.starts_by
        return ends_by is None or starts_by is None or ends_by > starts_by

    def plan_before(self, job: Job) -> None:
        """Computes the held space before a statement opens, so that no uncommitted change affects it.

        The holder's own first turn does not need it.
        """
        if not self._is_planning and (job.id != self.job.id or self.turn_has_come):
            _ = self.space

    def is_within_share(self) -> bool:
        share = self._session.queue_status(self.job.queue).share
        dominant = dominant_resource(self.request, self._session.total)
        return share.entitles({}, self.request) or dominant not in share.beyond_fair({}, self.request)

    def gives_way_to(self, job: Job) -> bool:
        """Whether `job` may use the held space.

        A job of higher priority in the same queue may. So may another queue's job that is within its share,
        if the gang would go beyond its own.
        """
        if job.queue == self.job.queue:
            return job.priority > self.job.priority
        if not self._is_due(self.job):
            return self._is_due(job)
        # A gang's entitlement follows its dominant resource, which may be CPUs even while it takes GPUs that
        # another queue deserves.
        ours, theirs = self._session.queue_status(self.job.queue), self._session.queue_status(job.queue)
        beyond = ours.share.beyond_fair(ours.allocated, self.request)
        is_contested = any(theirs.share.deserved.get(name) for name in beyond)
        return is_contested and self._entitlement(job) is Entitlement.ENTITLED > self._entitlement(self.job)

    def passes_to(self, job: Job) -> bool:
        """Whether `job` takes over the hold.

        A higher entitlement does, or any gang could keep the only hold from a queue that deserves the space.
        A lower one never does, or two queues could pass the hold back and forth for ever.
        """
        ours, theirs = self._entitlement(self.job), self._entitlement(job)
        return theirs > ours if job.queue != self.job.queue else theirs >= ours and self.gives_way_to(job)

    def plans_for(self, nodes: Mask) -> bool:
        """Whether the gang is expected to start on any of these nodes."""
        return bool(self.space.planned[:, nodes].any())

    def withheld_from(self, job: Job) -> Amounts:
        """Returns the space that `job` may not use.

        Another queue within its share loses only the planned nodes.
        """
        return self.space.planned if job.queue != self.job.queue and self._is_due(job) else self.space.wide

    @cached_property
    def space(self) -> HeldSpace:
        self._is_planning = True
        try:
            starts_by, *arrays = self._by_time_limits() or self._by_nearness()
            # Only what is free is held, or a job that evicts would have to evict for the gang too.
            free = self._session.snapshot.future_free.clip(0)
            return HeldSpace(starts_by, *(np.minimum(each, free) for each in arrays))
        finally:
            self._is_planning = False

    def _by_time_limits(self) -> HeldSpace | None:
        """Holds only what the gang will need at its start time.

        The rest can be lent for any length of time.
        """
        snapshot = self._session.snapshot
        before = snapshot.future_free.copy()
        with self._session.statement(self.job) as statement:
            starts_by = Deadlines(self._session).place_soonest(statement, self._pod_set)
            if starts_by is None:
                return None
            planned = np.zeros(len(snapshot.nodes), dtype=np.bool_)
            for pod in snapshot.allocation_of(self.job.id).in_state(SchedulingState.NOMINATED):
                planned[snapshot.nodes.columns[pod.node]] = True
            held = (before - snapshot.future_free).clip(0) * planned
        return HeldSpace(starts_by, held, held)

    def _by_nearness(self) -> HeldSpace:
        session, nodes = self._session, self._session.snapshot.nodes
        free, empty = session.snapshot.future_free, session.emptied.snapshot.free
        planned, wide = np.zeros_like(free), np.zeros_like(free)
        hours = min(20, int((session.now - self.job.short_since) // _DOUBLING_SECONDS))
        counts = smallest_choice(session, self.job, self._pod_set)
        domains = self._nearest_domains(counts)
        for task, count in counts:
            with session.emptied.statement(self.job) as statement:
                statement.domains += domains
                possible = statement.cycle_state(task).feasible()
            size, left = nodes.vector(task.shape.request), free - planned
            most = np.minimum(nodes.slots(empty - planned, task.shape.request) * possible, count)
            ready = np.minimum(nodes.slots(left, task.shape.request), most)
            lacking = (((ready + 1) * size - left) / np.maximum(size, 1) * (size > 0)).max(axis=0)
            nearest = np.argsort(np.where(most > ready, lacking, np.inf), kind="stable")
            pods = _first_of(ready, np.argsort(-ready, kind="stable"), count)
            pods += _first_of(most - pods, nearest, count - int(pods.sum()))
            planned += pods * size
            width = max(_FEWEST_NODES, _SPREAD * int(np.count_nonzero(pods))) << hours
            if int(ready.sum()) < count:
                pods[nearest[:width]] = most[nearest[:width]]
            wide += pods * size
        return HeldSpace(None, planned, np.maximum(wide, planned))

    def _nearest_domains(self, counts: constraints.Counts) -> list[constraints.Domain]:
        """Chooses the domains in which to hold space, since a gang that needs one rack cannot use several."""
        session, nodes = self._session, self._session.snapshot.nodes
        wanted = [
            *constraints.of_job(session, self.job),
            *(constraints.of_task(session, task) for task, _ in counts),
        ]
        with session.statement(self.job) as now, session.emptied.statement(self.job) as empty:
            for each in wanted:
                if each and each.paths[-1]:
                    domains, own = nodes.domains(*each.paths[-1]), each.own(counts)
                    fits = constraints.room_in(empty, domains, own, pipelined=False) >= 1
                    order = (-constraints.room_in(now, domains, own, pipelined=True)).argsort(kind="stable")
                    for code in constraints.near_peers(now, each, domains, order[fits[order]])[:1]:
                        now.domains.append(constraints.Domain(each.tasks, domains.codes == code))
                        empty.domains = now.domains
            return now.domains

    def _is_due(self, job: Job) -> bool:
        return self._entitlement(job) > Entitlement.BORROWED

    def _entitlement(self, job: Job) -> Entitlement:
        request = self.request if job.id == self.job.id else self._request_of(job)
        dominant = dominant_resource(request, self._session.total)
        return (
            entitlement(self._session.queue_status(job.queue), request, dominant)
            if request
            else Entitlement.BORROWED
        )

    def _request_of(self, job: Job) -> Resources:
        pod_set = self._session.next_pod_set(job)
        return least_request(self._session, job, pod_set) if pod_set else {}

    def _size(self, request: Resources) -> float:
        return dominant_share(request, self._session.total)


def _first_of(slots: Amounts, order: Amounts, count: int) -> Amounts:
    """Up to `count` of the slots, taking the nodes in this order."""
    taken = np.zeros_like(slots)
    taken[order] = np.diff(np.minimum(slots[order].cumsum(), count), prepend=0)
    return taken
