"""Holds space, as it becomes free, for gangs that would otherwise starve."""

from functools import cached_property
from itertools import takewhile

import numpy as np

from batchyard_scheduler.cache.rooms import Room
from batchyard_scheduler.fairness.reclaim import Entitlement
from batchyard_scheduler.framework import overdue
from batchyard_scheduler.framework.held_space import HeldSpace, SpacePlanner
from batchyard_scheduler.framework.placing import least_request, next_request, smallest_choice
from batchyard_scheduler.framework.plugin import PodSet
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.node_table import Amounts, Mask
from batchyard_scheduler.model.resources import Resources, dominant_share

MOST_HOLDS = 16


class Hold:
    """Ordinary holds lie on different nodes. An overdue gang's lies over them, and binds fewer jobs."""

    def __init__(self, session: Session, job: Job, pod_set: PodSet, usable: Mask | None = None) -> None:
        self.job = job
        self.request = least_request(session, job, pod_set)
        self.is_overdue = overdue.is_overdue(session, job, self.request)
        self.turn_has_come = self.is_overdue
        self._session = session
        self._pod_set = pod_set
        self._usable = usable

    @cached_property
    def follows_neighbours(self) -> bool:
        """Whether any pod that is placed may move the hold elsewhere."""
        return bool(self.job.topology or self.job.gpu_models) or any(
            task.topology or task.shape.pod_terms or task.shape.spreads for task in self.job.tasks
        )

    def is_warranted(self) -> bool:
        session = self._session
        self.is_overdue = overdue.is_overdue(session, self.job, self.request)
        if self.is_overdue:
            return overdue.holding_spell(session, self.job)[0]
        return not overdue.exceeds_share(session, self.job, self.request)

    def take_effect(self) -> bool:
        if (rivals := self.displaced()) is not None:
            self._session.holds[:] = [*(each for each in self._session.holds if each not in rivals), self]
        return rivals is not None

    def displaced(self) -> list["Hold"] | None:
        """The holds that this one would replace. None if one has a better right to the nodes or the turn."""
        holds = self._session.holds
        rivals = [each for each in holds if each.is_overdue == self.is_overdue]
        if self.is_overdue:
            rivals = [each for each in rivals if each.job.queue == self.job.queue]
        elif rivals and self._fits_beside(rivals):
            rivals = []
        else:
            rivals = [each for each in rivals if (each.usable_nodes & self.usable_nodes).any()]
        if len(holds) - len(rivals) >= MOST_HOLDS or not all(each.passes_to(self.job) for each in rivals):
            return None
        return rivals

    def binds(self, job: Job) -> bool:
        """Whether the job must stay out of the held space."""
        session = self._session
        if (
            job.id == self.job.id
            or session.is_planning_hold
            or self._comes_after(job)
            or self.gives_way_to(job)
            or (
                job.queue != self.job.queue
                and session.rooms
                and session.rooms.covers(job, self._request_of(job))
            )
        ):
            return False
        # A job that is ahead in line and at least as large is not starving the gang.
        if not self.turn_has_come and self._size(self._request_of(job)) >= self._size(self.request):
            return False
        if (ends_by := job.ends_by(session.now)) is None:
            return True
        return self.space.starts_by is None or ends_by > self.space.starts_by

    def plan_before(self, job: Job) -> None:
        """Computes the held space before a statement opens, so that no uncommitted change affects it."""
        if "space" not in vars(self) and not self._session.is_planning_hold and self._may_bind(job):
            _ = self.space

    def _may_bind(self, job: Job) -> bool:
        """A consolidation also places other jobs than its own."""
        return bool(self._session.running.queues_with_movable()) or self.binds(job)

    def gives_way_to(self, job: Job) -> bool:
        """Whether `job` may use the held space.

        A job of higher priority in the same queue may. So may another queue's job that is within its share,
        if the gang would go beyond its own.
        """
        session, is_own = self._session, job.queue == self.job.queue
        if (
            is_own
            and job.priority != self.job.priority
            and (job.priority > self.job.priority or not self.is_overdue)
        ):
            return job.priority > self.job.priority
        if self.is_overdue:
            return self._gives_way_in_turn(job)
        if overdue.is_overdue(session, job, request := self._request_of(job)):
            is_owed = self._entitlement(self.job) is Entitlement.ENTITLED
            return not is_owed or overdue.is_promised(session, job.queue, request)
        if is_own:
            return False
        if not self._is_due(self.job):
            return self._is_due(job)
        # A gang's entitlement follows its dominant resource, which may be CPUs even while it takes GPUs that
        # another queue deserves.
        ours = session.status_in_line(self.job.queue, session.classes_of(self.job))
        beyond = ours.share.beyond_fair(ours.allocated, self.request)
        is_contested = any(session.queue_status(job.queue).share.deserved.get(name) for name in beyond)
        return is_contested and self._entitlement(job) is Entitlement.ENTITLED > self._entitlement(self.job)

    def passes_to(self, job: Job) -> bool:
        """Whether `job` takes over the hold.

        A higher entitlement does, or any gang could keep the hold from a queue that deserves the space.
        A lower one never does, or two queues could pass the hold back and forth for ever.
        """
        ours, theirs = self._entitlement(self.job), self._entitlement(job)
        return (
            theirs > ours
            if job.queue != self.job.queue
            else theirs >= ours and job.priority > self.job.priority
        )

    def plans_for(self, nodes: Mask) -> bool:
        """Whether the gang is expected to start on any of these nodes."""
        return bool(self.space.planned[:, nodes].any())

    def withheld_from(self, job: Job) -> Amounts:
        """Returns the space that `job` may not use.

        Another queue within its share loses only the planned nodes.
        """
        held = self.space.planned if job.queue != self.job.queue and self._is_due(job) else self.space.wide
        if cleared := self.cleared_in_time(job):
            held = held.copy()
            for room in cleared:
                is_whole = (room.amounts == self._session.snapshot.nodes.allocatable[:, room.columns]) & (
                    room.amounts > 0
                )
                held[:, room.columns[is_whole.any(axis=0)]] = 0
        return held

    def cleared_in_time(self, job: Job) -> list[Room]:
        """The rooms that `job` would be evicted from before the gang starts, and so may borrow."""
        rooms, starts_by = self._session.rooms, self.space.starts_by
        if rooms is None or starts_by is None:
            return []
        return [
            each for each in rooms.of(job).borrowed if self._session.now < each.reservation.start <= starts_by
        ]

    @cached_property
    def space(self) -> HeldSpace:
        earlier = takewhile(lambda each: each is not self, () if self.is_overdue else self._session.holds)
        taken = [each.space.nodes for each in earlier if not each.is_overdue]
        among = ~np.logical_or.reduce(taken) if taken else None
        return SpacePlanner(self._session, self.job, self._pod_set, among).plan(self._usable)

    @cached_property
    def usable_nodes(self) -> Mask:
        if self._usable is not None:
            return self._usable
        usable: Mask = np.logical_or.reduce([slots > 0 for slots, _ in self._slots_when_empty])
        return usable

    @cached_property
    def _slots_when_empty(self) -> list[tuple[Amounts, int]]:
        """For each task: how many of its pods each node could take, and how many the gang needs."""
        if self._usable is not None:
            snapshot, request = self._session.emptied.snapshot, self.job.tasks[0].shape.footprint
            return [(snapshot.nodes.slots(snapshot.free, request) * self._usable, self._pod_set.total)]
        with self._session.emptied.statement(self.job) as statement:
            counts = smallest_choice(self._session, self.job, self._pod_set)
            states = [(statement.cycle_state(task), count) for task, count in counts]
            return [
                (each.nodes.slots(each.usable, each.shape.footprint) * each.feasible(), count)
                for each, count in states
            ]

    def _fits_beside(self, others: list["Hold"]) -> bool:
        """Gangs that can use much the same nodes are held for in turn, so that fewer nodes idle."""
        if any(map(self._is_like, others)):
            return False
        left = ~np.logical_or.reduce([each.space.nodes for each in others])
        return all(slots[left].sum() >= count for slots, count in self._slots_when_empty)

    def _is_like(self, other: "Hold") -> bool:
        ours, theirs = self.usable_nodes, other.usable_nodes
        is_mostly_shared = 4 * np.count_nonzero(ours & theirs) > 3 * np.count_nonzero(ours | theirs)
        return bool(is_mostly_shared) and self._session.classes_of(self.job) == self._session.classes_of(
            other.job
        )

    def _comes_after(self, job: Job) -> bool:
        """Whether `job` has a hold that goes before this one. Two holds must not bind each other's gang."""
        holds = self._session.holds
        if (theirs := self._session.hold_of(job)) is None or self not in holds:
            return False
        return self.is_overdue == theirs.is_overdue and (
            self.is_overdue or holds.index(theirs) < holds.index(self)
        )

    def _gives_way_in_turn(self, job: Job) -> bool:
        """An overdue gang keeps off only what it could not evict, and never what another queue deserves."""
        session = self._session
        if self._entitlement(job) is Entitlement.ENTITLED:
            return not overdue.is_promised(session, self.job.queue, self.request)
        theirs = session.snapshot.queues.below_fork(job.queue, self.job.queue)
        return (
            overdue.may_evict_in_turn(self.job)
            and job.queue != self.job.queue
            and not job.is_unevictable
            and all(each.reclaimable and not each.reclaim_min_runtime for each in theirs)
            and not overdue.is_promised(session, job.queue, self._request_of(job))
        )

    def _is_due(self, job: Job) -> bool:
        return self._entitlement(job) > Entitlement.BORROWED

    def _entitlement(self, job: Job) -> Entitlement:
        return self._session.entitlement_to(
            job, self.request if job.id == self.job.id else self._request_of(job)
        )

    def _request_of(self, job: Job) -> Resources:
        return next_request(self._session, job)

    def _size(self, request: Resources) -> float:
        return dominant_share(request, self._session.total)
