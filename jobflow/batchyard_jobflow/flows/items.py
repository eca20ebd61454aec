"""Makes a step's items as they are needed, and keeps the step's counts of them.

An item is *held* until the step releases it. It then *waits* until its job runs. A held item has no row,
unless it has run before. Only an abort and a retry touch all the rows of a step.
"""

from collections import Counter
from datetime import datetime
from itertools import islice
from typing import Any
from uuid import UUID

from django.db.models import Count, QuerySet, Sum, Value

from batchyard_jobflow.flows.for_each import ARRAY, LIST, MAX_ITEMS, FanOut, item_value
from batchyard_jobflow.models import ABORTED_MESSAGE, OPEN_PHASES, AxisChunk, Item, Step, StepPhase

KEYS_SHOWN = 100  # items may each have keys of their own; further ones are gathered when referred to

# A step keeps this many items waiting, or as many as it has running, up to the second number. So it can
# double its share of the cluster in each round, and never has a backlog.
_FEWEST_WAITING, _MOST_WAITING = 100, 1000
_CHUNK = 200  # stored rows depend on it

# Django writes `flag=True` without a comparison, for which SQLite uses no index.
TRUE = Value(True)


class Points:
    """The index and value of each item that a step has or will have, by its position."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._chunks: dict[tuple[int, int], list[Any]] = {}

    def __getitem__(self, position: int) -> tuple[int, Any]:
        if not (names := self._step.axis_names):
            return position, None
        values: list[Any] = []
        rest = position
        for axis, (_, length) in reversed(list(enumerate(self._step.axes))):
            rest, place = divmod(rest, length)
            values.insert(0, self._chunk(axis, place // _CHUNK)[place % _CHUNK])
        return values[0] if names == [ARRAY] else position, item_value(names, values)

    def _chunk(self, axis: int, number: int) -> list[Any]:
        if (axis, number) not in self._chunks:
            chunks = self._step.axis_chunks.values_list("content", flat=True)
            self._chunks[axis, number] = chunks.get(axis=axis, number=number)
        return self._chunks[axis, number]


def plan_items(step: Step, fan_out: FanOut | None) -> None:
    """Stores what the step's items will be. A step that does not fan out has one."""
    step.total_items = step.held_items = step.open_items = fan_out.size if fan_out else 1
    step.item_counts = {StepPhase.PENDING.value: step.total_items}
    if fan_out is None:
        return
    step.axes = [[name, len(values)] for name, values in fan_out.axes.items()]
    if LIST in fan_out.axes:
        keys = dict.fromkeys(key for each in fan_out.axes[LIST] for key in parameters_of(each))
        step.parameter_names = list(islice(keys, KEYS_SHOWN))
    elif step.axis_names != [ARRAY]:
        step.parameter_names = step.axis_names
    if fan_out.parallelism:
        step.definition["parallelism"] = fan_out.parallelism
    chunks = (
        AxisChunk(step=step, axis=axis, number=start // _CHUNK, content=values[start : start + _CHUNK])
        for axis, values in enumerate(fan_out.axes.values())
        for start in range(0, len(values), _CHUNK)
    )
    AxisChunk.objects.bulk_create(chunks, batch_size=200)


def parameters_of(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {"item": value}


def release_items(step: Step, now: datetime) -> None:
    """Lets as many held items start as the step has room for. Those that have run before come first."""
    under_way = step.open_items - step.held_items
    most_waiting = min(max(_FEWEST_WAITING, under_way - step.waiting_items), _MOST_WAITING)
    room = step.definition.get("parallelism", MAX_ITEMS) - under_way
    if (count := min(step.held_items, room, most_waiting - step.waiting_items)) <= 0:
        return
    released = {"is_held": False, "is_waiting": True, "start_at": now}
    if again := min(count, step.held_items - step.unmade_items):
        first = step.items.filter(is_held=TRUE).order_by("index").values_list("id", flat=True)[:again]
        Item.objects.filter(id__in=list(first)).update(**released)
    points = Points(step)
    new = (points[position] for position in range(step.made_items, step.made_items + count - again))
    Item.objects.bulk_create(
        Item(flow_id=step.flow_id, step=step, index=index, value=value, **released) for index, value in new
    )
    step.made_items += count - again
    step.held_items -= count
    step.waiting_items += count


def move_item(item: Item, phase: StepPhase | str, is_waiting: bool) -> None:
    """Changes a released item and its step's counts. The caller saves both."""
    step = item.step
    step.item_counts[item.phase] -= 1
    step.item_counts[phase] = step.item_counts.get(phase, 0) + 1
    step.open_items -= phase not in OPEN_PHASES
    step.waiting_items += is_waiting - item.is_waiting
    item.phase, item.is_waiting = str(phase), is_waiting


def note_outputs(step: Step, outputs: dict[str, Any]) -> None:
    step.output_names = list(islice(dict.fromkeys([*step.output_names, *outputs]), KEYS_SHOWN))


def hold_again(step: Step, items: QuerySet[Item]) -> None:
    """Has these ended items run again, and the items that were never made. Each keeps its list of jobs."""
    items.update(
        phase=StepPhase.PENDING,
        is_held=True,
        message="",
        outputs={},
        retries=0,
        has_timed_out=False,
        started_at=None,
        finished_at=None,
    )
    _recount(step, StepPhase.PENDING)


def jobs_under_way(step: Step) -> list[UUID]:
    return list(step.items.filter(phase__in=OPEN_PHASES).exclude(job=None).values_list("job", flat=True))  # type: ignore[arg-type]


def abort_unsubmitted(step: Step, now: datetime) -> None:
    """Ends the open items that have no job, and those that were never made."""
    step.items.filter(phase__in=OPEN_PHASES, job=None).update(
        phase=StepPhase.ABORTED,
        message=ABORTED_MESSAGE,
        finished_at=now,
        start_at=None,
        is_held=False,
        is_waiting=False,
        awaits_room=False,
    )
    _recount(step, StepPhase.ABORTED)


def _recount(step: Step, phase_of_unmade: StepPhase) -> None:
    counts = Counter({phase_of_unmade.value: step.unmade_items})
    step.held_items = counts[StepPhase.PENDING]
    step.waiting_items = step.retries = 0
    groups = step.items.values_list("phase", "is_held", "is_waiting").annotate(Count("id"), Sum("retries"))
    for phase, is_held, is_waiting, number, retries in groups:
        counts[phase] += number
        step.held_items += number * is_held
        step.waiting_items += number * is_waiting
        step.retries += retries
    step.item_counts, step.open_items = dict(counts), sum(counts[phase] for phase in OPEN_PHASES)
