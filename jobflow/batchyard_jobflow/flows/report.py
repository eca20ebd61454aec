"""A flow's steps, as the API and the pages show them."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet

from batchyard.core.bulk import chunks
from batchyard.jobs.models import Job
from batchyard.jobs.reasons import why_waiting
from batchyard.jobs.redaction import Reader
from batchyard.jobs.state import FINAL_PHASES, Phase
from batchyard_jobflow.flows.for_each import LIST
from batchyard_jobflow.flows.items import TRUE
from batchyard_jobflow.flows.steps import MOST_GATHERED
from batchyard_jobflow.flows.table import ItemTable
from batchyard_jobflow.models import OPEN_PHASES, EarlierJob, Flow, FlowPhase, Item, Step, StepPhase, by_phase

_NAMES_SHOWN = 5
_FIRST_ITEMS = 100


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


def outlines(flow: Flow) -> dict[str, Outline]:
    """By name, in an order in which the steps can run."""
    rows = flow.steps.order_by("id").annotate(fans_out=Q(definition__has_key="forEach"))
    columns = (*Outline._fields[:6], "definition__dependsOn", "definition__when", "fans_out")
    return {row[1]: Outline(*row) for row in rows.values_list(*columns)}


class Details:
    """Says why each step waits, failed or was skipped, with the same few queries for any number of steps."""

    def __init__(self, flow: Flow, steps: Mapping[str, Outline], reader: Reader) -> None:
        self._flow, self._steps, self._reader = flow, steps, reader
        items = Item.objects.filter(step__in=flow.steps.filter(open_items__gt=0))
        released = [items.filter(is_waiting=TRUE), items.filter(phase=StepPhase.RUNNING, is_waiting=False)]
        columns = ("step", "index", "phase", "job", "message")
        self._items: dict[int, list[Any]] = defaultdict(list)
        rows = (row for each in released for row in each.values_list(*columns, named=True))
        for item in sorted(rows, key=lambda row: row.index):
            self._items[item.step].append(item)
        self._waiting = self._first_waiting_jobs(released)

    def __call__(self, step: Outline) -> str:
        if step.phase not in OPEN_PHASES:
            return step.message
        if names := [name for name in step.depends_on if self._steps[name].phase in OPEN_PHASES]:
            more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
            return f"it waits for {', '.join(names[:_NAMES_SHOWN])}{more}"
        if self._flow.awaits:
            return self._flow.message
        items = self._items[step.id]
        if self._flow.phase == FlowPhase.SUSPENDED and not any(item.job for item in items):
            return "the flow is suspended"
        suspended = [item for item in items if item.phase == StepPhase.SUSPENDED]
        job = None if suspended else self._waiting.get(step.id)
        if job and (reason := why_waiting(job, self._reader).message):
            return reason
        noted = next((item for item in suspended or items if item.message), None)
        return (f"item {noted.index}: " * step.fans_out + noted.message) if noted else ""

    def _first_waiting_jobs(self, released: list[QuerySet[Item]]) -> dict[int, Job]:
        """For each step, a job that waits whole, or else one that may have pods that wait."""
        waiting = Job.objects.exclude(~Q(phase=Phase.PENDING), reason="", diagnosis=None)
        phases = {
            key: phase
            for items in released
            for key, phase in waiting.filter(id__in=items.values("job")).values_list("id", "phase")
            if phase not in FINAL_PHASES
        }
        steps = {
            min(ids, key=lambda job: phases[job] != Phase.PENDING): step
            for step, items in self._items.items()
            if (ids := [item.job for item in items if item.job in phases])
        }
        found = Job.objects.select_related("diagnosis").defer("spec").in_bulk(steps)
        return {steps[key]: job for key, job in found.items()}


def describe_steps(flow: Flow, reader: Reader, with_items: bool = True) -> dict[str, dict[str, Any]]:
    """Describes each step by name, in an order in which the steps can run."""
    steps = outlines(flow)
    detail, rows = Details(flow, steps, reader), flow.steps.defer("definition", "dependents").in_bulk()
    items: dict[int, list[Item]] = defaultdict(list)
    earlier: dict[int, list[dict[str, str]]] = defaultdict(list)
    if with_items:
        items |= _listed_items(rows.values())
    for each in EarlierJob.objects.filter(step__flow=flow).order_by("id"):
        earlier[each.step_id].append({"id": str(each.job), "name": each.name})
    return {
        name: {
            "phase": step.phase,
            "message": detail(step),
            "dependsOn": step.depends_on,
            "when": step.when,
            "fansOut": step.fans_out,
            "outputs": rows[step.id].outputs,
            "retries": rows[step.id].retries,
            "itemCounts": by_phase(rows[step.id].item_counts),
            "items": [_describe_item(item) for item in items[step.id]],
            "earlierJobs": earlier[step.id],
            "startedAt": step.started_at,
            "finishedAt": step.finished_at,
        }
        for name, step in steps.items()
        if step.id in rows  # unless the flow has just been deleted
    }


def _listed_items(steps: Collection[Step]) -> dict[int, list[Item]]:
    """All the items of a list of ordinary length, and the first of any other fan-out."""
    items: dict[int, list[Item]] = defaultdict(list)
    whole = []
    for step in steps:
        size = step.total_items or 0
        shown = size if step.axis_names in ([], [LIST]) and size <= MOST_GATHERED else _FIRST_ITEMS
        if step.made_items == size <= shown:
            whole.append(step.id)
        else:
            items[step.id] = ItemTable(step)[:shown]
    for some in chunks(whole, 900):
        for item in Item.objects.filter(step__in=some).order_by("step", "index").defer("outputs"):
            items[item.step_id].append(item)
    return items


def _describe_item(item: Item) -> dict[str, Any]:
    return {key: getattr(item, key) for key in ("index", "value", "phase", "message", "jobs")}
