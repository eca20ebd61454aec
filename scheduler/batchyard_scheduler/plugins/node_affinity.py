"""Node selectors and node affinity, on labels and on node metrics."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn, DependsOn
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.node_table import Mask, NodeTable, Scores
from batchyard_scheduler.model.reason import Change
from batchyard_scheduler.model.selectors import Requirement, Term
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


def matching(nodes: NodeTable, terms: tuple[Term, ...]) -> Mask:
    """The nodes whose labels meet every requirement of some term. An empty term matches none."""

    def compute() -> Mask:
        matched = ~nodes.everywhere()
        for term in filter(None, terms):
            mask = nodes.everywhere()
            for each in term:
                mask &= nodes.where_value((each.key, each.is_field), partial(_read, each), each.holds)
            matched |= mask
        return matched

    return nodes.memo(("terms", terms), compute)


def _meeting(cycle_state: CycleState, term: Term, is_required: bool) -> Mask:
    labels = tuple(each for each in term if not each.is_metric)
    mask = matching(cycle_state.nodes, (labels,)) if labels or not term else cycle_state.nodes.everywhere()
    for each in term:
        if each.is_metric:
            mask = mask & nodes_meeting(cycle_state, each, is_required)
    return mask


def _read(requirement: Requirement, node: Node) -> str | None:
    return node.name if requirement.is_field else node.labels.get(requirement.key)
