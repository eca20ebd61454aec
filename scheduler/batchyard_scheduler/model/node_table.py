from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from batchyard_scheduler.model.devices import GPU, mig_gpus
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.resources import Resources

Mask = NDArray[np.bool_]
Scores = NDArray[np.float64]
RoughScores = NDArray[np.float32]  # twice as quick, and enough for scoring
Amounts = NDArray[np.int64]
Columns = slice | NDArray[np.intp]
T = TypeVar("T")

ALL_NODES = slice(None)

_MEMO_ENTRIES = 4096
_MOST_SLOTS = 2**31  # so that their sum cannot overflow
_LARGEST_SUM = 2**62  # a whole gang's request may not fit in an int64


class Domains(NamedTuple):
    """The nodes grouped by a label's value. Nodes without the label are in a last, unnamed group."""

    names: list[str]
    codes: NDArray[np.intp]  # each node's group
    labelled: Mask

    def sums(self, by_node: NDArray[Any]) -> Scores:
        return np.bincount(self.codes, by_node, len(self.names) + 1)[:-1].astype(np.float64)


class NodeTable:
    """The nodes as arrays: a row per resource and a column per node, in name order.

    A table never changes. A change to any node makes a new one, so whatever is derived from a
    table can be kept on it with `memo`.
    """

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self.nodes = sorted(nodes, key=lambda node: node.name)
        self.columns = {node.name: column for column, node in enumerate(self.nodes)}
        names = {name for node in self.nodes for name in node.allocatable}
        self.mig_parts = {name: part for name in sorted(names) if (part := mig_gpus({name: 1}))}
        resources = sorted(names | {GPU} if self.mig_parts else names)
        self.rows = {name: row for row, name in enumerate(resources)}
        self.allocatable: Amounts = np.array(
            [[node.allocatable.get(name, 0) for node in self.nodes] for name in resources], dtype=np.int64
        ).reshape(len(resources), len(self.nodes))
        self.allocatable.flags.writeable = False
        self._everywhere: Mask = np.ones(len(self.nodes), dtype=np.bool_)
        self._memo: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.nodes)

    @cached_property
    def schedulable(self) -> Mask:
        return self.where(lambda node: node.ready and not node.cordoned)

    @cached_property
    def largest(self) -> Resources:
        return {name: int(self.allocatable[row].max()) for name, row in self.rows.items()}

    @cached_property
    def per_unit(self) -> RoughScores:
        """What part of its node one unit of each resource is."""
        return (1 / np.maximum(self.allocatable, 1)).astype(np.float32)

    def everywhere(self) -> Mask:
        return self._everywhere.copy()

    def where(self, test: Callable[[Node], bool]) -> Mask:
        return np.fromiter(map(test, self.nodes), dtype=np.bool_, count=len(self))

    def where_value(self, key: Hashable, read: Callable[[Node], T], test: Callable[[T], bool]) -> Mask:
        """Like `where`, but asks `test` once per distinct value of `read`. `key` names `read`."""

        def encode() -> tuple[list[T], NDArray[np.intp]]:
            codes: dict[T, int] = {}
            column = [codes.setdefault(read(node), len(codes)) for node in self.nodes]
            return list(codes), np.array(column, dtype=np.intp)

        values, codes = self.memo(("values", key), encode)
        return np.array([test(value) for value in values], dtype=np.bool_)[codes]

    def domains(self, *labels: str) -> Domains:
        """Groups the nodes by the last label.

        Earlier labels separate, say, racks of one name in two zones.
        """

        def group() -> Domains:
            paths = [tuple(map(node.labels.get, labels)) for node in self.nodes]
            named = sorted({path for path in paths if path[-1] is not None}, key=str)
            numbers = {path: number for number, path in enumerate(named)}
            codes = np.array([numbers.get(path, len(named)) for path in paths], dtype=np.intp)
            return Domains([str(path[-1]) for path in named], codes, codes < len(named))

        return self.memo(("domains", labels), group)

    def slots(self, free: Amounts, request: Resources) -> Amounts:
        """How many such pods each column of `free` has room for."""
        if not request.keys() <= self.rows.keys():
            return np.zeros(free.shape[1], dtype=np.int64)
        room: Amounts = np.minimum.reduce(
            [free[self.rows[name]] // amount for name, amount in request.items()]
        )
        return np.minimum(np.maximum(room, 0), _MOST_SLOTS)  # four times as fast as `clip` on few nodes

    def vector(self, request: Resources) -> Amounts:
        """Returns the request as one column, for arithmetic with the nodes' columns."""
        amounts = [min(request.get(name, 0), _LARGEST_SUM) for name in self.rows]
        return np.array(amounts, dtype=np.int64).reshape(-1, 1)

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        try:
            known: T = self._memo[key]
        except KeyError:
            if len(self._memo) >= _MEMO_ENTRIES:
                self._memo.clear()
            known = self._memo[key] = compute()
        return known


def first_of(slots: Amounts, order: Amounts, count: int) -> Amounts:
    """Up to `count` of the slots, taking the nodes in this order."""
    taken = np.zeros_like(slots)
    taken[order] = np.diff(np.minimum(slots[order].cumsum(), count), prepend=0)
    return taken
