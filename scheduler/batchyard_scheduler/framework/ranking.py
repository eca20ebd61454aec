"""Ranks the nodes for one task, best first.

For a pod with no rule about other pods, a node's score changes only with that node's free space. So a cycle
caches the scores of the pod shapes that recur, and recomputes them only for the nodes that changed.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from hashlib import blake2b
from typing import TYPE_CHECKING

import numpy as np

from batchyard_scheduler.framework.plugin import BuiltIn, DependsOn, Plugin
from batchyard_scheduler.model.node_table import ALL_NODES, Mask, NodeTable, RoughScores, Scores

if TYPE_CHECKING:
    from batchyard_scheduler.framework.cycle_state import CycleState

_TIE = 1e-6  # the most that the seeded choice adds to a score
_LARGEST_SCORE, _REFUSED = 1e30, np.float32(-1e38)  # so no score lets a refused node in
_WORST_FEASIBLE = -1e37
_KINDS_KEPT = 256


class Rankings:
    """The cached scores of one cycle."""

    def __init__(self) -> None:
        self._met: set[Hashable] = set()
        self._kept: dict[Hashable, _Kept] = {}

    def best_first(self, cycle_state: CycleState) -> Iterator[int]:
        kind, withheld = _kind_of(cycle_state), cycle_state.withheld
        # Jobs that differ only in their reservations share scores. The bias then tells them apart.
        cycle_state.withheld = None if kind else withheld
        try:
            scores, kept = self._scores(cycle_state, kind)
        finally:
            cycle_state.withheld = withheld
        if scores is None:
            return
        if cycle_state.bias is not None:
            scores, kept = scores + cycle_state.bias, None
        while scores[column := int(scores.argmax())] > _WORST_FEASIBLE:
            scores[column] = -np.inf
            if kept:
                kept.given.append(column)
            yield column

    def _scores(self, cycle_state: CycleState, kind: Hashable) -> tuple[Scores | None, _Kept | None]:
        if kept := self._kept.get(kind):
            return kept.caught_up(cycle_state), kept
        feasible = cycle_state.feasible()
        if not np.count_nonzero(feasible):
            return None, None
        fine, rough, is_lasting = _score(cycle_state, feasible)
        scores = _total(fine, rough, feasible)
        if kind in self._met and is_lasting and (allowed := _allowed_for_good(cycle_state)) is not None:
            if len(self._kept) == _KINDS_KEPT:
                del self._kept[next(iter(self._kept))]
            kept = self._kept[kind] = _Kept(cycle_state, allowed, fine, scores)
        elif kind:
            self._met.add(kind)
        return scores, kept


class _Kept:
    def __init__(self, cycle_state: CycleState, allowed: Mask, fine: Scores, scores: Scores) -> None:
        self.given: list[int] = []  # the columns already yielded, whose scores are now -inf
        self._allowed, self._fine, self._scores = allowed, fine, scores
        self._changes = cycle_state.session.snapshot.changed_columns()
        self._seen = len(self._changes)

    def caught_up(self, cycle_state: CycleState) -> Scores:
        stale = {*self.given, *self._changes[self._seen :]}
        self.given, self._seen = [], len(self._changes)
        cycle_state.columns = columns = np.fromiter(stale, np.intp, len(stale))
        plugins = cycle_state.session.plugins.depending_on_free_space
        try:
            feasible = self._allowed[columns]
            for _, allowed in plugins.opinions(Plugin.filter, cycle_state):
                feasible &= allowed
            if not np.count_nonzero(feasible):
                self._scores[columns] = -np.inf
                return self._scores
            rough = np.zeros(len(columns), np.float32)
            for plugin, answer in plugins.opinions(Plugin.score, cycle_state):
                rough += answer * plugin.score_weight
        finally:
            cycle_state.columns = ALL_NODES
        self._scores[columns] = _total(self._fine[columns], rough, feasible)
        return self._scores


def _kind_of(cycle_state: CycleState) -> Hashable:
    """Returns the key of the cache, or None if more than the pod's shape and node pool affects the scores."""
    session, job = cycle_state.session, cycle_state.job
    if cycle_state.state or cycle_state.one_pod_per_pass or cycle_state.statement.domains or job.refused_by:
        return None
    if session.config.extenders or not session.plugins.are_built_in:
        return None
    sharers = cycle_state.shape.is_share and (job.queue, job.namespace, job.pods_exist)
    return (
        cycle_state.shape.fingerprint,
        cycle_state.pipelined,
        session.snapshot.queues.pools.get(job.queue),
        sharers,
    )


def _score(cycle_state: CycleState, feasible: Mask) -> tuple[Scores, RoughScores, bool]:
    """Returns the other scores, those that depend on free space, and whether the former can be cached."""
    plugins, seed = cycle_state.judges, cycle_state.session.config.tie_seed
    cycle_state.candidates = feasible
    plugins.first(Plugin.pre_score, cycle_state, feasible)
    fine = cycle_state.nodes.memo(("ties", seed), lambda: _tie_breakers(cycle_state.nodes, seed))
    rough, is_lasting = np.zeros(len(fine), np.float32), not cycle_state.one_pod_per_pass
    for plugin, answer in plugins.opinions(Plugin.score, cycle_state):
        if not isinstance(plugin, BuiltIn):
            fine = fine + _finite(_finite(answer) * plugin.score_weight)
        elif plugin.depends_on is DependsOn.FREE_SPACE:
            rough += answer * plugin.score_weight
        else:
            fine, is_lasting = (
                fine + answer * plugin.score_weight,
                is_lasting and plugin.depends_on is DependsOn.NODE,
            )
    return fine, rough, is_lasting


def _allowed_for_good(cycle_state: CycleState) -> Mask | None:
    """Returns the nodes that pass the filters which ignore free space, or None if that cannot be cached."""
    allowed = cycle_state.nodes.everywhere()
    for plugin, answer in cycle_state.judges.opinions(Plugin.filter, cycle_state):
        if not isinstance(plugin, BuiltIn) or plugin.depends_on is DependsOn.ANYTHING:
            return None
        if plugin.depends_on is DependsOn.NODE:
            allowed &= answer
    return allowed


def _total(fine: Scores, rough: RoughScores, feasible: Mask) -> Scores:
    refused = np.logical_not(feasible).astype(np.float32)
    refused *= _REFUSED
    refused += rough
    total = refused.astype(np.float64)
    total += fine
    return total


def _finite(scores: Scores | RoughScores) -> Scores:
    return np.nan_to_num(np.asarray(scores, dtype=np.float64)).clip(-_LARGEST_SCORE, _LARGEST_SCORE)


def _tie_breakers(nodes: NodeTable, seed: int) -> Scores:
    """Returns a tiny score from each node's name, so that a node keeps its rank as others come and go."""
    if not seed:
        return np.zeros(len(nodes))
    hashes = b"".join(blake2b(f"{seed} {name}".encode(), digest_size=4).digest() for name in nodes.columns)
    return np.frombuffer(hashes, dtype="<u4").astype(np.float64) * (_TIE / 2**32)
