"""Keeps jobs off the room of reservations and maintenance, and keeps that room for its own queue."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from batchyard_scheduler.cache.rooms import Room
from batchyard_scheduler.cache.snapshot import Snapshot
from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.placing import next_request
from batchyard_scheduler.framework.plugin import BuiltIn, QuotaRequest
from batchyard_scheduler.framework.preemptor import Preemptor
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.statement import Victim
from batchyard_scheduler.model.allocation import occupied_by
from batchyard_scheduler.model.job import Job, SchedulingState
from batchyard_scheduler.model.mentions import mention_job
from batchyard_scheduler.model.node_table import Mask
from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import sum_of
from batchyard_scheduler.plugins.shortages import Shortage, idle_guarantees

_NAMED = 3


class ReservedFirst(BuiltIn):
    """A queue takes its room before others can borrow it."""

    name = "reserved-first"

    def queue_order(self, session: Session, queue: str, job: Job) -> Any:
        rooms = session.rooms
        return not (rooms and rooms.is_owner(job) and rooms.covers(job, next_request(session, job)))


class Reservations(BuiltIn):
    name = "reservations"

    def admit(self, session: Session, request: QuotaRequest) -> Reason | None:
        """Jobs that cannot be evicted must not take the only place that the rooms leave to guarantees."""
        job, tree, usage = request.job, session.snapshot.queues, session.snapshot.queue_usage
        if not (session.rooms and job.is_unevictable and tree.guaranteed):
            return None
        barred = [each.reservation for each in session.rooms.of(job).barred if each.queues]
        for name, asked in request.resources.items() if barred else ():
            idle, before = (
                idle_guarantees(tree, usage, session.shares, name, job.queue, each).below[ROOT]
                for each in (asked, 0)
            )
            reserved = max(
                sum(each.resources.get(name, 0) for each in barred if each.start <= one.start < each.end)
                for one in barred
            )
            used, total = usage.non_preemptible(ROOT).get(name, 0), session.total.get(name, 0)
            if idle and reserved and idle + asked > before and used + asked + idle + reserved > total:
                kept = idle + reserved, "reserved or guaranteed to other queues"
                message = Shortage("", ROOT, name, total, used, asked, *kept).message
                return Reason("NonPreemptibleOverQuota", f"it cannot be evicted, and {message}")
        return None

    def pre_filter(self, cycle_state: CycleState) -> None:
        if not (rooms := cycle_state.session.rooms):
            return
        terms, shape = rooms.of(cycle_state.job), cycle_state.shape
        if terms.barred or terms.borrowed or terms.own:
            cycle_state.bias = terms.bias(tuple(shape.request))
        if terms.barred:
            cycle_state.withheld = rooms.withheld(terms, cycle_state.pipelined)
            # A node's figures leave out pods with devices, and evictions change what is withheld.
            if shape.device_request or (cycle_state.pipelined and terms.partly_barred):
                cycle_state.state[self.name], cycle_state.one_pod_per_pass = None, True

    def filter(self, cycle_state: CycleState) -> Mask | None:
        rooms, shape = cycle_state.session.rooms, cycle_state.shape
        if cycle_state.withheld is None or not rooms or not (terms := rooms.of(cycle_state.job)).barred:
            return None
        withheld, free = (
            rooms.withheld(terms, cycle_state.pipelined),
            cycle_state.session.snapshot.future_free,
        )
        allowed = cycle_state.nodes.everywhere()
        for name, amount in shape.request.items():
            if (row := cycle_state.nodes.rows.get(name)) is not None:
                # A share may join a GPU that is in use, if the room is whole without that.
                least = 0 if shape.is_share and name in shape.device_request else amount
                allowed &= (withheld[row] == 0) | (free[row] - withheld[row] >= least)
        return allowed

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        assert cycle_state.session.rooms
        named, refused = 0, refused.copy()
        for room in sorted(
            cycle_state.session.rooms.of(cycle_state.job).barred, key=lambda each: each.reservation.start
        ):
            if named < _NAMED and (count := int(np.count_nonzero(refused[room.columns]))):
                kept = "kept" if room.queues else "kept empty"
                yield count, f"are {kept} for {room.reservation.mention} {room.reservation.times}"
                refused[room.columns], named = False, named + 1
        yield int(refused.sum()), "are kept for later reservations"

    def post_filter(self, preemptor: Preemptor, victim: Victim) -> Reason | None:
        rooms, job = preemptor.session.rooms, victim.job
        if rooms is None:
            return None
        if rooms.is_owner(job):
            own = [each for each in rooms.of(job).own if preemptor.job.queue not in each.queues]
            if _lies_within(preemptor.session.snapshot, victim, own):
                return Reason(
                    "Protected",
                    f"{mention_job(job)} runs in its queue's reservation",
                    Change.NODES | Change.FREED,
                )
        # Its place would count as free for a room that is about to start, though it may not be gone by then.
        for room in rooms.starting_within(job.grace_seconds):
            if job.queue not in room.queues and any(pod.node in room.by_node for pod in victim.pods):
                return Reason("Protected", "", Change.NODES, retry_at=room.reservation.start)
        return None

    def approve(self, preemptor: Preemptor) -> Reason | None:
        """Nobody evicts a room's owner in order to borrow that room, since the owner would take it back."""
        session, job = preemptor.session, preemptor.job
        if session.rooms is None:
            return None
        nodes = {
            pod.node for pod in session.snapshot.allocation_of(job.id).in_state(SchedulingState.NOMINATED)
        }
        for victim in (each.job for each in preemptor.victims if session.rooms.is_owner(each.job)):
            for room in (each for each in session.rooms.of(victim).own if job.queue not in each.queues):
                if not all(room.is_free_on(session.snapshot, node) for node in nodes & room.by_node.keys()):
                    message = f"{mention_job(victim)} runs in its queue's reservation"
                    return Reason("Protected", message, Change.NODES | Change.FREED)
        return None


def _lies_within(snapshot: Snapshot, victim: Victim, rooms: list[Room]) -> bool:
    """Whether its queue has no more than the rooms, on each node where the victim uses what is reserved."""
    names = {name for each in rooms for name in each.reservation.resources} & victim.request.keys()
    queues = {queue for each in rooms for queue in each.queues}
    for node, asked in {pod.node: names & pod.request.keys() for pod in victim.pods}.items():
        room = sum_of((each.by_node.get(node, {}), 1) for each in rooms)
        pods = (each for each in snapshot.pods_on(node) if each.job and each.is_allocated)
        used = occupied_by(each for each in pods if snapshot.jobs[each.job or ""].queue in queues)
        if asked and all(used.get(name, 0) > room.get(name, 0) for name in asked):
            return False
    return bool(names)
