"""Keeps the reservations' rooms in step with the cluster and the clock."""

from collections.abc import Container, Hashable, Iterable, Mapping
from math import inf
from typing import Any

from batchyard_scheduler.cache.rooms import Room, RoomPlanner
from batchyard_scheduler.cache.snapshot import Snapshot
from batchyard_scheduler.fairness.reserved import SetAside
from batchyard_scheduler.model.reservation import ByNode, Reservation
from batchyard_scheduler.model.resources import add_to

UNLENT_SECONDS = 300  # after its start, a room is not lent to the jobs that were kept off it or evicted
_RISK_SECONDS = 30  # between two tries for a room that is at risk


class Calendar:
    def __init__(self) -> None:
        self.reservations: tuple[Reservation, ...] = ()  # oldest first
        self.places: Mapping[str, ByNode] = {}  # the rooms by name, which is all that a successor needs
        self.rooms: list[Room] = []  # of those that have not ended
        self.active: list[Room] = []
        self.memo: dict[Hashable, Any] = {}  # for what follows from `rooms` alone
        self.next_boundary = inf  # when what a job may do next changes
        self._next_try = inf
        self._planned_for: tuple[object, ...] = ()
        self._capacity_version = -1

    def catch_up(self, state: Snapshot, capacity_version: int, now: float) -> bool:
        """Returns whether jobs may now go elsewhere than they could."""
        if not (self.reservations or self.rooms):
            return False
        is_outdated = (
            self._planned_for != (self.reservations, state.nodes, state.queues) or now >= self._next_try
        )
        if self._capacity_version != capacity_version:  # another scheduler's pod may have taken some room
            self._capacity_version, capacity = capacity_version, state.capacity
            is_outdated = is_outdated or any(
                each.queues and (each.amounts > capacity[:, each.columns].clip(0)).any()
                for each in self.rooms
            )
        if is_outdated:
            return self.plan(state, now)
        return now >= self.next_boundary and self._set_rooms(self.rooms, now)

    def plan(self, state: Snapshot, now: float, afresh: Container[str] = ()) -> bool:
        before = self._planned_for[:1], self.places, now >= self.next_boundary
        coming = [each for each in self.reservations if each.end > now]
        self._set_rooms(RoomPlanner(state, now, self.places).plan(coming, afresh), now)
        self._planned_for = self.reservations, state.nodes, state.queues
        self._next_try = now + _RISK_SECONDS if any(each.risk and each.queues for each in self.rooms) else inf
        return before != (self._planned_for[:1], self.places, False)

    def set_aside(self, state: Snapshot) -> list[SetAside]:
        if not self.active:
            return []
        if (key := (SetAside, state.classes)) not in self.memo:
            parts: dict[tuple[Room, int], dict[str, int]] = {}
            closed: set[str] = set()  # two windows may select the same node
            for room in self.active:
                for node, amounts in room.by_node.items():
                    if (column := state.nodes.columns.get(node)) is None:
                        continue
                    if not room.queues:
                        if node in closed or not state.nodes.schedulable[column]:
                            continue
                        closed.add(node)
                        amounts = dict(
                            zip(state.nodes.rows, state.capacity[:, column].clip(0).tolist(), strict=True)
                        )
                    add_to(parts.setdefault((room, state.classes.of(node)), {}), amounts)
            self.memo[key] = [SetAside(room.reservation, at, each) for (room, at), each in parts.items()]
        found: list[SetAside] = self.memo[key]
        return found

    def _set_rooms(self, rooms: Iterable[Room], now: float) -> bool:
        self.rooms, self.memo = [each for each in rooms if each.reservation.end > now], {}
        self.active = [each for each in self.rooms if each.reservation.start <= now]
        self.places = {each.reservation.name: each.by_node for each in self.rooms}
        reservations = [each.reservation for each in self.rooms]
        times = (at for each in reservations for at in (each.start, each.start + UNLENT_SECONDS, each.end))
        self.next_boundary = min((at for at in times if at > now), default=inf) if self.rooms else inf
        return True
