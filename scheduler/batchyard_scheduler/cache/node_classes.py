"""Sorts the nodes into classes, so that any work can use all of a class's nodes or none."""

from collections.abc import Iterable

import numpy as np

from batchyard_scheduler.fairness.fleet import Classes
from batchyard_scheduler.model.gpu_models import DEFAULT_MODEL_LABEL
from batchyard_scheduler.model.node_table import Mask, NodeTable
from batchyard_scheduler.model.reach import in_reach
from batchyard_scheduler.model.selectors import Term
from batchyard_scheduler.model.shape import Reach

MOST_CLASSES = 32
LARGEST = 0


class NodeClasses:
    """Classes are numbered from the largest. A mask that would make too many of them splits none."""

    def __init__(
        self, nodes: NodeTable, model_label: str = DEFAULT_MODEL_LABEL, masks: Iterable[Mask] = ()
    ) -> None:
        codes = np.zeros(len(nodes), np.intp)
        for mask in masks:
            values, split = np.unique(2 * codes + mask, return_inverse=True)
            if len(values) <= MOST_CLASSES:
                codes = split
        _, firsts, sizes = np.unique(codes, return_index=True, return_counts=True)
        self.nodes = nodes
        self.codes = np.argsort(np.lexsort((firsts, -sizes)))[codes]
        self.count = max(1, len(sizes))
        # The nodes outside the largest class. Any other name, even of a node that is gone, is in that class.
        self.by_node = {
            nodes.nodes[column].name: int(self.codes[column]) for column in self.codes.nonzero()[0]
        }
        self._model_label = model_label
        self._usable: dict[tuple[Term, Reach], Classes] = {}

    def of(self, node: str) -> int:
        return self.by_node.get(node, LARGEST)

    def usable(self, pool: Term, reach: Reach) -> Classes:
        """The classes that have a node in reach with enough devices for one pod."""
        if (pool, reach) not in self._usable:
            mask, rows = in_reach(self.nodes, self._model_label, pool, reach), self.nodes.rows
            for name, amount in reach.devices:
                if name in rows:
                    mask = mask & (self.nodes.allocatable[rows[name]] >= amount)
            self._usable[pool, reach] = self.touched_by(mask)
        return self._usable[pool, reach]

    def touched_by(self, mask: Mask) -> Classes:
        return frozenset(np.bincount(self.codes[mask]).nonzero()[0].tolist())

    def mask_of(self, classes: Classes) -> Mask:
        chosen = np.zeros(self.count, np.bool_)
        chosen[list(classes)] = True
        return chosen[self.codes]
