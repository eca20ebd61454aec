"""Chooses what to draw of a flow.

In a large flow, similar steps share a box and distant ones are left out.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from batchyard_frontend.flows.layout import HEIGHT, WIDTH, Layout, lay_out
from batchyard_frontend.flows.progress import Progress
from batchyard_jobflow.flows.report import Outline
from batchyard_jobflow.models import Flow, StepPhase

_MOST_APART = 12  # up to this many similar steps get a box each
_MOST_BOXES, _MOST_EDGES = 200, 1500
_URGENCY = ("Failed", "Running", "Suspended", "Aborted", "Pending", "Completed", "Skipped")
_ONE_LINE = 24  # characters
_LETTER_WIDTH, _LINE_HEIGHT, _PADDING = 7.3, 14, 10  # of a label, in pixels


class Box(NamedTuple):
    step: Outline  # the first step, if the box stands for several
    is_group: bool
    lines: list[str]  # of its label
    phase: str
    progress: Progress | None  # of its steps, or of its items
    corner: tuple[int, int]
    is_chosen: bool


class Drawing(NamedTuple):
    layout: Layout
    box_width: int
    box_height: int
    boxes: list[Box]
    edges: list[tuple[str, str, bool]]  # path, condition, and whether the edge touches the chosen step
    steps_drawn: int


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


def step_to_follow(steps: Sequence[Outline]) -> Outline:
    """Where the flow is at work, or else where it went wrong, waits, or has finished."""
    if running := [step for step in steps if step.phase == StepPhase.RUNNING]:
        return running[0]
    worst = most_urgent(steps)
    return most_urgent(steps[::-1]) if worst.phase == StepPhase.COMPLETED else worst


def draw(flow: Flow, groups: dict[str, list[Outline]], chosen: str) -> Drawing:
    box_of = {step.name: name for name, group in groups.items() for step in group}
    sources = {
        name: list(dict.fromkeys(box_of[each] for each in group[0].depends_on))
        for name, group in groups.items()
    }
    centre = box_of[chosen]
    near = _nearest(sources, centre)
    labels = {name: _lines(name + f" +{len(groups[name]) - 1:,}" * (len(groups[name]) > 1)) for name in near}
    letters = max(len(line) for lines in labels.values() for line in lines)
    width = max(WIDTH, round(letters * _LETTER_WIDTH) + 2 * _PADDING)
    height = HEIGHT + _LINE_HEIGHT * (max(map(len, labels.values())) - 1)
    drawn = {name: [s for s in sources[name] if s in near] for name in groups if name in near}
    layout = lay_out(drawn, width, height)
    fanning = [groups[name][0].id for name in near if groups[name][0].fans_out]
    items = dict(flow.steps.filter(id__in=fanning).values_list("id", "item_counts"))
    boxes = []
    for name, corner in layout.corners.items():
        step, is_group = (group := groups[name])[0], len(group) > 1
        counts = Counter(each.phase for each in group) if is_group else items.get(step.id)
        phase, progress = (
            most_urgent(group).phase,
            Progress(counts) if counts and any(counts.values()) else None,
        )
        boxes.append(Box(step, is_group, labels[name], phase, progress, corner, name == centre))
    edges = [(path, groups[edge[1]][0].when, centre in edge) for edge, path in layout.paths.items()]
    boxes.sort(key=lambda box: box.corner)  # the order of the Tab key
    edges.sort(key=lambda each: each[2])
    return Drawing(layout, width, height, boxes, edges, sum(len(groups[name]) for name in near))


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


def _lines(label: str) -> list[str]:
    """Shows a name whole, since similar names may differ anywhere. A long one is broken near its middle."""
    if len(label) <= _ONE_LINE:
        return [label]
    middle = len(label) // 2
    hyphens = [n + 1 for n, letter in enumerate(label) if letter == "-" and abs(n + 1 - middle) <= 5]
    at = min(hyphens, key=lambda n: abs(n - middle), default=middle)
    return [label[:at], label[at:]]
