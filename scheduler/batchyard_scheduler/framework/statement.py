from __future__ import annotations

import logging
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, islice, repeat
from typing import TYPE_CHECKING, NamedTuple

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.framework.topology.constraints import Domain
from batchyard_scheduler.model.decisions import Decision, Eviction, Placement
from batchyard_scheduler.model.job import Job, Pod, SchedulingState, Task
from batchyard_scheduler.model.resources import Resources, sum_of

if TYPE_CHECKING:
    from batchyard_scheduler.framework.session import Session

logger = logging.getLogger(__name__)


class Victim(NamedTuple):
    """A unit of eviction: one pod above a job's minimum, or all that is left of the gang."""

    job: Job
    pods: tuple[Pod, ...]
    is_gang: bool

    @property
    def request(self) -> Resources:
        return sum_of((pod.request, 1) for pod in self.pods)


class Checkpoint(NamedTuple):
    changes: int = 0
    victims: int = 0


_START = Checkpoint()
PodChange = tuple[Pod | None, Pod | None]  # before and after


class Statement:
    """Changes to the snapshot on behalf of one job, which can be undone until they are committed."""

    def __init__(self, session: Session, job: Job) -> None:
        self.session = session
        self.job = job
        self.victims: list[Victim] = []
        self.domains: list[Domain] = []  # the domains that are being tried for the job
        self.has_smaller_alternatives = False  # a claim's `firstAvailable` lists fewer devices after more
        self.takes_fewest_devices = False
        self._changes: list[PodChange] = []
        self._floor = _START
        self._is_mixed = False  # whether any change has been more than pods that start
        self._started: list[Placement] = []  # until then, their placements
        self._cycle_states: dict[tuple[str, str, bool], CycleState] = {}
        self.is_followed = bool(session.plugins.at(Plugin.add_pod) or session.plugins.at(Plugin.remove_pod))

    def __enter__(self) -> Statement:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def cycle_state(self, task: Task, pipelined: bool = False, job: Job | None = None) -> CycleState:
        """Returns the task's `CycleState`, which is kept up to date while the statement is open."""
        job = job or self.job
        if (job.id, task.name, pipelined) not in self._cycle_states:
            self._cycle_states[job.id, task.name, pipelined] = CycleState(self, job, task, pipelined)
        return self._cycle_states[job.id, task.name, pipelined]

    def forget_cycle_states(self) -> None:
        self._cycle_states.clear()

    @contextmanager
    def within(self, domain: Domain) -> Iterator[None]:
        self.domains.append(domain)
        try:
            yield
        finally:
            self.domains.pop()

    def domains_of(self, task: Task) -> list[Domain]:
        return [each for each in self.domains if task.name in each.tasks]

    def place(self, job: Job, task: Task, node: str, pipelined: bool = False) -> None:
        self.place_all(job, task, {node: 1}, pipelined)

    def place_all(self, job: Job, task: Task, counts: Mapping[str, int], pipelined: bool) -> None:
        """Places `counts[node]` pods of the task on each node."""
        state, serials = (
            SchedulingState.NOMINATED if pipelined else SchedulingState.ACTIVE,
            self.session.serials,
        )
        by_node = [
            Pod("", node, task.shape.request, job.id, task.name, state).copies(islice(serials, count))
            for node, count in counts.items()
        ]
        if self.is_followed:
            for pod in chain.from_iterable(by_node):
                self._change(None, pod)
        elif by_node:
            self.session.snapshot.add_alike(by_node)
            self._changes += zip(repeat(None), chain.from_iterable(by_node))
            self._is_mixed |= pipelined or job is not self.job
            for node, count in counts.items():
                self._started += [Placement(task.name, node, task.shape.request)] * count

    def add(self, pod: Pod) -> None:
        self._change(None, pod)

    def evict(self, victim: Victim) -> None:
        self.victims.append(victim)
        for pod in victim.pods:
            self._change(pod, pod._replace(state=SchedulingState.EVICTED))

    def put_back(self, victim: Victim) -> None:
        """Undoes one eviction, in any order. The victim stays in `victims`."""
        for pod in victim.pods:
            self._change(pod._replace(state=SchedulingState.EVICTED), pod)

    def expect_to_go(self, stuck: Pod) -> None:
        self._change(stuck, stuck._replace(state=SchedulingState.TERMINATING))

    def withdraw_nominations(self, but: Container[str] = ()) -> list[Pod]:
        allocation = self.session.snapshot.allocation_of(self.job.id)
        nominated = [pod for pod in allocation.in_state(SchedulingState.NOMINATED) if pod.key not in but]
        for pod in nominated:
            self._change(pod, None)
        return nominated

    def withdraw_placements(self) -> None:
        """Removes the pods that `discard` would, and keeps the evictions."""
        for old, new in reversed(self.changes()):
            if old is None:
                self._change(new, None)

    def defer_placements(self) -> None:
        """Turns what has been placed into nominations."""
        for pod in self._placed():
            self._change(pod, pod._replace(state=SchedulingState.NOMINATED))

    def placements(self) -> tuple[Placement, ...]:
        if not self._is_mixed:
            return tuple(self._started)
        found: list[Placement] = []
        place = None
        for pod in self._placed():
            if place is None or place.node != pod.node or place.task != pod.task or pod.devices:
                place = Placement(pod.task, pod.node, pod.request, pod.devices)
            found.append(place)
        return tuple(found)

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(len(self._changes), len(self.victims))

    def rollback(self, checkpoint: Checkpoint) -> None:
        del self.victims[checkpoint.victims :], self._started[checkpoint.changes :]
        while len(self._changes) > checkpoint.changes:
            old, new = self._changes.pop()
            self._swap(new, old)
            self._update_cycle_states(new, old)

    def discard(self) -> None:
        self.rollback(self._floor)

    def changes(self) -> list[PodChange]:
        """What `discard` would undo."""
        return self._changes[self._floor.changes :]

    def redo(self, changes: list[PodChange], victims: list[Victim]) -> None:
        self.victims += victims
        for old, new in changes:
            self._change(old, new)

    def build_on(self) -> None:
        """Makes `discard` roll back to this point, and no further."""
        self._floor = self.checkpoint()

    def close(self) -> None:
        self.forget_cycle_states()  # so that no plugin can keep the snapshot from being restored
        self.rollback(_START)

    def commit(self, evictions: tuple[Eviction, ...] = (), permit_until: float | None = None) -> None:
        """Adds the changes to the session's decisions. The caller of the cycle stores them."""
        session = self.session
        nominated = SchedulingState.NOMINATED
        pods = filter(None, chain.from_iterable(self._changes))
        touched = {pod.job for pod in pods if pod.state is nominated and pod.job} if self._is_mixed else ()
        nominations = {
            job: tuple(
                Placement(pod.task, pod.node, pod.request, pod.devices)
                for pod in session.snapshot.allocation_of(job).in_state(SchedulingState.NOMINATED)
            )
            for job in sorted(touched)
        }
        decision = Decision(self.job.id, self.placements(), evictions, nominations, permit_until)
        session.decisions.append(decision)
        if session.fleet:
            session.changes_since_shares += self._changes
        for victim in self.victims:
            session.evicted += victim.pods
        session.budget -= max(1, len(self._changes))
        for job in (self.job.id, *touched):
            session.refusals.pop(job, None)
        if decision.placements:
            session.just_placed.add(self.job.id)
        if logger.isEnabledFor(logging.DEBUG):
            self._trace(decision)
        self.keep()

    def keep(self) -> None:
        """Leaves the changes in the snapshot without deciding anything."""
        self._changes, self._started, self.victims, self._floor = [], [], [], _START

    def _placed(self) -> list[Pod]:
        pods, nominated = self.session.snapshot.allocation_of(self.job.id).pods, SchedulingState.NOMINATED
        return [
            new
            for old, new in self._changes
            if new and not old and new.state is not nominated and pods.get(new.key) is new
        ]

    def _change(self, old: Pod | None, new: Pod | None) -> None:
        self._is_mixed = True
        self._swap(old, new)
        self._changes.append((old, new))
        self._update_cycle_states(old, new)

    def _swap(self, old: Pod | None, new: Pod | None) -> None:
        if old:
            self.session.snapshot.remove_pod(old)
        if new:
            self.session.snapshot.add_pod(new)

    def _update_cycle_states(self, old: Pod | None, new: Pod | None) -> None:
        if not self.is_followed:
            return
        for cycle_state in self._cycle_states.values():
            for point, pod, sign in ((Plugin.remove_pod, old, -1), (Plugin.add_pod, new, +1)):
                if pod and cycle_state.sees(pod):
                    self.session.plugins.first(point, cycle_state, pod)
                    for follower in cycle_state.followers:
                        follower(pod, sign)

    def _trace(self, decision: Decision) -> None:
        jobs = self.session.snapshot.jobs
        for each in decision.evictions:
            logger.debug("job %s loses %d pods: %s", jobs[each.job].name, len(each.pods), each.message)
        for job, verb, places in (
            (decision.job, "is placed on", decision.placements),
            *((job, "is nominated to", places) for job, places in decision.nominations.items()),
        ):
            if places:
                logger.debug("job %s %s %s", jobs[job].name, verb, ", ".join(each.node for each in places))
