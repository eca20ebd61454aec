"""Chooses each reservation's room: whole nodes, so that gangs fit, and those cheapest to clear."""

from collections.abc import Container, Mapping, Sequence
from functools import cached_property, partial
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchyard_scheduler.cache.snapshot import Snapshot
from batchyard_scheduler.model.allocation import occupied_by
from batchyard_scheduler.model.devices import GPU
from batchyard_scheduler.model.gpu_models import nodes_meant
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.node_table import Amounts, Mask, first_of
from batchyard_scheduler.model.quantity import ONE_GPU, describe_amount, format_amount, round_amount
from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.model.reach import selected, tolerated
from batchyard_scheduler.model.reservation import MARGIN_SECONDS, ByNode, Reservation
from batchyard_scheduler.model.resources import LARGEST_AMOUNT, Resources, is_device, sum_of
from batchyard_scheduler.model.shape import Reach


class Room:
    """A reservation's amounts on particular nodes. It is valid for one `NodeTable`."""

    def __init__(self, state: Snapshot, reservation: Reservation, amounts: Amounts, risk: str = "") -> None:
        self.reservation = reservation
        self.risk = risk  # why it may not be kept whole
        self.queues = frozenset(state.queues.leaves(reservation.queue) if reservation.queue else ())
        self.columns = np.flatnonzero(amounts.any(axis=0))
        self.amounts: Amounts = amounts[:, self.columns]
        self.is_clear = False  # it has begun, and all that had to leave has been evicted
        self._nodes = state.nodes

    @cached_property
    def by_node(self) -> dict[str, Resources]:
        return {
            self._nodes.nodes[column].name: {
                name: amount for name, amount in zip(self._nodes.rows, amounts, strict=True) if amount
            }
            for column, amounts in zip(self.columns.tolist(), self.amounts.T.tolist(), strict=True)
        }

    def is_lent_to(self, job: Job, now: float) -> bool:
        """Whether the job has borrowed it since its start, and so leaves only when its queue needs it."""
        began = now if job.running_since is None else job.running_since
        return (
            bool(self.queues)
            and self.reservation.lends
            and began >= self.reservation.start
            and job.time_limit is None
            and can_be_evicted(job)
        )

    def unused_on(self, state: Snapshot, node: str, by_device: bool = False) -> dict[str, int]:
        """What its own queues leave of the room on this node. By device, a shared GPU is used whole."""
        own = [
            pod
            for pod in state.pods_on(node)
            if pod.job and pod.is_allocated and state.jobs[pod.job].queue in self.queues
        ]
        used = occupied_by(own) if by_device else sum_of((pod.request, 1) for pod in own)
        return {name: max(0, amount - used.get(name, 0)) for name, amount in self.by_node[node].items()}

    def is_free_on(self, state: Snapshot, node: str) -> bool:
        """Whether no other queue's pod will be in it on this node."""
        free, rows = state.free_on(state.nodes.columns[node], pipelined=True), state.nodes.rows
        return all(free[rows[name]] >= each for name, each in self.unused_on(state, node, True).items())


def can_be_evicted(job: Job) -> bool:
    return not (job.is_unevictable or job.critical)


def is_within_guarantee(state: Snapshot, queue: str, more: Resources) -> bool:
    held = state.queue_usage.allocated(queue)
    guarantee = {
        name: each for name, each in state.queues.guarantee.get(queue, {}).items() if name in more or not more
    }
    return bool(guarantee) and all(
        held.get(name, 0) + more.get(name, 0) <= each for name, each in guarantee.items()
    )


class _Pods(NamedTuple):
    """All our pods, as arrays."""

    columns: NDArray[np.intp]
    amounts: NDArray[np.float64]  # a row for each resource
    shared_gpus: NDArray[np.intp]  # the number of the GPU of which it has a share, or -1
    queues: NDArray[Any]
    gone_at: NDArray[np.float64]  # by their time limits
    grace: NDArray[np.float64]
    gang_sizes: NDArray[np.float64]
    are_fixed: Mask
    are_guaranteed: Mask


class RoomPlanner:
    def __init__(self, state: Snapshot, now: float, before: Mapping[str, ByNode]) -> None:
        """`before` has the rooms as they were, which are kept for as long as they serve."""
        self._state, self._nodes, self._now, self._before = state, state.nodes, now, before
        self._capacity = state.capacity.clip(0) * state.nodes.schedulable

    def plan(self, reservations: Sequence[Reservation], afresh: Container[str] = ()) -> list[Room]:
        """Reservations come oldest first, and so do the rooms."""
        windows = [self._window(each) for each in reservations if not each.queue]
        wanted = [each for each in reservations if each.queue]
        rooms = list(windows)
        for each in wanted:
            if each.name not in afresh and (room := self._kept(each, rooms)):
                rooms.append(room)
        kept = {each.reservation.name for each in rooms}
        for each in wanted:
            if each.name not in kept:
                rooms.append(self._choose(each, rooms, is_tight=False))
        if (at_risk := _at_risk(rooms)) and afresh:
            return self.plan(reservations)
        if at_risk:
            # One that could be anywhere may be in the way of one that selects its nodes.
            tight = [
                each
                for each in rooms
                if each in windows or (each.reservation.start <= self._now and not each.risk)
            ]
            settled = {each.reservation.name for each in tight}
            for each in sorted(wanted, key=lambda each: (np.count_nonzero(self._selected(each)), each.start)):
                if each.name not in settled:
                    tight.append(self._choose(each, tight, is_tight=True))
            rooms = tight if _at_risk(tight) < at_risk else rooms
        by_name = {each.reservation.name: each for each in rooms}
        return [by_name[each.name] for each in reservations]

    def _window(self, window: Reservation) -> Room:
        there = self._selected(window)
        return Room(
            self._state, window, self._nodes.allocatable * there, "" if there.any() else "it selects no node"
        )

    def _selected(self, reservation: Reservation) -> Mask:
        """A reservation that selects no nodes lies on tainted ones only if no other has what it asks for."""
        nodes, pool = self._nodes, self._state.queues.pool_of(reservation.queue)
        mask = selected(nodes, pool, Reach(reservation.selector))
        if reservation.gpu_model:
            mask = mask & nodes_meant(nodes, self._state.model_label, (reservation.gpu_model,))
        if reservation.queue and not reservation.selector:
            untainted = mask & tolerated(nodes, ())
            if nodes.allocatable[self._rows(reservation)[:1]][:, untainted].any():
                return untainted
        return mask

    def _rows(self, reservation: Reservation) -> list[int]:
        """The first is that of the resource by which nodes are chosen."""
        names = sorted(reservation.resources, key=lambda name: (not is_device(name), name))
        return [self._nodes.rows[name] for name in names if name in self._nodes.rows]

    def _kept(self, reservation: Reservation, others: list[Room]) -> Room | None:
        amounts, wanted = self._as_before(reservation), self._nodes.vector(reservation.resources)[:, 0]
        if (
            not reservation.resources.keys() <= self._nodes.rows.keys()
            or (amounts.sum(axis=1) != wanted).any()
        ):
            return None
        there, left = self._selected(reservation), self._left_by(others, reservation)
        available = (left - self._work(reservation, self._pods.are_fixed, of_others=True)).clip(0) * there
        if (amounts > available).any() or (wanted > self._beside_guarantees(reservation, left, there)).any():
            return None
        return Room(self._state, reservation, amounts)

    def _as_before(self, reservation: Reservation) -> Amounts:
        amounts: Amounts = np.zeros_like(self._capacity)
        for node, there in self._before.get(reservation.name, {}).items():
            if node in self._nodes.columns:
                amounts[:, [self._nodes.columns[node]]] = self._nodes.vector(there)
        return amounts

    def _choose(self, reservation: Reservation, others: list[Room], is_tight: bool) -> Room:
        there, left = self._selected(reservation), self._left_by(others, reservation)
        most = self._beside_guarantees(reservation, left, there)
        wanted = np.minimum(self._nodes.vector(reservation.resources)[:, 0], most)
        available = (left - self._work(reservation, self._pods.are_fixed, of_others=True)).clip(0) * there
        amounts, rows = np.zeros_like(left), self._rows(reservation)
        slow = self._work(reservation, self._now + self._pods.grace > reservation.start, of_others=True)
        in_time = np.minimum(available, np.maximum(available - slow, self._as_before(reservation)))
        if self._now < reservation.start and (in_time.sum(axis=1, dtype=float) >= wanted).all():
            available = in_time
        if rows:
            order = self._take_nodes(reservation, others, available, amounts, int(wanted[rows[0]]), is_tight)
            parts = amounts[rows[0]] / max(1, amounts[rows[0]].sum())
            for row in rows[1:]:
                amounts[row] = np.minimum((parts * wanted[row]).astype(np.int64), available[row])
                amounts[row] += first_of(
                    available[row] - amounts[row], order, wanted[row] - amounts[row].sum()
                )
        risk = self._risk(reservation, amounts, [self._capacity * there, left * there, available], most)
        for row in rows:  # what cannot be evicted may end in time, and nothing new must take its place
            amounts[row] += first_of(
                left[row] * there - amounts[row], order, wanted[row] - amounts[row].sum()
            )
        return Room(self._state, reservation, amounts, risk)

    def _take_nodes(
        self,
        reservation: Reservation,
        others: list[Room],
        available: Amounts,
        amounts: Amounts,
        wanted: int,
        is_tight: bool,
    ) -> NDArray[np.intp]:
        """Fills in the first resource. Returns all nodes in order, the chosen ones first."""
        pods, row = self._pods, self._rows(reservation)[0]
        is_new, is_unshared = ~self._as_before(reservation).any(axis=0), self._nodes.everywhere()
        for each in others:
            is_unshared[each.columns] &= each.reservation.overlaps(reservation)
        running, harm = (
            self._work(reservation, ~pods.are_fixed * each)[row] for each in (1, pods.gang_sizes)
        )
        is_guaranteed = self._work(reservation, pods.are_guaranteed, of_others=True)[row] > 0
        while wanted > 0 and (has := np.minimum(available[row] - amounts[row], wanted)).any():
            lacking = (has - (available[row] - running).clip(0)).clip(0)
            keys = (
                is_new & (reservation.start <= self._now),
                is_unshared & is_tight,
                (lacking > 0) & is_guaranteed,
                (available[row] < self._capacity[row]) & (has < wanted),
                lacking / np.maximum(has, 1) * harm / np.maximum(running, 1),
                is_new,
                is_unshared,
                -has,
                self._state.future_free[row],
            )
            order = np.lexsort(keys[::-1])
            order = order[has[order] > 0]
            taken = order[: np.searchsorted(has[order].cumsum(), wanted, "right")]
            amounts[row, taken] += has[taken]
            wanted -= int(has[taken].sum())
        return np.lexsort((is_new, -amounts[row]))

    def _left_by(self, others: list[Room], reservation: Reservation) -> Amounts:
        """What each node has left when other rooms take most of it."""
        overlapping = [each for each in others if each.reservation.overlaps(reservation)]
        changes = [(each.reservation.start, +1, each) for each in overlapping]
        changes += [(each.reservation.end, -1, each) for each in overlapping]
        left, least = self._capacity.copy(), self._capacity.copy()
        for _, sign, room in sorted(changes, key=lambda each: each[:2]):
            left[:, room.columns] = there = left[:, room.columns] - sign * room.amounts
            if sign > 0:
                least[:, room.columns] = np.minimum(least[:, room.columns], there)
        return np.asarray(least.clip(0))

    def _beside_guarantees(self, reservation: Reservation, left: Amounts, there: Mask) -> Amounts:
        """The most of each resource that leaves other queues their guarantees, in all and in their pools."""
        tree, nodes = self._state.queues, self._nodes
        inside, elsewhere = (left.sum(axis=1, where=each, dtype=float) for each in (there, ~there))
        guaranteed, confined = np.zeros_like(inside), np.zeros_like(inside)
        for parent in (*(each.parent for each in tree.path(reservation.queue)),) or (ROOT,):
            for queue in tree.children[parent]:
                if tree.guarantee[queue.name] and not tree.is_within(reservation.queue, queue.name):
                    guarantee, pool = (
                        nodes.vector(tree.guarantee[queue.name])[:, 0],
                        selected(nodes, tree.pool_of(queue.name), Reach()),
                    )
                    here, beyond = (
                        left.sum(axis=1, where=pool & each, dtype=float) for each in (there, ~there)
                    )
                    guaranteed += np.minimum(guarantee, here + beyond)
                    confined += (guarantee - beyond).clip(0, here)
        most = inside - np.maximum(confined, guaranteed - elsewhere)
        return np.asarray(most.clip(0, LARGEST_AMOUNT), np.int64)

    def _risk(self, reservation: Reservation, amounts: Amounts, stages: list[Amounts], most: Amounts) -> str:
        for name, asked in reservation.resources.items():
            if (row := self._nodes.rows.get(name)) is None:
                return f"it asks for {describe_amount(name, asked)}, and no node has any"
            if (got := int(amounts[row].sum())) < asked:
                whole, left, available = (sum(each[row].tolist()) for each in stages)
                causes = (
                    (whole - left, "in other reservations or maintenance at that time"),
                    (left - min(left, int(most[row])), "needed for other queues' guarantees"),
                    (left - available, "held by jobs that cannot be evicted"),
                )
                shown = partial(_rounded, name)
                taken = "".join(f", {shown(each)} {why}" for each, why in causes if each)
                kept = f"{shown(got)} can be kept: its nodes have {shown(whole)}{taken}"
                return f"it asks for {describe_amount(name, asked)}, and {kept}"
        return ""

    def _work(self, reservation: Reservation, weights: NDArray[Any], of_others: bool = False) -> Amounts:
        """Sums up, by node, the pods that would still run at the start."""
        work: Amounts = np.zeros_like(self._capacity)
        pods = self._pods
        weights = weights * (pods.gone_at > reservation.start)
        if weights.any():
            if of_others:
                weights = weights * ~np.isin(pods.queues, self._state.queues.leaves(reservation.queue))
            for row in self._rows(reservation):
                amounts = pods.amounts[row] * weights
                if row == self._nodes.rows.get(GPU):
                    _count_shared_gpus_whole(amounts, pods.shared_gpus, weights)
                work[row] = np.bincount(pods.columns, amounts, len(self._nodes)).clip(0, LARGEST_AMOUNT)
        return work

    @cached_property
    def _pods(self) -> _Pods:
        state, columns, facts = self._state, self._nodes.columns, []
        guaranteed = {
            each.name for each in state.queues.guaranteed if is_within_guarantee(state, each.name, {})
        }
        numbers = {"": -1}
        for job in (state.jobs[key] for key in state.jobs_with_pods()):
            pods = [each for each in state.allocation_of(job.id).pods.values() if each.node in columns]
            notice, end = job.grace_seconds + MARGIN_SECONDS, job.ends_by(self._now)
            gone_at, size = inf if end is None else end + notice, min(len(pods), job.min_available)
            running = (
                job.queue,
                gone_at,
                job.grace_seconds,
                size,
                not can_be_evicted(job),
                job.queue in guaranteed,
            )
            leaving = job.queue, self._now + job.grace_seconds, job.grace_seconds, 0, False, False
            for pod in pods:
                amounts = [pod.request.get(name, 0) for name in self._nodes.rows]
                shared = numbers.setdefault(pod.shared_gpu, len(numbers)) if pod.devices else -1
                facts.append(
                    (columns[pod.node], amounts, shared, *(running if pod.is_allocated else leaving))
                )
        kinds = np.intp, float, np.intp, str, float, float, float, bool, bool
        arrays = _Pods(*(np.array([each[index] for each in facts], kind) for index, kind in enumerate(kinds)))
        return arrays._replace(amounts=arrays.amounts.reshape(len(facts), len(self._nodes.rows)).T)


def _count_shared_gpus_whole(
    amounts: NDArray[Any], shared_gpus: NDArray[np.intp], weights: NDArray[Any]
) -> None:
    """Gives all of each GPU to the sharer that weighs most."""
    sharers = np.flatnonzero(shared_gpus >= 0)
    sharers = sharers[np.argsort(-weights[sharers].astype(float), kind="stable")]
    firsts = sharers[np.unique(shared_gpus[sharers], return_index=True)[1]]
    amounts[sharers] = 0
    amounts[firsts] = weights[firsts] * ONE_GPU


def _rounded(resource: str, amount: int) -> str:
    return format_amount(resource, round_amount(resource, amount))


def _at_risk(rooms: list[Room]) -> set[str]:
    return {each.reservation.name for each in rooms if each.risk and each.reservation.queue}


def refusals(
    state: Snapshot,
    now: float,
    before: Sequence[Reservation],
    after: Sequence[Reservation],
    rooms: Mapping[str, ByNode],
) -> dict[str, str]:
    """By name, the reservations that a change puts at risk, or that are new or changed and cannot be kept."""
    old = RoomPlanner(state, now, rooms).plan([each for each in before if each.end > now])
    known = [each.reservation for each in old if each.risk]
    new = RoomPlanner(state, now, {each.reservation.name: each.by_node for each in old}).plan(
        sorted((each for each in after if each.end > now), key=lambda each: each not in before)
    )
    return {each.reservation.name: each.risk for each in new if each.risk and each.reservation not in known}
