"""Keeps the nodes that a queue is confined to from work that could run elsewhere."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from batchyard_scheduler.fairness.fleet import Classes, Fleet
from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn, DependsOn
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.node_table import Mask, Scores
from batchyard_scheduler.model.quantity import describe_amount
from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.model.reason import Change
from batchyard_scheduler.plugins.shortages import idle_guarantees


class _Bound(NamedTuple):
    resource: str
    classes: Classes


class GuaranteedNodes(BuiltIn):
    """Keeps an idle guarantee free on nodes that its queue can use."""

    name = "guaranteed-nodes"
    needs_state = True

    def pre_filter(self, cycle_state: CycleState) -> None:
        session, fleet = cycle_state.session, fleet_of(cycle_state)
        if fleet is None or not session.snapshot.queues.guaranteed or session.brings_nodes(cycle_state.job):
            return
        pods = sum(task.replicas for task in cycle_state.job.tasks)
        bounds = (
            _Bound(name, classes)
            for name in cycle_state.shape.request
            for classes in fleet.guarantee_bounds(session.snapshot.queues, name)
            if fleet.size(classes, name) < session.total.get(name, 0)
        )
        if tight := [
            each for each in bounds if _kept(cycle_state, fleet, each, _most(cycle_state, each, pods))
        ]:
            cycle_state.state[self.name], cycle_state.one_pod_per_pass = (fleet, tight), True
            # A guarantee that is used elsewhere is kept here no more.
            cycle_state.helped_by |= Change.NEIGHBOURS

    def filter(self, cycle_state: CycleState) -> Mask | None:
        if self.name not in cycle_state.state:
            return None
        allowed = cycle_state.nodes.everywhere()
        for nodes, _ in self._full(cycle_state):
            allowed &= ~nodes
        return allowed

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        for nodes, amount in self._full(cycle_state):
            yield int((refused & nodes).sum()), f"are needed for {amount} guaranteed to other queues"
            refused = refused & ~nodes

    def _full(self, cycle_state: CycleState) -> Iterator[tuple[Mask, str]]:
        fleet, bounds = cycle_state.state[self.name]
        for bound in bounds:
            if kept := _kept(cycle_state, fleet, bound, cycle_state.shape.request[bound.resource]):
                yield (
                    cycle_state.session.snapshot.classes.mask_of(bound.classes),
                    describe_amount(bound.resource, kept),
                )


class Contested(BuiltIn):
    """Prefers the nodes to which no waiting work and no quota is confined, since those are not reclaimed."""

    name = "contested"
    depends_on = DependsOn.NODE

    def score(self, cycle_state: CycleState) -> Scores | None:
        if (fleet := fleet_of(cycle_state)) is None or not (devices := cycle_state.shape.reach.devices):
            return None
        snapshot = cycle_state.session.snapshot
        own = snapshot.classes.usable(snapshot.queues.pool_of(cycle_state.job.queue), cycle_state.shape.reach)
        confined = [
            each for each in _confinements(cycle_state.session, fleet, devices[0][0]) if not own <= each
        ]
        if not confined:
            return None
        return np.where(snapshot.classes.mask_of(frozenset[int]().union(*confined)), 0.0, 100.0)


def fleet_of(cycle_state: CycleState) -> Fleet | None:
    session = cycle_state.session
    return session.fleet if session.snapshot.classes.nodes is cycle_state.nodes else None


def _most(cycle_state: CycleState, bound: _Bound, pods: int) -> int:
    return pods * max(task.shape.request.get(bound.resource, 0) for task in cycle_state.job.tasks)


def _kept(cycle_state: CycleState, fleet: Fleet, bound: _Bound, asked: int) -> int:
    """Returns what is guaranteed and idle on these classes, if the request would take some of it."""
    session, name = cycle_state.session, bound.resource
    idle = _idle(session, fleet, bound, cycle_state.job.queue, asked)
    if not idle or idle + asked <= _idle(session, fleet, bound, cycle_state.job.queue, 0):
        return 0
    used = session.snapshot.usage_on(
        bound.classes, lambda each: {name: each.in_use(ROOT, name, cycle_state.pipelined)}
    )
    return idle if used.get(name, 0) + asked + idle > fleet.size(bound.classes, name) else 0


def _idle(session: Session, fleet: Fleet, bound: _Bound, leaf: str, asked: int) -> int:
    """The guarantees within the bound that would still be unused, if the leaf got what it asks for."""
    snapshot, name = session.snapshot, bound.resource
    idle = idle_guarantees(snapshot.queues, snapshot.queue_usage, session.shares, name, leaf, asked)
    return sum(amount for queue, amount in idle.own.items() if fleet.home(queue, name) <= bound.classes)


def _confinements(session: Session, fleet: Fleet, device: str) -> set[Classes]:
    known = session.plugin_state.get(key := (Contested.name, device))
    if known is None:
        tree = session.snapshot.queues
        waiting = (each for work in fleet.work.values() for each in work if each.at is None)
        known = session.plugin_state[key] = {
            *(each.classes for each in waiting if device in each.request),
            *(fleet.pools[name][1] for name, deserved in tree.deserved.items() if deserved.get(device)),
            *(fleet.models[name] for quotas in tree.by_model.deserved.values() for name in quotas),
        }
    return known
