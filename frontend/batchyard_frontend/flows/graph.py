"""Chooses what to draw of a flow.

In a large flow, similar steps share a box and distant ones are left out.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from django.db.models import Count, Q

from batchyard_frontend.flows.layout import Layout, lay_out
from batchyard_frontend.flows.progress import Progress
from batchyard_jobflow.models import Flow

_MOST_APART = 12  # up to this many similar steps get a box each
_MOST_BOXES, _MOST_EDGES = 200, 1500
_URGENCY = ("Failed", "Running", "Suspended", "Aborted", "Pending", "Completed", "Skipped")


class Outline(NamedTuple):
    """A step without its job, which may be large."""

    id: int
    name: str
    phase: str
    message: str
    started_at: datetime | None
    finished_at: datetime | None
    depends_on: list[str]
    when: str
    fans_out: bool


class Box(NamedTuple):
    step: Outline  # the first step, if the box stands for several
    is_group: bool
    label: str
    phase: str
    progress: Progress | None  # of its steps, or of its items
    corner: tuple[int, int]
    is_chosen: bool


class Drawing(NamedTuple):
    layout: Layout
    boxes: list[Box]
    edges: list[tuple[str, str, bool]]  # path, condition, and whether the edge touches the chosen step
    steps_drawn: int


def outlines(flow: Flow) -> dict[str, Outline]:
    rows = flow.steps.order_by("id").annotate(fans_out=Q(definition__has_key="forEach"))
    columns = (*Outline._fields[:6], "definition__dependsOn", "definition__when", "fans_out")
    return {row[1]: Outline(*row) for row in rows.values_list(*columns)}


def groups_of(steps: dict[str, Outline]) -> dict[str, list[Outline]]:
    """Groups steps with the same neighbours and condition, under the name of the first."""
    dependents, alike = defaultdict(list), defaultdict(list)
    for step in steps.values():
        for name in step.depends_on:
            dependents[name].append(step.name)
    for step in steps.values():
        alike[frozenset(step.depends_on), tuple(dependents[step.name]), step.when].append(step)
    groups = [
        group for like in alike.values() for group in ([like] if like[_MOST_APART:] else [[s] for s in like])
    ]
    return {group[0].name: group for group in sorted(groups, key=lambda group: group[0].id)}


def most_urgent(steps: Sequence[Outline]) -> Outline:
    return min(steps, key=lambda step: _URGENCY.index(step.phase))


def draw(flow: Flow, groups: dict[str, list[Outline]], chosen: str) -> Drawing:
    box_of = {step.name: name for name, group in groups.items() for step in group}
    sources = {
        name: list(dict.fromkeys(box_of[each] for each in group[0].depends_on))
        for name, group in groups.items()
    }
    centre = box_of[chosen]
    near = _nearest(sources, centre)
    layout = lay_out({name: [s for s in sources[name] if s in near] for name in groups if name in near})
    items = _item_counts(flow, [groups[name][0].id for name in near if groups[name][0].fans_out])
    boxes = []
    for name, corner in layout.corners.items():
        step, is_group = (group := groups[name])[0], len(group) > 1
        counts = Counter(each.phase for each in group) if is_group else items.get(step.id)
        label = f"{_shortened(name, 13)} +{len(group) - 1:,}" if is_group else _shortened(name, 20)
        progress = Progress(counts) if counts else None
        boxes.append(Box(step, is_group, label, most_urgent(group).phase, progress, corner, name == centre))
    edges = [(path, groups[edge[1]][0].when, centre in edge) for edge, path in layout.paths.items()]
    boxes.sort(key=lambda box: box.corner)  # the order of the Tab key
    return Drawing(layout, boxes, sorted(edges, key=lambda each: each[2]), sum(len(groups[n]) for n in near))


def _nearest(sources: dict[str, list[str]], centre: str) -> set[str]:
    neighbours = {name: list(before) for name, before in sources.items()}
    for name, before in sources.items():
        for each in before:
            neighbours[each].append(name)
    near: set[str] = set()
    edges = 0
    for start in (centre, *sources):  # a flow may be in several pieces
        line = [start]
        for name in line:
            if name not in near:
                edges += sum(each in near for each in neighbours[name])
                if len(near) == _MOST_BOXES or edges > _MOST_EDGES:
                    return near
                near.add(name)
                line += neighbours[name]
    return near


def _item_counts(flow: Flow, steps: list[int]) -> dict[int, dict[str, int]]:
    counts: dict[int, dict[str, int]] = defaultdict(dict)
    for step, phase, number in (
        flow.items.filter(step__in=steps).values_list("step", "phase").annotate(Count("id"))
    ):
        counts[step][phase] = number
    return counts


def _shortened(name: str, length: int) -> str:
    """Shortens in the middle, because similar names differ at their ends."""
    return name if len(name) <= length else f"{name[: length - 7]}…{name[-6:]}"
