"""Stacked columns over time. The plot is 100 high and one wide for each step, and stretches to fit."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from batchyard.reports.models import DAY
from batchyard.reports.periods import Period, moment
from batchyard.reports.usage import DELETED
from batchyard_frontend.reports.figures import number

_COLOURS = 6
_TIME_LABELS = 5


class Series(NamedTuple):
    name: str
    queue: str  # empty for the sum of the smallest queues, and where the name is now another queue's
    path: str


class Column(NamedTuple):
    start: int
    time: str
    values: list[str]
    total: str
    hint: str


class Chart(NamedTuple):
    series: list[Series]
    columns: list[Column]
    levels: list[tuple[str, str]]  # a place and its label
    times: list[tuple[str, str]]


def stacked(by_queue: Mapping[str, list[float]], period: Period, step: int) -> Chart | None:
    if not by_queue:
        return None
    names = sorted(by_queue, key=lambda name: (-sum(by_queue[name]), name))
    own = _COLOURS if len(names) <= _COLOURS else _COLOURS - 1
    # Sort by name, so that a queue keeps its colour as the figures change.
    layers = [(name, "" if name.endswith(DELETED) else name, by_queue[name]) for name in sorted(names[:own])]
    if rest := [by_queue[name] for name in names[own:]]:
        layers.append((f"{len(rest)} more queues", "", [sum(each) for each in zip(*rest, strict=True)]))
    starts = range(*period, step)
    stacks = list(zip(*(values for _, _, values in layers), strict=True))
    gap, lines = _scale(max(map(sum, stacks)))
    series, floor = [], [0.0] * len(starts)
    for name, queue, values in layers:
        boxes = []
        for index, value in enumerate(values):
            if (height := 100 * value / (gap * lines)) > 0:
                boxes.append(f"M{index}.06 {100 - floor[index]:.2f}h.88v-{height:.2f}h-.88z")
                floor[index] += height
        series.append(Series(name, queue, "".join(boxes)))
    columns = [_column(start, step, series, stack) for start, stack in zip(starts, stacks, strict=True)]
    levels = [(f"{100 - 100 * line / lines:.2f}%", _short(gap * line)) for line in range(lines + 1)]
    every = math.ceil(len(starts) / _TIME_LABELS)
    if step < DAY < period.end - period.start:
        every = math.ceil(every * step / DAY) * (DAY // step)
    form = "%H:%M" if every * step < DAY else "%b %d" if every * step < 60 * DAY else "%b %Y"
    times = [
        (f"{100 * (index + 0.5) / len(starts):.2f}%", moment(start).strftime(form))
        for index, start in enumerate(starts)
        if start // step % every == 0
    ]
    return Chart(series, columns, levels, times)


def _column(start: int, step: int, series: list[Series], stack: tuple[float, ...]) -> Column:
    time, values = moment(start).strftime("%F" if step >= DAY else "%F %H:%M"), list(map(number, stack))
    lines = [f"{each.name}: {value}" for each, value in zip(series, values, strict=True) if value != "0"]
    return Column(start, time, values, number(sum(stack)), "\n".join([f"{time} UTC", *reversed(lines)]))


def _scale(highest: float) -> tuple[float, int]:
    """A round gap between lines, and how many gaps reach the highest column."""
    highest = max(highest, 0.04)
    power = 10.0 ** math.floor(math.log10(highest / 4))
    gap = next(each * power for each in (1, 2, 5, 10) if each * power * 4 >= highest * 0.999999)
    return gap, math.ceil(highest / gap * 0.999999)


def _short(value: float) -> str:
    for size, letter in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if value >= size:
            return f"{value / size:g}{letter}"
    return f"{value:g}"
