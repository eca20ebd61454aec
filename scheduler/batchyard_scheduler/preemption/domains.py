"""Topology-aware preemption: chooses the rack or zone in which to evict."""

from collections.abc import Callable
from typing import Any

import numpy as np

from batchyard_scheduler.framework.preemptor import Preemptor
from batchyard_scheduler.framework.topology import constraints
from batchyard_scheduler.model.node_table import Amounts
from batchyard_scheduler.preemption.victims import Candidates

_COMPARED = 4  # the most domains whose evictions are compared
_MOST_FREED = 2**60  # on one node, so that the sum stays inside an int64


def in_best_domain(
    preemptor: Preemptor,
    candidates: Candidates,
    wanted: constraints.TopologyConstraint,
    counts: constraints.Counts,
    make_room: Callable[[], bool],
) -> bool:
    """Makes room at the first level where that works, in the domain with the cheapest evictions.

    Ties go to the domain that fits most tightly.
    """
    statement, nodes = preemptor.statement, preemptor.session.snapshot.nodes
    counts, checkpoint, freed = wanted.own(counts), statement.checkpoint(), _freeable(preemptor, candidates)
    for path in wanted.paths:
        if not path or not counts:
            if make_room():
                return True
            statement.rollback(checkpoint)
            continue
        domains = nodes.domains(*path)
        most = constraints.room_in(statement, domains, counts, pipelined=True, freed=freed)
        order = np.lexsort((most, -constraints.room_in(statement, domains, counts, pipelined=True)))
        tried: list[tuple[Any, constraints.Domain]] = []
        for code in constraints.near_peers(statement, wanted, domains, order[most[order] >= 1])[
            : constraints.MOST_DOMAINS
        ]:
            domain = constraints.domain_at(statement, wanted, path, code, counts, pipelined=True)
            with statement.within(domain):
                if make_room():
                    tried.append(
                        ((candidates.cost_of(statement.victims[checkpoint.victims :]), most[code]), domain)
                    )
            statement.rollback(checkpoint)
            if len(tried) == _COMPARED:
                break
        if tried:
            with statement.within(min(tried, key=lambda each: each[0])[1]):
                return make_room()
    return False


def _freeable(preemptor: Preemptor, candidates: Candidates) -> Amounts:
    nodes = preemptor.session.snapshot.nodes
    freed = np.zeros_like(nodes.allocatable)
    for pod in {pod.key: pod for pod in candidates.pods(lambda job, pod: pod.node in nodes.columns)}.values():
        there = freed[:, nodes.columns[pod.node]]
        np.minimum(there + nodes.vector(pod.request)[:, 0], _MOST_FREED, out=there)
    return freed
