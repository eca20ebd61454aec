"""Chooses the racks or zones to try for a topology constraint, and their order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from batchyard_scheduler.model.gpu_models import models_meant
from batchyard_scheduler.model.job import Job, Task
from batchyard_scheduler.model.node_table import Amounts, Domains, Mask, Scores
from batchyard_scheduler.model.reason import Reason
from batchyard_scheduler.model.topology import Path, Topology, level_name, paths_to_try

if TYPE_CHECKING:
    from batchyard_scheduler.framework.cycle_state import CycleState
    from batchyard_scheduler.framework.session import Session
    from batchyard_scheduler.framework.statement import Statement

Counts = list[tuple[Task, int]]

MOST_DOMAINS = 32  # domains tried from each end of one level's order
GPU_MODEL = "GPU model"


class TopologyConstraint(NamedTuple):
    tasks: tuple[str, ...]
    paths: tuple[Path, ...]  # the levels to try in turn; an empty one is the whole cluster
    level: str = ""  # what a domain is called, if it is not one of the topology's levels

    def level_name(self, session: Session) -> str:
        return self.level or level_name(self.paths[-1], session.config.topology_levels)

    def own(self, counts: Counts) -> Counts:
        return [(task, count) for task, count in counts if task.name in self.tasks]


class Domain(NamedTuple):
    tasks: tuple[str, ...]
    nodes: Mask
    name: str = ""
    bias: Scores | None = None  # scores that fill the subdomains one by one


def of_task(session: Session, task: Task) -> TopologyConstraint | None:
    return _constraint(session, task.topology, (task.name,)) if task.topology else None


def of_gpu_models(session: Session, job: Job) -> TopologyConstraint | None:
    """Makes each GPU model a domain, if the job could otherwise have pods on several."""
    tasks, label = job.tasks_on_one_model, session.snapshot.model_label
    if sum(task.replicas for task in tasks) < 2:
        return None
    if len(models_meant(job.gpu_models, session.snapshot.nodes.domains(label).names)) < 2:
        return None
    return TopologyConstraint(tuple(task.name for task in tasks), ((label,),), GPU_MODEL)


def of_job(session: Session, job: Job) -> list[TopologyConstraint]:
    found = (
        [_constraint(session, job.topology, tuple(task.name for task in job.tasks))] if job.topology else []
    )
    if job.gpu_models and (constraint := of_gpu_models(session, job)):
        found.insert(0, constraint)
    # The first pod of a gang with affinity to itself fixes the domain, and may pick one that is too small.
    linked: dict[str, set[str]] = {}
    for task in job.tasks:
        for term in job.pod_info_of(task).terms if task.shape.pod_terms and task.shape.attractions else ():
            peers = [
                each.name
                for each in job.tasks
                if job.pod_info_of(each).meets(term, session.snapshot.cluster_objects)
            ]
            if term.is_attraction and peers:
                linked.setdefault(term.topology_key, set()).update(peers, [task.name])
    if linked:
        label = max(linked, key=lambda label: len(session.snapshot.nodes.domains(label).names))
        found.append(TopologyConstraint(tuple(sorted(linked[label])), ((), (label,))))
    return found


def tightest_first(
    statement: Statement, constraint: TopologyConstraint, counts: Counts, pipelined: bool
) -> Iterator[Domain]:
    """The domains that seem to have room. An elastic job gets one that it can grow in, if there is one."""
    counts, nodes = constraint.own(counts), statement.session.snapshot.nodes
    allocation = statement.session.snapshot.allocation_of(statement.job.id)
    whole = [(task, allocation.vacant(task)) for task in statement.job.tasks if task.name in constraint.tasks]
    for path in constraint.paths:
        if not path or not counts:
            yield Domain(constraint.tasks, nodes.everywhere())
            continue
        domains = nodes.domains(*path)
        room, growth = (room_in(statement, domains, each, pipelined) for each in (counts, whole))
        order = np.lexsort((np.where(growth >= 1, growth, -room), growth < 1))
        fitting = near_peers(statement, constraint, domains, order[room[order] >= 1])
        # Room is an estimate that rules among the pods can spoil, so the roomiest get a try too.
        for code in fitting[:MOST_DOMAINS] + fitting[MOST_DOMAINS:][-MOST_DOMAINS:]:
            yield domain_at(statement, constraint, path, code, counts, pipelined)


def roomiest(statement: Statement, wanted: TopologyConstraint, counts: Counts, pipelined: bool) -> Domain:
    """Returns the domain with the most room. If no domain fits, its figures go in the reason."""
    nodes, path = statement.session.snapshot.nodes, wanted.paths[-1]
    domains = nodes.domains(*path)
    order = (-room_in(statement, domains, wanted.own(counts), pipelined)).argsort(kind="stable")
    if wanted.level == GPU_MODEL:  # where no model has room, the reason must still be about one that would do
        meant = models_meant(statement.job.gpu_models, domains.names)
        order = np.array(sorted(order, key=lambda code: domains.names[code] not in meant))
    for code in near_peers(statement, wanted, domains, order)[:1]:
        name = f"{wanted.level_name(statement.session)} {domains.names[code]}"
        return Domain(wanted.tasks, domains.codes == code, name)
    return Domain(wanted.tasks, nodes.everywhere())


def no_domain(statement: Statement, wanted: TopologyConstraint, reason: Reason) -> Reason:
    if reason.short_of or not reason.eviction_helps:
        return reason
    level = wanted.level_name(statement.session)
    message = f"its pods must share one {level}, and none has room; in the best, {reason.redactable}"
    return replace(reason, code="NoDomainFits", message=message)


def place_task(cycle_state: CycleState, count: int) -> int:
    """Like `CycleState.place`, but in the tightest domain if the task has a topology constraint."""
    statement, counts = cycle_state.statement, [(cycle_state.task, count)]
    if not count or (wanted := of_task(cycle_state.session, cycle_state.task)) is None:
        return cycle_state.place(count)
    checkpoint = statement.checkpoint()
    for domain in tightest_first(statement, wanted, counts, cycle_state.pipelined):
        with statement.within(domain):
            if (placed := cycle_state.place(count)) == count or not domain.name:
                return placed
        statement.rollback(checkpoint)
    with statement.within(roomiest(statement, wanted, counts, cycle_state.pipelined)):
        return cycle_state.place(count)


def room_in(
    statement: Statement, domains: Domains, counts: Counts, pipelined: bool, freed: Amounts | None = None
) -> Scores:
    """Returns at most how many times each domain could hold these pods. `freed` counts as free."""
    session, nodes = statement.session, statement.session.snapshot.nodes
    room, usable = np.full(len(domains.names), np.inf), np.zeros_like(nodes.allocatable)
    for task, count in (each for each in counts if each[1]):
        cycle_state = statement.cycle_state(task, pipelined)
        if task.shape.attractions:  # the task's peers may not be placed yet
            allowed = nodes.everywhere()
        elif freed is None:
            allowed = cycle_state.feasible()
        else:
            with session.emptied.statement(statement.job) as empty:
                allowed = empty.cycle_state(task).feasible()
        for domain in statement.domains_of(task):
            allowed = allowed & domain.nodes
        free = (cycle_state.usable if freed is None else cycle_state.usable + freed).clip(0) * allowed
        usable = np.maximum(usable, free)
        room = np.minimum(room, domains.sums(nodes.slots(free, task.shape.node_request)) / count)
    if len(counts) > 1:
        for name, row in nodes.rows.items():
            if asked := sum(task.shape.node_request.get(name, 0) * count for task, count in counts):
                room = np.minimum(room, domains.sums(usable[row]) / asked)
    return room


def near_peers(
    statement: Statement, constraint: TopologyConstraint, domains: Domains, codes: Iterable[int]
) -> list[int]:
    """Returns the domains that already have pods of the constraint's tasks, or all if there are none."""
    snapshot = statement.session.snapshot
    taken = {
        domains.codes[snapshot.nodes.columns[pod.node]]
        for pod in snapshot.allocation_of(statement.job.id).pods.values()
        if pod.is_allocated and pod.task in constraint.tasks and pod.node in snapshot.nodes.columns
    }
    return [int(code) for code in codes if not taken or code in taken]


def domain_at(
    statement: Statement,
    constraint: TopologyConstraint,
    path: Path,
    code: int,
    counts: Counts,
    pipelined: bool,
) -> Domain:
    nodes = statement.session.snapshot.nodes
    domains, bias = nodes.domains(*path), None
    if (finest := constraint.paths[0]) and finest != path:
        parts = nodes.domains(*finest)
        task, _ = max(counts, key=lambda each: each[1])
        slots = np.append(room_in(statement, parts, [(task, 1)], pipelined), -1)
        bias = slots.argsort(kind="stable").argsort()[parts.codes].astype(np.float64)
    return Domain(constraint.tasks, domains.codes == code, domains.names[code], bias)


def _constraint(session: Session, topology: Topology, tasks: tuple[str, ...]) -> TopologyConstraint:
    return TopologyConstraint(tasks, paths_to_try(topology, session.config.topology_levels))
