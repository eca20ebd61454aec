"""A flow's steps, as the API and the pages show them."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Q

from batchyard.jobs.models import Job
from batchyard.jobs.reasons import why_waiting
from batchyard.jobs.redaction import Reader
from batchyard.jobs.state import Phase
from batchyard_jobflow.models import OPEN_PHASES, EarlierJob, Flow, FlowPhase, Item, StepPhase

_NAMES_SHOWN = 5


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
        items = flow.items.filter(phase__in=OPEN_PHASES, is_held=False).order_by("step", "index")
        self._items: dict[int, list[Any]] = defaultdict(list)
        for item in items.values_list("step", "index", "phase", "job", "message", named=True):
            self._items[item.step].append(item)
        self._waiting = self._first_waiting_jobs()

    def __call__(self, step: Outline) -> str:
        if step.phase not in OPEN_PHASES:
            return step.message
        if names := [name for name in step.depends_on if self._steps[name].phase in OPEN_PHASES]:
            more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
            return f"it waits for {', '.join(names[:_NAMES_SHOWN])}{more}"
        items = self._items[step.id]
        if self._flow.phase == FlowPhase.SUSPENDED and not any(item.job for item in items):
            return "the flow is suspended"
        suspended = [item for item in items if item.phase == StepPhase.SUSPENDED]
        job = None if suspended else self._waiting.get(step.id)
        if job and (reason := why_waiting(job, self._reader).message):
            return reason
        noted = next((item for item in suspended or items if item.message), None)
        return (f"item {noted.index}: " * step.fans_out + noted.message) if noted else ""

    def _first_waiting_jobs(self) -> dict[int, Job]:
        """For each step, a job that waits whole, or else one that may have pods that wait."""
        jobs = Job.objects.filter(parent=self._flow.as_parent).unfinished()
        waiting = jobs.exclude(~Q(phase=Phase.PENDING), reason="", diagnosis=None)
        phases = dict(waiting.values_list("id", "phase"))
        steps = {
            min(ids, key=lambda job: phases[job] != Phase.PENDING): step
            for step, items in self._items.items()
            if (ids := [item.job for item in items if item.job in phases])
        }
        found = Job.objects.select_related("diagnosis").defer("spec").in_bulk(steps)
        return {steps[key]: job for key, job in found.items()}


def describe_steps(flow: Flow, reader: Reader) -> dict[str, dict[str, Any]]:
    """Describes each step by name, in an order in which the steps can run."""
    steps = outlines(flow)
    detail, outputs = Details(flow, steps, reader), dict(flow.steps.values_list("id", "outputs"))
    items: dict[int, list[Item]] = defaultdict(list)
    for item in flow.items.order_by("step", "index").defer("outputs"):
        items[item.step_id].append(item)
    earlier: dict[int, list[dict[str, str]]] = defaultdict(list)
    for each in EarlierJob.objects.filter(step__flow=flow).order_by("id"):
        earlier[each.step_id].append({"id": str(each.job), "name": each.name})
    return {
        name: {
            "phase": step.phase,
            "message": detail(step),
            "dependsOn": step.depends_on,
            "when": step.when,
            "fansOut": step.fans_out,
            "outputs": outputs.get(step.id, {}),
            "retries": sum(item.retries for item in items[step.id]),
            "items": [_describe_item(item) for item in items[step.id]],
            "earlierJobs": earlier[step.id],
            "startedAt": step.started_at,
            "finishedAt": step.finished_at,
        }
        for name, step in steps.items()
    }


def _describe_item(item: Item) -> dict[str, Any]:
    return {"value": item.value, "phase": item.phase, "message": item.message, "jobs": item.jobs}
