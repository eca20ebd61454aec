"""Counting pods by the domain of a node label."""

import numpy as np

from batchyard_scheduler.model.node_table import Mask, NodeTable, Scores


class Tallies:
    """A count for each domain of each label. A pod on a node that lacks the label counts nowhere."""

    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._counts: dict[str, Scores] = {}

    def __bool__(self) -> bool:
        return any(counts.any() for counts in self._counts.values())

    def add(self, label: str, node: str, amount: float) -> None:
        domains, column = self._nodes.domains(label), self._nodes.columns.get(node)
        if column is not None and domains.labelled[column]:
            if label not in self._counts:
                self._counts[label] = np.zeros(len(domains.names) + 1)
            self._counts[label][domains.codes[column]] += amount

    def around(self, label: str) -> Scores:
        """For each node, the count of its domain."""
        if label not in self._counts:
            return np.zeros(len(self._nodes))
        return self._counts[label][self._nodes.domains(label).codes]

    def total(self) -> Scores:
        """For each node, over all labels."""
        return sum(map(self.around, self._counts), np.zeros(len(self._nodes)))


def stretched(values: Scores, among: Mask) -> Scores | None:
    """So that those nodes range from 0 to 100."""
    if not among.any() or (low := values[among].min()) == (high := values[among].max()):
        return None
    scores: Scores = ((values - low) * (100 / (high - low))).clip(0, 100)
    return scores
