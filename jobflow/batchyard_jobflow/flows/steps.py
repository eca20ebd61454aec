"""Moves steps through their phases. The cost of each move does not depend on the size of the flow."""

from datetime import datetime
from itertools import islice
from typing import Any

from django.db.models import F

from batchyard.core.bulk import chunks
from batchyard_jobflow.models import Flow, Halt, Item, Step, StepPhase

_KEYS_GATHERED = 100  # items may each have keys of their own; further ones are gathered when referred to


def is_halted(flow: Flow, step: Step) -> bool:
    return flow.halt == Halt.ALL or (flow.halt == Halt.MOST and step.definition["when"] != "always")


def reason_to_skip(flow: Flow, step: Step) -> str:
    """Why to skip a step whose dependencies have all ended. Empty if the step is to run."""
    when = step.definition["when"]
    if when == "success" and step.culprit:
        return f"step {step.culprit} did not complete"
    if is_halted(flow, step):
        return "the flow was aborted"
    if when == "success" and step.unmet:
        return f"step {step.unmet} was skipped"
    return "no step before it failed" if when == "failure" and not step.culprit else ""


def open_step(flow: Flow, step: Step, values: list[Any], now: datetime) -> None:
    """Items that completed before the flow was retried stay as they are."""
    done = set(step.items.filter(phase=StepPhase.COMPLETED).values_list("index", flat=True))
    earlier = step.items.exclude(phase=StepPhase.COMPLETED)
    if jobs := dict(earlier.values_list("index", "jobs")):
        earlier.delete()
    items = [
        Item(flow=flow, step=step, index=index, value=value, jobs=jobs.get(index, []), is_held=True)
        for index, value in enumerate(values)
        if index not in done
    ]
    for item in items[: step.definition.get("parallelism", 1)]:
        item.is_held, item.start_at = False, now
    Item.objects.bulk_create(items, batch_size=500)
    step.awaited, step.open_items = None, len(items)
    step.save(update_fields=["awaited", "open_items"])
    if not items:
        conclude_step(flow, step, now)


def note_start(flow: Flow, step: Step, at: datetime) -> None:
    flow.started_at = flow.started_at or at
    if not step.started_at:
        step.started_at = at
        save_open_step(flow, step)


def save_open_step(flow: Flow, step: Step) -> None:
    """A step is Suspended when none of its items can go on until somebody resumes a job."""
    under_way = min(step.open_items, step.definition.get("parallelism", 1))
    if step.suspended_items >= under_way:
        _enter(flow, step, StepPhase.SUSPENDED)
    else:
        _enter(flow, step, StepPhase.RUNNING if step.started_at else StepPhase.PENDING)
    step.save(update_fields=["phase", "started_at", "open_items", "suspended_items"])


def conclude_step(flow: Flow, step: Step, now: datetime) -> None:
    """Ends a step whose items have all ended, and gathers their outputs."""
    items = list(step.items.order_by("index").only("step", "index", "phase", "message", "outputs"))
    if "forEach" in step.definition:  # an item that did not complete has none, and hides no other's
        keys = dict.fromkeys(key for item in items for key in item.outputs)
        step.outputs = {
            key: [item.outputs.get(key) for item in items] for key in islice(keys, _KEYS_GATHERED)
        }
    else:
        step.outputs = items[0].outputs
    if worst := next(
        (item for phase in (StepPhase.FAILED, StepPhase.ABORTED) for item in items if item.phase == phase),
        None,
    ):
        end_step(flow, step, StepPhase(worst.phase), about(step, worst), now)
    else:
        end_step(flow, step, StepPhase.COMPLETED, "", now)


def about(step: Step, item: Item) -> str:
    return f"item {item.index}: {item.message}" if "forEach" in step.definition else item.message


def end_step(flow: Flow, step: Step, phase: StepPhase, message: str, now: datetime) -> None:
    _enter(flow, step, phase)
    step.message, step.finished_at, step.awaited = message, now, None
    step.is_untaken = phase == StepPhase.SKIPPED and not step.culprit and not flow.halt
    step.save()
    changes: dict[str, Any] = {"awaited": F("awaited") - 1}
    if phase != StepPhase.COMPLETED:
        changes["unmet"] = step.name
        if culprit := step.culprit if phase == StepPhase.SKIPPED else step.name:
            changes["culprit"] = culprit
    for names in chunks(step.dependents, 900):
        flow.steps.filter(name__in=names).update(**changes)


def _enter(flow: Flow, step: Step, phase: StepPhase) -> None:
    flow.counts[step.phase] -= 1
    flow.counts[phase.value] = flow.step_counts[phase] + 1
    step.phase = phase.value
