"""Tells quickly which blocked jobs a change cannot have helped, so that those are not tried again.

Each test may say yes where the job's turn will fail, but not no where it would succeed.
"""

from collections.abc import Callable, Hashable
from itertools import takewhile
from typing import Any, TypeVar

import numpy as np

from batchyard_scheduler.actions.taking_back import last_ways_to_take_back, ways_to_take_back
from batchyard_scheduler.cache.free_space import FUTURE
from batchyard_scheduler.framework import overdue
from batchyard_scheduler.framework.hold import Hold
from batchyard_scheduler.framework.placing import smallest_choice
from batchyard_scheduler.framework.plugin import PodSet
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.node_table import Amounts, NodeTable
from batchyard_scheduler.model.resources import Resources, dominant_resource, sum_of
from batchyard_scheduler.queueing.equivalence import EquivalenceClass, Need
from batchyard_scheduler.queueing.queue import SchedulingQueue

T = TypeVar("T")


def need_of(session: Session, equiv_class: EquivalenceClass, job: Job, pod_set: PodSet) -> Need | None:
    """Returns None for a job that only its whole turn can judge."""
    if (
        len(job.tasks) > 1
        or session.is_autoscaled
        or session.config.extenders
        or not session.plugins.are_built_in
    ):
        return None
    if session.snapshot.allocation_of(job.id).nominated:
        return None
    known = equiv_class.need
    if known and (known.version, known.pods) == (session.version_for(job), pod_set.total):
        return known if known.job is job else known._replace(job=job, searches_at=0.0)
    [(task, pods)] = smallest_choice(session, job, pod_set)
    shape = task.shape
    if shape.pod_terms or shape.spreads or shape.volumes or shape.varies or job.topology or task.topology:
        return None
    with session.emptied.statement(job) as statement:
        nodes = statement.cycle_state(task).feasible()
    request, tree = sum_of([(task.shape.request, pods)]), session.snapshot.queues
    judged = {dominant_resource(request, session.total), *tree.deserved[job.queue]}
    terms = job.queue, job.priority, job.time_limit, job.is_unevictable, job.reach_of(task), pod_set.is_spare
    standing = repr((terms, [(name, request.get(name)) for name in sorted(judged)]))
    return Need(job, shape.node_request, pods, request, nodes, session.version_for(job), standing)


class _Room:
    def __init__(self, nodes: NodeTable, free: Amounts) -> None:
        self._nodes, self._free = nodes, np.maximum(free, 0)
        self._most = dict(zip(nodes.rows, self._free.max(axis=1, initial=0).tolist(), strict=True))
        self.total = dict(zip(nodes.rows, self._free.sum(axis=1, dtype=float).tolist(), strict=True))
        self._slots: dict[Hashable, Amounts] = {}

    def may_hold(self, need: Need) -> bool:
        for name, amount in need.pod.items():
            if amount > self._most.get(name, 0) or amount * need.pods > self.total[name]:
                return False
        return True

    def holds(self, need: Need) -> bool:
        if (key := tuple(need.pod.items())) not in self._slots:
            self._slots[key] = self._nodes.slots(self._free, need.pod)
        return bool(self._slots[key] @ need.nodes >= need.pods)


class Screen:
    def __init__(self, session: Session, is_thorough: bool) -> None:
        """Only a thorough screen lets a job compete for another's hold, or try for its turn again."""
        self._session = session
        self._is_thorough = is_thorough
        self._has_movable = "consolidate" in session.config.actions and session.running.queues_with_movable()
        self._long_ago = session.now - session.config.turn_after_seconds
        self._as_of: object = None
        self._rooms: dict[Hashable, _Room] = {}
        self._known: dict[Hashable, Any] = {}

    def wake(self, waiting: SchedulingQueue, test: Callable[[Need], bool]) -> list[EquivalenceClass]:
        self.catch_up()
        woken = [each for each in waiting.lacking_room.values() if each.need and test(each.need)]
        for equiv_class in woken:
            waiting.activate(equiv_class, is_recheck=True)
        return woken

    def catch_up(self) -> "Screen":
        """Call this before a test, if anything may have been decided. Every decision uses some budget."""
        session = self._session
        if self._as_of != (
            now := (session.budget, session.shares, [(each, each.turn_has_come) for each in session.holds])
        ):
            self._as_of, self._known, self._rooms = now, {}, {}
        return self

    def may_help(self, need: Need) -> bool:
        return self.may_evict(need) or self.may_be_served(need)

    def may_be_served(self, need: Need) -> bool:
        """Whether `allocate` may start the job, or give it a hold."""
        return self._may_fit(need) or self._may_get_hold(need)

    def may_evict(self, need: Need) -> bool:
        session, job = self._session, need.job
        if not job.may_evict:
            return False
        if (session.rooms or session.spending.allows_idle_use) and self._once(
            ("back", need.standing), self._may_take_back, need
        ):
            return True
        if session.is_busy and session.now < need.searches_at:
            return self._once(("entitled", need.standing), self._is_entitled, need)
        if self._has_movable or (self._is_thorough and overdue.is_overdue(session, job, need.request)):
            return True
        lower, free = (
            self._once(("lower", job.queue, job.priority), self._held_by_lower, need),
            self._once("free", self._future_free, need),
        )
        if lower and all(
            lower.get(name, 0) + free.get(name, 0) >= amount for name, amount in need.request.items()
        ):
            return True
        return self._once(("within", need.standing), self._may_be_within_share, need)

    def _once(self, key: Hashable, compute: Callable[[Need], T], need: Need) -> T:
        if key not in self._known:
            self._known[key] = compute(need)
        known: T = self._known[key]
        return known

    def _may_take_back(self, need: Need) -> bool:
        return any(ways_to_take_back(self._session, need.job)) or any(
            last_ways_to_take_back(self._session, need.job)
        )

    def _is_entitled(self, need: Need) -> bool:
        share, allocated = self._session.claimant_status(need.job.queue, self._session.classes_of(need.job))
        return share.entitles(allocated, need.request)

    def _may_be_within_share(self, need: Need) -> bool:
        session, job = self._session, need.job
        lower = self._once(("lower", job.queue, job.priority), self._held_by_lower, need)
        if overdue.is_promised(session, job.queue, need.request):
            return True
        # Under a parent's ceiling, the shares of the whole cluster may apply.
        for classes in (
            {session.classes_of(job), None}
            if session.snapshot.queues[job.queue].parent
            else [session.classes_of(job)]
        ):
            share, allocated = session.claimant_status(job.queue, classes)
            for name in need.request.keys() & {
                dominant_resource(need.request, session.total),
                *share.deserved,
            }:
                due = max(share.fair.get(name, 0), share.deserved.get(name, 0))
                if allocated.get(name, 0) - lower.get(name, 0) + need.request[name] <= due:
                    return True
        return False

    def _future_free(self, need: Need) -> dict[str, float]:
        return _Room(self._session.snapshot.nodes, self._session.snapshot.idle(FUTURE)).total

    def _held_by_lower(self, need: Need) -> Resources:
        session, job = self._session, need.job
        lower = takewhile(
            lambda each: each.priority < job.priority, session.running_by_queue.get(job.queue, ())
        )
        return sum_of([(session.snapshot.allocation_of(each.id).allocated, 1) for each in lower])

    def _may_fit(self, need: Need) -> bool:
        if not self._room(()).may_hold(need):
            return False
        binding = self._once(self._kind("bound", need), self._binding, need) if self._session.holds else ()
        room = self._room(binding)
        return room.may_hold(need) and room.holds(need)

    def _kind(self, question: str, need: Need) -> Hashable:
        is_holder = self._session.hold_of(need.job) is not None
        return question, need.standing, need.job.short_since <= self._long_ago, is_holder and need.job.id

    def _binding(self, need: Need) -> tuple[tuple[Hold, bool], ...]:
        """The holds that bind the job, each with whether only on its planned nodes."""
        binding = (
            hold
            for hold in self._session.holds
            if hold.binds(need.job) and not hold.cleared_in_time(need.job)
        )
        return tuple([(hold, hold.withheld_from(need.job) is hold.space.planned) for hold in binding])

    def _room(self, binding: tuple[tuple[Hold, bool], ...]) -> "_Room":
        if binding not in self._rooms:
            snapshot = self._session.snapshot
            held = [hold.space.planned if is_narrow else hold.space.wide for hold, is_narrow in binding]
            free = (
                np.minimum.reduce([snapshot.free, *(snapshot.future_free - each for each in held)])
                if held
                else snapshot.free
            )
            self._rooms[binding] = _Room(snapshot.nodes, free)
        return self._rooms[binding]

    def _may_get_hold(self, need: Need) -> bool:
        session = self._session
        if not self._is_thorough and self._once(
            "held", lambda _: not all(each.is_overdue for each in session.holds), need
        ):
            return False
        if session.now < need.job.short_since + session.config.reserve_after_seconds:
            return False
        return self._once(
            (self._kind("hold", need), need.pods, need.nodes.tobytes()), self._would_get_hold, need
        )

    def _would_get_hold(self, need: Need) -> bool:
        session, job = self._session, need.job
        if session.hold_of(job) or (pod_set := session.next_pod_set(job)) is None or pod_set.is_spare:
            return False
        hold = Hold(session, job, pod_set, need.nodes)
        return hold.is_warranted() and hold.displaced() is not None
