"""Choosing nodes by label and by reading."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from batchyard_scheduler.framework.cycle_state import Attempt
from batchyard_scheduler.framework.plugin import BuiltIn, Sight
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.node_table import Mask, NodeTable, Scores
from batchyard_scheduler.model.reason import Change
from batchyard_scheduler.model.selectors import Requirement, Term
from batchyard_scheduler.plugins.usage import nodes_meeting


class NodeSelector(BuiltIn):
    name = "selector"
    sight = Sight.NODE

    def filter(self, attempt: Attempt) -> Mask | None:
        return matching(attempt.nodes, (attempt.shape.selector,)) if attempt.shape.selector else None

    def explain(self, attempt: Attempt, refused: Mask) -> Iterable[tuple[int, str]]:
        yield int(refused.sum()), "do not match the node selector"


class NodeAffinity(BuiltIn):
    name = "node-affinity"
    score_weight = 2

    def filter(self, attempt: Attempt) -> Mask | None:
        terms = attempt.shape.required_affinity
        if terms is None:
            return None
        if not any(each.is_metric for term in terms for each in term):
            return matching(attempt.nodes, terms)
        attempt.helped_by |= Change.SURROUNDINGS
        matched: Mask = np.any([_meeting(attempt, term, is_required=True) for term in terms], axis=0)
        return matched

    def explain(self, attempt: Attempt, refused: Mask) -> Iterable[tuple[int, str]]:
        yield int(refused.sum()), "do not match the required node affinity"

    def score(self, attempt: Attempt) -> Scores | None:
        if not attempt.shape.preferred_affinity:
            return None
        weights = np.zeros(len(attempt.nodes))
        for weight, term in attempt.shape.preferred_affinity:
            weights += weight * _meeting(attempt, term, is_required=False)
        scores: Scores = weights * (100 / max(weights[attempt.candidates].max(initial=0), 1))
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


def _meeting(attempt: Attempt, term: Term, is_required: bool) -> Mask:
    labels = tuple(each for each in term if not each.is_metric)
    mask = matching(attempt.nodes, (labels,)) if labels or not term else attempt.nodes.everywhere()
    for each in term:
        if each.is_metric:
            mask = mask & nodes_meeting(attempt, each, is_required)
    return mask


def _read(requirement: Requirement, node: Node) -> str | None:
    return node.name if requirement.is_field else node.labels.get(requirement.key)
