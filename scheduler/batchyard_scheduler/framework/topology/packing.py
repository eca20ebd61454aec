"""A second try for a gang of several sizes, when filling the best nodes in task order has failed."""

from collections.abc import Iterator
from operator import ge, sub

import numpy as np

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.statement import Statement
from batchyard_scheduler.model.job import Task

_MOST_PODS = 200  # for the search; larger gangs get only the reorderings
_MOST_STEPS = 20_000


def pack(statement: Statement, counts: list[tuple[Task, int]], pipelined: bool) -> bool:
    """Tries other orders, and then a bounded search. On failure, the caller must roll back."""
    wanted = [(statement.cycle_state(task, pipelined), count) for task, count in counts]
    slots = [cycle_state.slots() * cycle_state.feasible() for cycle_state, _ in wanted]
    if any(int(each.sum()) < count for each, (_, count) in zip(slots, wanted, strict=True)):
        return False
    columns = np.flatnonzero(np.any(slots, axis=0))
    first = wanted[0][0]
    asked = sum(
        first.nodes.vector(cycle_state.shape.node_request).astype(float) * count
        for cycle_state, count in wanted
    )
    if (first.usable[:, columns].clip(0).sum(axis=1, keepdims=True, dtype=float) < asked).any():
        return False
    if _place_reordered(statement, wanted):
        return True
    if sum(count for _, count in wanted) > _MOST_PODS:
        return False
    plan = _Search(wanted, [np.flatnonzero(each).tolist() for each in slots]).run()
    return plan is not None and not any(
        cycle_state.place_on(first.nodes.nodes[column].name for column in chosen)
        for (cycle_state, _), chosen in zip(wanted, plan, strict=True)
    )


def _place_reordered(statement: Statement, wanted: list[tuple[CycleState, int]]) -> bool:
    """Whichever task is left without room goes first in the next round."""
    order, checkpoint = list(wanted), statement.checkpoint()
    for _ in range(min(len(order), 8) + 1):
        short = next((each for each in order if each[0].place(each[1]) < each[1]), None)
        if short is None:
            return True
        statement.rollback(checkpoint)
        order.sort(key=lambda each: each is not short)
    return False


class _Search:
    """A depth-first search. It tries only one of any identical nodes, and one order of a task's own pods."""

    def __init__(self, wanted: list[tuple[CycleState, int]], allowed: list[list[int]]) -> None:
        first = wanted[0][0]
        self._sizes = [
            tuple(first.nodes.vector(each.shape.node_request)[:, 0].tolist()) for each, _ in wanted
        ]
        self._pods = [task for task, (_, count) in enumerate(wanted) for _ in range(count)]
        self._allowed = allowed
        usable = first.usable.clip(0)
        self._free = {column: tuple(usable[:, column].tolist()) for each in allowed for column in each}
        self._suits: dict[int, tuple[int, ...]] = dict.fromkeys(self._free, ())
        for task, columns in enumerate(allowed):
            for column in columns:
                self._suits[column] += (task,)
        self._plan: list[list[int]] = [[] for _ in wanted]
        self._steps = 0

    def run(self) -> list[list[int]] | None:
        return self._plan if self._place(0, 0) else None

    def _place(self, pod: int, start: int) -> bool:
        if pod == len(self._pods):
            return True
        task = self._pods[pod]
        for position, column in self._choices(task, start if pod and self._pods[pod - 1] == task else 0):
            before = self._free[column]
            self._free[column] = tuple(map(sub, before, self._sizes[task]))
            self._plan[task].append(column)
            if self._place(pod + 1, position):
                return True
            self._plan[task].pop()
            self._free[column] = before
        return False

    def _choices(self, task: int, start: int) -> Iterator[tuple[int, int]]:
        tried = set()
        for position in range(start, len(self._allowed[task])):
            self._steps += 1
            if self._steps > _MOST_STEPS:
                return
            column = self._allowed[task][position]
            kind = self._free[column], self._suits[column]
            if kind not in tried and all(map(ge, self._free[column], self._sizes[task])):
                tried.add(kind)
                yield position, column
