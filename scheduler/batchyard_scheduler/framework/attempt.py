"""Finding nodes for the pods of one task: one pass over all nodes serves them all."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.statement import Statement
from batchyard_scheduler.model.job import Job, Task
from batchyard_scheduler.model.node_table import Mask, Scores
from batchyard_scheduler.model.reason import Reason

_SINGULAR = {"are": "is", "have": "has", "do": "does"}


class Attempt:
    """What filters and scorers see."""

    def __init__(self, session: Session, job: Job, task: Task) -> None:
        self.session = session
        self.job = job
        self.task = task
        self.shape = task.shape
        self.nodes = session.snapshot.nodes
        self.free = session.snapshot.free
        self.state: dict[str, Any] = {}  # for plugins, by name; it lasts as long as the attempt
        # A pass fills the best node, then the next. A plugin whose answer that would outdate
        # (spreading, say) sets this, and is asked again for every pod.
        self.one_pod_per_pass = False
        self.refusal: Reason | None = session.first(Plugin.pre_filter, self)

    def place(self, statement: Statement, count: int) -> int:
        """Places up to `count` pods and says how many it did."""
        placed = 0
        while placed < count and self.refusal is None:
            before = placed
            for column in self._best_nodes():
                room = min(self._room(column), count - placed, 1 if self.one_pod_per_pass else count)
                for _ in range(room):
                    statement.place(self.task, self.nodes.nodes[column].name)
                placed += room
                if placed == count or (room and self.one_pod_per_pass):
                    break
            if placed == before or not self.one_pod_per_pass:
                break
        return placed

    def feasible(self) -> Mask:
        mask = self.nodes.everywhere()
        for answer in self.session.answers(Plugin.filter, self):
            if answer is not None:
                mask &= answer
        return mask

    def describe_misfit(self) -> str:
        """`0 of 40 nodes fit: 32 lack cpu, 8 are tainted`. A node counts under its first objection."""
        if not self.nodes:
            return "the cluster has no nodes"
        left = self.nodes.everywhere()
        causes: list[tuple[int, str]] = []
        for plugin, method in self.session.plugins.at(Plugin.filter):
            answer = method(plugin, self)
            if answer is not None and (refused := left & ~answer).any():
                causes += plugin.explain(self, refused)
                left &= answer
        causes.sort(key=lambda cause: -cause[0])
        phrases = ", ".join(_count_phrase(count, phrase) for count, phrase in causes if count)
        return f"{int(left.sum())} of {len(self.nodes)} nodes fit: {phrases}"

    def _best_nodes(self) -> Iterator[int]:
        mask = self.feasible()
        candidates = int(np.count_nonzero(mask))
        if not candidates:
            return
        scores: Scores = np.where(mask, 0.0, -np.inf)
        for answer in self.session.answers(Plugin.score, self):
            if answer is not None:
                scores += answer
        for _ in range(candidates):
            column = int(scores.argmax())
            scores[column] = -np.inf
            yield column

    def _room(self, column: int) -> int:
        free, rows = self.free[:, column].tolist(), self.nodes.rows
        request = self.shape.request.items()
        return max(0, min(free[rows[name]] // amount if name in rows else 0 for name, amount in request))


def _count_phrase(count: int, phrase: str) -> str:
    if count != 1:
        return f"{count} {phrase}"
    verb, _, rest = phrase.partition(" ")
    return f"1 {_SINGULAR.get(verb, verb + 's')} {rest}"
