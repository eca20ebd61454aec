"""Node selectors and node affinity, on labels and on node metrics."""

from collections.abc import Iterable

import numpy as np

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn, DependsOn
from batchyard_scheduler.model.node_table import Mask, Scores
from batchyard_scheduler.model.reach import matching
from batchyard_scheduler.model.reason import Change
from batchyard_scheduler.model.selectors import Term
from batchyard_scheduler.plugins.usage import nodes_meeting


class NodeSelector(BuiltIn):
    name = "selector"
    depends_on = DependsOn.NODE

    def filter(self, cycle_state: CycleState) -> Mask | None:
        return (
            matching(cycle_state.nodes, (cycle_state.shape.selector,)) if cycle_state.shape.selector else None
        )

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        yield int(refused.sum()), "do not match the node selector"


class NodeAffinity(BuiltIn):
    name = "node-affinity"
    score_weight = 2

    def filter(self, cycle_state: CycleState) -> Mask | None:
        terms = cycle_state.shape.required_affinity
        if terms is None:
            return None
        if not any(each.is_metric for term in terms for each in term):
            return matching(cycle_state.nodes, terms)
        cycle_state.helped_by |= Change.SURROUNDINGS
        matched: Mask = np.any([_meeting(cycle_state, term, is_required=True) for term in terms], axis=0)
        return matched

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        yield int(refused.sum()), "do not match the required node affinity"

    def score(self, cycle_state: CycleState) -> Scores | None:
        if not cycle_state.shape.preferred_affinity:
            return None
        weights = np.zeros(len(cycle_state.nodes))
        for weight, term in cycle_state.shape.preferred_affinity:
            weights += weight * _meeting(cycle_state, term, is_required=False)
        scores: Scores = weights * (100 / max(weights[cycle_state.candidates].max(initial=0), 1))
        return scores.clip(max=100)


def _meeting(cycle_state: CycleState, term: Term, is_required: bool) -> Mask:
    labels = tuple(each for each in term if not each.is_metric)
    mask = matching(cycle_state.nodes, (labels,)) if labels or not term else cycle_state.nodes.everywhere()
    for each in term:
        if each.is_metric:
            mask = mask & nodes_meeting(cycle_state, each, is_required)
    return mask
