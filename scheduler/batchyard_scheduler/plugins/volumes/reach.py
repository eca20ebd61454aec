"""The nodes from which a volume can be used."""

import numpy as np

from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.node_table import Mask, NodeTable
from batchyard_scheduler.model.reach import matching
from batchyard_scheduler.model.selectors import Requirement, Term
from batchyard_scheduler.model.storage import ZONE_LABELS, Volume


def within(nodes: NodeTable, terms: tuple[Term, ...] | None) -> Mask:
    """Like `matching`, but by an index: with a local volume on every node, no two ask the same."""
    if terms is None:
        return nodes.everywhere()
    mask = ~nodes.everywhere()
    for term in filter(None, terms):
        mask |= np.logical_and.reduce([_meeting(nodes, each) for each in term])
    return mask


def in_zone(nodes: NodeTable, volume: Volume) -> Mask:
    return nodes.where_value("zone labels", _zone_labels, lambda labels: volume.is_in_zone_of(dict(labels)))


def _meeting(nodes: NodeTable, requirement: Requirement) -> Mask:
    if requirement.operator != "In":
        return matching(nodes, ((requirement,),))
    domains = nodes.domains(requirement.key)
    codes = nodes.memo(
        ("domain codes", requirement.key), lambda: {name: code for code, name in enumerate(domains.names)}
    )
    mask = ~nodes.everywhere()
    for value in codes.keys() & requirement.values:
        mask |= domains.codes == codes[value]
    return mask


def _zone_labels(node: Node) -> tuple[tuple[str, str], ...]:
    return tuple((key, node.labels[key]) for key in ZONE_LABELS if key in node.labels)
