"""The nodes that labels and taints allow, whatever runs on them."""

from functools import partial

from batchyard_scheduler.model.gpu_models import nodes_meant
from batchyard_scheduler.model.node import Node, Taint, Toleration
from batchyard_scheduler.model.node_table import Mask, NodeTable
from batchyard_scheduler.model.selectors import Requirement, Term
from batchyard_scheduler.model.shape import Reach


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


def tolerated(nodes: NodeTable, tolerations: tuple[Toleration, ...]) -> Mask:
    def test(taints: tuple[Taint, ...]) -> bool:
        return all(
            taint.effect == "PreferNoSchedule" or any(each.tolerates(taint) for each in tolerations)
            for taint in taints
        )

    return nodes.memo(
        ("tolerated", tolerations), lambda: nodes.where_value("taints", lambda node: node.taints, test)
    )


def selected(nodes: NodeTable, pool: Term, reach: Reach) -> Mask:
    """Requirements on node metrics are left out, since readings come and go."""
    terms = tuple(
        (*pool, *reach.selector, *(each for each in term if not each.is_metric))
        for term in reach.affinity or ((),)
    )
    return matching(nodes, terms) if all(terms) else nodes.everywhere()


def in_reach(nodes: NodeTable, model_label: str, pool: Term, reach: Reach) -> Mask:
    mask = selected(nodes, pool, reach) & tolerated(nodes, reach.tolerations)
    return mask & nodes_meant(nodes, model_label, reach.gpu_models) if reach.gpu_models else mask


def _read(requirement: Requirement, node: Node) -> str | None:
    return node.name if requirement.is_field else node.labels.get(requirement.key)
