"""The nodes' figures go from the scheduler's cache to the database, when they change."""

from collections import Counter, defaultdict
from functools import cached_property
from typing import Any

import numpy as np

from batchyard.core.bulk import chunks, insert_rows, update_rows
from batchyard.leadership.lease import Term
from batchyard.reports import models
from batchyard.reports.measures import MEASURES, measure
from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.node_table import Amounts, NodeTable

_MOST_GROUPS = 32
_TAKEN = tuple(f"{each}_taken" for each in MEASURES)
_COLUMNS = ("state", *MEASURES, *_TAKEN, "allocatable", "used", "others", "taints", "labels")

Row = dict[str, Any]


class NodeSync:
    def __init__(self, term: Term, cache: Cache) -> None:
        self._term = term
        self._cache = cache
        self._version: int | None = None
        self._table = NodeTable()
        self._use: Amounts = np.zeros((2, 0, 0), dtype=np.int64)  # ours and others', by resource and node
        self._capacity: Row = dict(
            models.Capacity.objects.values("states", "resources", "groupings").first() or {}
        )

    @cached_property
    def _rows(self) -> dict[str, Row]:
        """Read after a new leader's first decisions, and not before."""
        return {row.pop("id"): row for row in models.Node.objects.values()}  # type: ignore[misc]

    def store(self) -> None:
        if self._version == self._cache.version:
            return
        state = self._cache.state
        table, left_by_others = state.nodes, state.emptied().free
        use = np.stack([left_by_others - state.free, table.allocatable - left_by_others])
        for name, remainders in state.devices.remainders.items():
            use[0, table.rows[name]] -= remainders
        columns = self._changed_columns(table, use)
        if columns or table is not self._table or self._version is None:
            self._store(table, use, columns)
        self._version, self._table, self._use = self._cache.version, table, use

    def _changed_columns(self, table: NodeTable, use: Amounts) -> list[int]:
        """Arrays are compared, so only the nodes that changed cost any Python."""
        old, before = self._table, self._use
        if table.rows != old.rows or not len(old):
            return list(range(len(table)))
        is_other = np.zeros(len(table), dtype=np.bool_)
        if table is not old:
            places = [old.columns.get(node.name, 0) for node in table.nodes]
            is_other[:] = [node is not old.nodes[at] for node, at in zip(table.nodes, places, strict=True)]
            before = before[:, :, places]
        return list(np.flatnonzero(is_other | (use != before).any(axis=(0, 1))).tolist())

    def _store(self, table: NodeTable, use: Amounts, columns: list[int]) -> None:
        rows = {table.nodes[each].name: _row(table, each, use) for each in columns}
        gone = self._rows.keys() - table.columns.keys()
        added = {name: row for name, row in rows.items() if name not in self._rows}
        changes = {
            name: {key: value for key, value in row.items() if value != before[key]}
            for name, row in rows.items()
            if (before := self._rows.get(name, row)) != row
        }
        is_relabelled = gone or added or any("labels" in each for each in changes.values())
        capacity = {
            "states": table.memo("states", lambda: dict(Counter(map(_state, table.nodes)))),
            "resources": _totals(table, use),
            "groupings": _groupings(table) if is_relabelled else self._capacity.get("groupings", []),
        }
        if gone or added or changes or capacity != self._capacity:
            with self._term.fenced():
                # The added too: an earlier try may have committed without our learning of it.
                for names in chunks([*gone, *added], 900):
                    models.Node.objects.filter(id__in=names).delete()
                new = [(name, *(row[each] for each in _COLUMNS)) for name, row in added.items()]
                insert_rows(models.Node, ("id", *_COLUMNS), new)
                update_rows(models.Node, changes.items())
                if capacity != self._capacity:
                    models.Capacity(pk=1, **capacity).save()
        for name in gone:
            del self._rows[name]
        self._rows |= rows
        self._capacity = capacity


def _row(table: NodeTable, column: int, use: Amounts) -> Row:
    node, both = table.nodes[column], use[:, :, column]
    used, others, taken = (
        {name: amount for name, amount in zip(table.rows, amounts, strict=True) if amount}
        for amounts in (*both.tolist(), both.sum(axis=0).tolist())
    )
    taints = [each._asdict() for each in node.taints]
    sizes = (*measure(node.allocatable), *measure(taken))
    values = (_state(node), *sizes, dict(node.allocatable), used, others, taints, dict(node.labels))
    return dict(zip(_COLUMNS, values, strict=True))


def _state(node: Node) -> str:
    return "NotReady" if not node.ready else "Cordoned" if node.cordoned else "Ready"


def _totals(table: NodeTable, use: Amounts) -> dict[str, dict[str, int]]:
    free = (table.allocatable - use.sum(axis=0))[:, table.schedulable].clip(0)
    parts = {"allocatable": table.allocatable, "used": use[0], "others": use[1], "free": free}
    return {
        name: {part: sum(amounts[row].tolist()) for part, amounts in parts.items()}
        for name, row in table.rows.items()
    }


def _groupings(table: NodeTable) -> list[str]:
    values: dict[str, set[str]] = defaultdict(set)
    carriers: Counter[str] = Counter()
    for (key, value), nodes in Counter(pair for node in table.nodes for pair in node.labels.items()).items():
        values[key].add(value)
        carriers[key] += nodes
    groups = {key: len(each) + (carriers[key] < len(table)) for key, each in values.items()}
    return sorted(key for key, count in groups.items() if 1 < count <= min(_MOST_GROUPS, len(table) - 1))
