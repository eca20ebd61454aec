"""The table of a step's items, with those that have no row yet: filtered, sorted, sliced, or as CSV."""

import csv
import io
import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from itertools import chain
from typing import Any

from django.db.models import QuerySet

from batchyard.core.bulk import chunks
from batchyard.core.csv_cells import text_cell
from batchyard.core.errors import Invalid, NotFound, Problem
from batchyard.manifests.field import nearest, show
from batchyard_jobflow.flows.for_each import ARRAY
from batchyard_jobflow.flows.items import Points, parameters_of
from batchyard_jobflow.job_templates.references import as_text
from batchyard_jobflow.models import ABORTED_MESSAGE, Flow, Item, Step, StepPhase

_BATCH = 900
_NUMBER = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf(inity)?)", re.IGNORECASE)

# For each column that every table has: the fields that it needs, and its value given theirs.
_COLUMNS: dict[str, tuple[tuple[str, ...], Callable[..., Any]]] = {
    "index": (("index",), int),
    "phase": (("phase",), str),
    "retries": (("retries",), int),
    "startedAt": (("started_at",), lambda at: at and at.timestamp()),
    "finishedAt": (("finished_at",), lambda at: at and at.timestamp()),
    "seconds": (("started_at", "finished_at"), lambda began, ended: seconds_between(began, ended)),
}
_LAST_HEADINGS = ("seconds", "retries", "startedAt", "finishedAt", "job", "message")


def step_with_items(flow: Flow, name: str = "") -> Step:
    """The step of this name, or else the flow's only step, or its only one that fans out."""
    steps = flow.steps.defer("outputs", "dependents").order_by("id")
    if name:
        if (step := steps.filter(name=name).first()) is None:
            hint = nearest(name, list(steps.values_list("name", flat=True)))
            raise NotFound(f"flow {flow.name} has no step {name[:100]}{hint}")
        return step
    found = list(steps.filter(definition__has_key="forEach")[:2]) or list(steps[:2])
    if len(found) > 1:
        message = f"is required, since flow {flow.name} has several, such as {found[0].name}"
        raise Invalid(Problem(message, field="step"))
    return found[0]


def seconds_between(began: datetime | None, ended: datetime | None) -> float | None:
    return round((ended - began).total_seconds(), 3) if began and ended else None


class ItemTable:
    """In the order of the indexes, a slice costs what it holds. Any other order reads one column whole."""

    def __init__(
        self,
        step: Step,
        phases: Collection[str] = (),
        indexes: Collection[int] = (),
        start: int = 0,
        sort: str = "",
        only_made: bool = False,
    ) -> None:
        """`start` is the lowest index. `sort` names a column, after `-` for the highest first."""
        self.step, self._points = step, Points(step)
        self._is_descending = sort.startswith("-")
        self.sort = self._column_called(sort.removeprefix("-") or "index")
        self._rows: QuerySet[Item] = step.items.filter(index__gte=start).order_by("index")
        self._unmade: Sequence[int] = range(step.made_items, step.total_items or 0)
        if self._unmade:  # the step may have made more since it was read
            self._rows = self._rows.filter(index__lt=self._points[step.made_items][0])
        self._unmade = () if only_made else self._unmade[self._place_of(start) :]
        if indexes:
            self._rows = self._rows.filter(index__in=indexes)
            self._unmade = self._positions_of(sorted(set(indexes)))
        if phases:
            self._rows = self._rows.filter(phase__in=phases)
            self._unmade = self._unmade if step.phase_of_unmade in phases else ()

    @property
    def is_in_index_order(self) -> bool:
        return self.sort == "index" and not self._is_descending

    def __getitem__(self, part: slice) -> list[Item]:
        if not self.is_in_index_order:
            return self._items_at(self._sorted_indexes()[part])
        start, size = part.start or 0, part.stop - (part.start or 0)
        items = list(self._rows[part])
        skipped = start - self._rows.count() if start and not items else 0
        return items + [self._unmade_item(each) for each in self._unmade[skipped:][: size - len(items)]]

    def batches(self) -> Iterator[list[Item]]:
        if not self.is_in_index_order:
            yield from map(self._items_at, chunks(self._sorted_indexes(), _BATCH))
            return
        last = -1
        while items := list(self._rows.filter(index__gt=last)[:_BATCH]):
            last = items[-1].index
            yield items
        yield from chunks(map(self._unmade_item, self._unmade), _BATCH)

    def parameters(self, item: Item) -> dict[str, Any]:
        has_none = "forEach" not in self.step.definition or self.step.axis_names == [ARRAY]
        return {} if has_none else parameters_of(item.value)

    def headings(self) -> dict[str, str]:
        """The columns of parameters and outputs, each with its own name if no other column has that."""
        step = self.step
        columns = [("parameters", each) for each in step.parameter_names]
        columns += [("outputs", each) for each in step.output_names]
        uses = Counter([*_COLUMNS, *_LAST_HEADINGS, *(name for _, name in columns)])
        return {f"{kind}.{name}": name if uses[name] == 1 else f"{kind}.{name}" for kind, name in columns}

    def cells(self, item: Item) -> list[Any]:
        """The values under `headings`."""
        parameters = self.parameters(item)
        return [
            *map(parameters.get, self.step.parameter_names),
            *map(item.outputs.get, self.step.output_names),
        ]

    def as_csv(self) -> Iterator[str]:
        heading = ["index", "phase", *self.headings().values(), *_LAST_HEADINGS]
        for rows in chain([[heading]], (map(self._csv_row, items) for items in self.batches())):
            text = io.StringIO()
            csv.writer(text).writerows(map(_csv_cell, row) for row in rows)
            yield text.getvalue()

    def _csv_row(self, item: Item) -> list[Any]:
        times = (item.started_at, item.finished_at)
        return [
            item.index,
            item.phase,
            *self.cells(item),
            seconds_between(*times),
            item.retries,
            *(each and each.isoformat() for each in times),
            item.jobs[-1]["name"] if item.jobs else "",
            item.message,
        ]

    def _column_called(self, name: str) -> str:
        """An output may be named in full before any item has written it."""
        if name in _COLUMNS or name.startswith("outputs.") or name in self.headings():
            return name
        by_heading = {heading: column for column, heading in self.headings().items()}
        if name not in by_heading:
            known = [*_COLUMNS, *by_heading]
            hint = nearest(name, known) or f"; the columns are {', '.join(known[:20])}"
            raise Invalid(Problem(f"{show(name)} is not a column{hint}", field="sort"))
        return by_heading[name]

    def _sorted_indexes(self) -> list[int]:
        """Numbers come first, then text, then items without a value, in both directions."""
        kind, _, key = self.sort.partition(".")
        fields, read = _COLUMNS.get(kind) or (
            (("outputs",), lambda outputs: outputs.get(key))
            if kind == "outputs"
            else (("value",), lambda value: parameters_of(value).get(key))
        )
        blank = {each: getattr(Item(phase=self.step.phase_of_unmade), each) for each in fields}
        unmade = (
            (index, *((blank | {"index": index, "value": value})[each] for each in fields))
            for index, value in map(self._points.__getitem__, self._unmade)
        )
        numbers: dict[int, float] = {}
        texts: dict[int, str] = {}
        blanks = []
        for index, *row in chain(self._rows.values_list("index", *fields).iterator(), unmade):
            if (value := read(*row)) is None:
                blanks.append(index)
            elif (number := _as_number(value)) is not None:
                numbers[index] = number
            else:
                texts[index] = as_text(value)
        return [
            *sorted(numbers, key=numbers.__getitem__, reverse=self._is_descending),
            *sorted(texts, key=texts.__getitem__, reverse=self._is_descending),
            *blanks,
        ]

    def _items_at(self, indexes: list[int]) -> list[Item]:
        found = {item.index: item for item in map(self._unmade_item, self._positions_of(indexes))}
        for some in chunks((each for each in indexes if each not in found), _BATCH):
            found |= {item.index: item for item in self.step.items.filter(index__in=some)}
        return [found[each] for each in indexes if each in found]

    def _place_of(self, index: int) -> int:
        """The place, among the unmade items, of the first whose index is at least this."""
        if self.step.axis_names != [ARRAY]:
            return bisect_left(self._unmade, index)
        return index and bisect_left(self._unmade, index, key=lambda position: self._points[position][0])

    def _positions_of(self, indexes: list[int]) -> list[int]:
        """The positions of those that are unmade."""
        nearest_to = ((index, self._unmade[self._place_of(index) :][:1]) for index in indexes)
        return [each[0] for index, each in nearest_to if each and self._points[each[0]][0] == index]

    def _unmade_item(self, position: int) -> Item:
        index, value = self._points[position]
        phase = self.step.phase_of_unmade
        message = ABORTED_MESSAGE if phase == StepPhase.ABORTED else ""
        return Item(index=index, value=value, phase=phase.value, message=message)


def _as_number(value: Any) -> float | None:
    """Command lines and `KEY=VALUE` outputs give numbers as text."""
    if type(value) is int or (type(value) is float and not math.isnan(value)):
        return value
    return float(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else None


def _csv_cell(value: Any) -> str:
    text = "" if value is None else as_text(value)
    return text if _NUMBER.fullmatch(text) else text_cell(text)
