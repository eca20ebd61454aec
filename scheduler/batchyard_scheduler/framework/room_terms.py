"""What the reservations' rooms mean for each job: which it must keep off, may borrow, or owns."""

from collections.abc import Hashable, Iterable
from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from batchyard_scheduler.cache.calendar import UNLENT_SECONDS, Calendar
from batchyard_scheduler.cache.rooms import Room, can_be_evicted, is_within_guarantee
from batchyard_scheduler.cache.snapshot import Snapshot
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.node_table import Amounts, Scores
from batchyard_scheduler.model.resources import Resources, add_to, is_device, sum_of
from batchyard_scheduler.model.shape import in_whole_gpus

_PREFERENCE = 10_000  # more than all plugins' scores
_MOST_TERMS = 512


class Terms:
    """Jobs with the same rooms share one, with the arrays that follow from it."""

    def __init__(self, state: Snapshot, barred: list[Room], borrowed: list[Room], own: list[Room]) -> None:
        self.barred, self.borrowed = barred, borrowed
        self.own = own  # those of its queue that have begun
        self._nodes, self._biases = state.nodes, dict[tuple[str, ...], Scores]()

    @cached_property
    def whole(self) -> Amounts:
        """The most that any one barred room takes of each node."""
        amounts = np.zeros_like(self._nodes.allocatable)
        for room in self.barred:
            amounts[:, room.columns] = np.maximum(amounts[:, room.columns], room.amounts)
        return amounts

    @cached_property
    def partly_barred(self) -> dict[int, list[Room]]:
        """By column, the rooms on the nodes of which some is left."""
        whole, found = self.whole, dict[int, list[Room]]()
        is_partly = np.logical_or.reduce((whole > 0) & (whole < self._nodes.allocatable))
        for room in self.barred:
            for column in room.columns[is_partly[room.columns]].tolist():
                found.setdefault(column, []).append(room)
        return found

    def bias(self, names: tuple[str, ...]) -> Scores:
        """What is added to the scores of a pod that asks for these resources."""
        if names not in self._biases:
            rows = [self._nodes.rows[name] for name in names if name in self._nodes.rows]
            bias = self._biases[names] = np.zeros(len(self._nodes))
            for rooms, score in ((self.borrowed, -_PREFERENCE), (self.own, _PREFERENCE)):
                if columns := [each.columns for each in rooms if _concerns(each, names)]:
                    bias[np.concatenate(columns)] = score
            if self.barred:
                whole = self.whole[rows]
                bias[((whole > 0) & (whole >= self._nodes.allocatable[rows])).any(axis=0)] = -np.inf
        return self._biases[names]


class _Kept(NamedTuple):
    amounts: Amounts
    columns: Amounts
    checksums: Amounts


class RoomTerms:
    """For one session."""

    def __init__(self, calendar: Calendar, state: Snapshot, now: float) -> None:
        self.rooms, self.active = calendar.rooms, calendar.active
        self.clock = now  # when a job is taken to start; an estimate moves it on
        self._state, self._now = state, now
        self._space = state  # on which room is withheld
        self._memo, self._next_boundary = calendar.memo, calendar.next_boundary
        self._by_job: dict[Hashable, Terms] = {}
        self._kept: dict[tuple[Terms, bool], _Kept] = {}
        self._unused: dict[Room, tuple[bytes, Resources]] = {}
        if "owners" not in self._memo:
            self._memo["owners"] = {queue for each in self.rooms for queue in each.queues}
        self._owners: set[str] = self._memo["owners"]

    def on(self, emptied: Snapshot) -> "RoomTerms":
        """The same terms, for a cluster without our pods."""
        twin = copy(self)
        twin._space, twin._kept = emptied, {}
        return twin

    def of(self, job: Job) -> Terms:
        is_borrower = job.time_limit is None and can_be_evicted(job)
        is_guaranteed = bool(self.active) and is_borrower and self._is_guaranteed(job)
        since = (job.running_since, job.short_since) if self.active and is_borrower else None
        key = (
            job.queue in self._owners and job.queue,
            self.clock,
            job.ends_by(self.clock),
            job.grace_seconds,
            is_borrower,
            is_guaranteed,
            since and self._too_early_for(*since),
        )
        if (terms := self._by_job.get(key)) is None:
            terms = self._by_job[key] = self._work_out(job, is_borrower, is_guaranteed)
        return terms

    def withheld(self, terms: Terms, pipelined: bool) -> Amounts:
        """What a job on these terms must leave free on each node."""
        if not terms.partly_barred:
            return terms.whole
        if (kept := self._kept.get((terms, pipelined))) is None:
            columns = np.array(list(terms.partly_barred))
            kept = self._kept[terms, pipelined] = _Kept(
                terms.whole.copy(), columns, np.full(len(columns), -1)
            )
        checksums = self._space.pod_checksums[kept.columns]
        for column in kept.columns[checksums != kept.checksums].tolist():
            kept.amounts[:, column] = self._withheld_on(column, terms.partly_barred[column], pipelined)
        kept.checksums[:] = checksums
        return kept.amounts

    def unused(self, rooms: Iterable[Room]) -> dict[str, int]:
        """What the rooms' own queues do not use of them, by each resource that they name."""
        total: dict[str, int] = {}
        for room in rooms:
            checksums = self._state.pod_checksums[room.columns].tobytes()
            if self._unused.get(room, (None,))[0] != checksums:
                parts = [(room.unused_on(self._state, node), 1) for node in room.by_node]
                self._unused[room] = checksums, sum_of(parts)
            for name in room.reservation.resources:
                total[name] = total.get(name, 0) + self._unused[room][1].get(name, 0)
        return total

    def starting_within(self, seconds: float) -> list[Room]:
        if self._now + seconds <= self._next_boundary:
            return []
        return [each for each in self.rooms if self._now < each.reservation.start < self._now + seconds]

    def is_owner(self, job: Job) -> bool:
        return job.queue in self._owners and bool(self.active and self.of(job).own)

    def covers(self, job: Job, request: Resources) -> bool:
        """Whether the job's queue has unused room for all that it has reserved of this request."""
        unused = self.unused(self.of(job).own) if self.is_owner(job) else {}
        named = unused.keys() & request.keys()
        return bool(named) and all(request[name] <= unused[name] for name in named)

    def leave_only_guarantee(self, job: Job, more: Resources) -> bool:
        """Whether the job is kept off a room, and within its guarantee. CPUs give no right to GPUs."""
        guarantee = self._state.queues.guarantee.get(job.queue, {})
        devices = {name for task in job.tasks for name in task.shape.request if is_device(name)}
        is_within = devices <= guarantee.keys() and is_within_guarantee(self._state, job.queue, more)
        return is_within and bool(self.of(job).barred)

    def _is_guaranteed(self, job: Job) -> bool:
        """Such a job would be evicted from what it borrows, so it takes its guarantee elsewhere."""
        if not self._state.queues.guarantee.get(job.queue):
            return False
        allocation = self._state.allocation_of(job.id)
        counts = ((task, max(1, task.min_available - allocation.filled(task))) for task in job.tasks)
        request = sum_of((task.shape.request, min(count, allocation.vacant(task))) for task, count in counts)
        return is_within_guarantee(self._state, job.queue, request)

    def _too_early_for(self, running_since: float | None, waiting_since: float) -> tuple[Room, ...]:
        """The rooms that have begun and are not lent to a job that is older than they are."""
        if running_since is not None:
            return tuple([each for each in self.active if running_since < each.reservation.start])
        return tuple([each for each in self._just_begun if waiting_since < each.reservation.start])

    @cached_property
    def _just_begun(self) -> list[Room]:
        return [each for each in self.active if self._now < each.reservation.start + UNLENT_SECONDS]

    def _work_out(self, job: Job, is_borrower: bool, is_guaranteed: bool) -> Terms:
        at, too_early = self.clock, self._too_early_for(job.running_since, job.short_since)
        barred, borrowed, own = [], [], []
        for room in self.rooms:
            reservation = room.reservation
            if job.queue in room.queues:
                own += [room] * (reservation.start <= at < reservation.end)
            elif at >= reservation.end or not reservation.is_crossed_by(job, at):
                continue
            elif is_borrower and (
                at < reservation.last_moment(job)
                or (
                    at >= reservation.start
                    and room.queues
                    and reservation.lends
                    and not (is_guaranteed or room in too_early)
                )
            ):
                borrowed.append(room)
            else:
                barred.append(room)
        shared: dict[Hashable, Terms] = self._memo.setdefault(Terms, {})
        if (key := (tuple(barred), tuple(borrowed), tuple(own))) not in shared:
            if len(shared) >= _MOST_TERMS:
                shared.clear()
            shared[key] = Terms(self._state, barred, borrowed, own)
        return shared[key]

    def _withheld_on(self, column: int, rooms: list[Room], pipelined: bool) -> Amounts:
        """Pods that will have left when a room needs their place count as being in it."""
        state, most = self._space, []
        node = state.nodes.nodes[column].name
        for room in rooms:
            needed = needed_on(state, node, room, rooms)
            if room.queues and len(rooms) > 1:
                add_to(needed, self._borrowed_by_owners(node, room, rooms), -1)
            for pod in state.pods_on(node):
                if pod.job is None or (job := state.jobs[pod.job]).queue in room.queues:
                    continue
                if pod.is_allocated and self._leaves_in_time(job, room):
                    add_to(needed, state.taken_by(pod), -1)
                elif (
                    not (pod.occupies_later or pipelined)
                    and self._now + job.grace_seconds > room.reservation.start
                ):
                    add_to(needed, in_whole_gpus(pod.request))  # it is stopping, but may be too slow
            most.append(state.nodes.vector(needed)[:, 0])
        return np.asarray(np.maximum.reduce(most).clip(0))

    def _borrowed_by_owners(self, node: str, room: Room, rooms: list[Room]) -> Resources:
        """What the room's queues have beyond it on the node, and give up when the other rooms need that."""
        state, others = self._space, [each for each in rooms if each is not room]
        jobs = ((pod, state.jobs[pod.job]) for pod in state.pods_on(node) if pod.job and pod.is_allocated)
        own = [(state.taken_by(pod), job) for pod, job in jobs if job.queue in room.queues]
        beyond = sum_of([*((taken, 1) for taken, _ in own), (room.by_node[node], -1)])
        leaving = sum_of(
            (taken, 1)
            for taken, job in own
            if all(job.queue not in each.queues and self._leaves_in_time(job, each) for each in others)
        )
        return {name: min(amount, max(0, beyond.get(name, 0))) for name, amount in leaving.items()}

    def _leaves_in_time(self, job: Job, room: Room) -> bool:
        reservation = room.reservation
        if job.time_limit is not None or not can_be_evicted(job):
            return not reservation.is_crossed_by(job, self._now)
        if self._now < reservation.last_moment(job):
            return True
        # The first pods of a gang that may not borrow the room must not make way for the rest.
        is_barred = job.running_since is None and room in self.of(job).barred
        return room.is_lent_to(job, self._now) and not is_barred


def needed_on(state: Snapshot, node: str, room: Room, rooms: Iterable[Room]) -> dict[str, int]:
    """What must be free on the node when the room starts, for it and for those of `rooms` that then last."""
    start = room.reservation.start
    lasting = [
        each
        for each in rooms
        if each.reservation.start <= start < each.reservation.end and node in each.by_node
    ]
    return sum_of((each.unused_on(state, node, by_device=True), 1) for each in lasting)


def _concerns(room: Room, names: Iterable[str]) -> bool:
    return not room.reservation.queue or not room.reservation.resources.keys().isdisjoint(names)
