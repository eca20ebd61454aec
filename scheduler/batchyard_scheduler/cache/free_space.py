"""What is free on each node, by view, resource and node."""

import numpy as np

from batchyard_scheduler.model.node_table import Amounts, NodeTable, RoughScores
from batchyard_scheduler.model.resources import Resources

# NOW is the present; FUTURE is after terminating pods go and nominated ones come; EMPTY is without our pods.
NOW, FUTURE, EMPTY = range(3)
# A pod with `nodeName` can request any amount. Any deficit below this floor is kept in `_below_floor`, so
# that the int64 arrays cannot overflow.
_FLOOR = -(2**59)


class FreeSpace:
    def __init__(self, nodes: NodeTable, amounts: Amounts) -> None:
        self._nodes = nodes
        # Negative where a node has shrunk.
        self.amounts: Amounts = np.array(np.broadcast_to(amounts, (3, *nodes.allocatable.shape)), order="C")
        self._below_floor: dict[int, int] = {}  # by cell
        self.changed: list[int] | None = None  # if set, gets the column of each node that changes
        self._rough: RoughScores | None = None
        # Single cells are read through memoryviews, which are much faster than NumPy for that.
        self._cells = self.amounts.reshape(-1).data
        self._rough_cells: memoryview[float] | None = None
        self._width, self._area = len(nodes), nodes.allocatable.size

    def __getitem__(self, view: int) -> Amounts:
        return self.amounts[view]  # type: ignore[no-any-return]

    def copy(self) -> "FreeSpace":
        twin = FreeSpace(self._nodes, self.amounts)
        twin._below_floor = self._below_floor.copy()
        return twin

    def saturated_nodes(self) -> set[str]:
        """Returns the nodes for which `amounts` is clamped at the floor."""
        return {self._nodes.nodes[cell % self._width].name for cell in self._below_floor}

    def on(self, column: int, view: int) -> list[int]:
        start = view * self._area
        return self._cells[start + column : start + self._area : self._width].tolist()

    def rough(self) -> RoughScores:
        """Returns `amounts` in single precision. The copy is kept up to date from the first call on."""
        if self._rough is None:
            self._rough = self.amounts.astype(np.float32)
            self._rough_cells = self._rough.reshape(-1).data  # type: ignore[assignment]
        return self._rough

    def take(self, column: int, views: range, request: Resources, times: int) -> None:
        if self.changed is not None:
            self.changed.append(column)
        cells, rough, rows, area = self._cells, self._rough_cells, self._nodes.rows, self._area
        for name, amount in request.items():
            if name in rows:
                first, amount = rows[name] * self._width + column, amount * times
                for view in views:
                    cell = first + view * area
                    left = cells[cell] - amount
                    if left < _FLOOR or self._below_floor:
                        left = self._saturate(cell, left)
                    cells[cell] = left
                    if rough is not None:
                        rough[cell] = left

    def _saturate(self, cell: int, left: int) -> int:
        left += self._below_floor.pop(cell, 0)
        if left < _FLOOR:
            self._below_floor[cell] = left - _FLOOR
        return max(left, _FLOOR)
