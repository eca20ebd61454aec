"""Choosing nodes by label."""

from collections.abc import Iterable
from functools import partial

from batchyard_scheduler.framework.attempt import Attempt
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.node_table import Mask, NodeTable
from batchyard_scheduler.model.shape import Requirement, Term


class NodeSelector(BuiltIn):
    name = "selector"

    def filter(self, attempt: Attempt) -> Mask | None:
        return matching(attempt.nodes, (attempt.shape.selector,)) if attempt.shape.selector else None

    def explain(self, attempt: Attempt, refused: Mask) -> Iterable[tuple[int, str]]:
        yield int(refused.sum()), "do not match the node selector"


class NodeAffinity(BuiltIn):
    name = "node-affinity"

    def filter(self, attempt: Attempt) -> Mask | None:
        terms = attempt.shape.required_affinity
        return None if terms is None else matching(attempt.nodes, terms)

    def explain(self, attempt: Attempt, refused: Mask) -> Iterable[tuple[int, str]]:
        yield int(refused.sum()), "do not match the required node affinity"


def matching(nodes: NodeTable, terms: tuple[Term, ...]) -> Mask:
    """The nodes that meet every requirement of some term. An empty term matches none."""

    def compute() -> Mask:
        matched = ~nodes.everywhere()
        for term in filter(None, terms):
            mask = nodes.everywhere()
            for each in term:
                mask &= nodes.where_value((each.key, each.is_field), partial(_read, each), each.holds)
            matched |= mask
        return matched

    return nodes.memo(("terms", terms), compute)


def _read(requirement: Requirement, node: Node) -> str | None:
    return node.name if requirement.is_field else node.labels.get(requirement.key)
