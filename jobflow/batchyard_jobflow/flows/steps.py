"""Moves steps through their phases. The cost of each move does not depend on the size of the flow."""

from datetime import datetime
from typing import Any

from django.db.models import F

from batchyard.core.bulk import chunks
from batchyard_jobflow.flows import items
from batchyard_jobflow.flows.for_each import FanOut
from batchyard_jobflow.models import ABORTED_MESSAGE, Flow, Halt, Item, Step, StepPhase

MOST_GATHERED = 5000  # the outputs of a step with more items are gathered only when they are referred to

_PROGRESS = (
    "phase", "started_at", "output_names", "made_items", "item_counts", "open_items", "held_items",
    "waiting_items", "retries",
)  # fmt: skip


def is_halted(flow: Flow, step: Step) -> bool:
    return flow.halt == Halt.ALL or (flow.halt == Halt.MOST and step.definition["when"] != "always")


def reason_to_skip(flow: Flow, step: Step) -> str:
    """Why to skip a step whose dependencies have all ended. Empty if the step is to run."""
    when = step.definition["when"]
    if when == "success" and step.culprit:
        return f"step {step.culprit} did not complete"
    if is_halted(flow, step):
        return ABORTED_MESSAGE
    if when == "success" and step.unmet:
        return f"step {step.unmet} was skipped"
    return "no step before it failed" if when == "failure" and not step.culprit else ""


def open_step(flow: Flow, step: Step, fan_out: FanOut | None, now: datetime) -> None:
    items.plan_items(step, fan_out)
    step.awaited = None
    step.save()
    settle_step(flow, step, now)


def reopen_step(flow: Flow, step: Step, now: datetime) -> None:
    """Items that completed before the flow was retried stay as they are."""
    items.hold_again(step, step.items.exclude(phase=StepPhase.COMPLETED))
    step.awaited = None
    step.save()
    settle_step(flow, step, now)


def settle_step(flow: Flow, step: Step, now: datetime) -> None:
    """Saves a step whose items have changed. It releases more of them, or ends if they all have."""
    if flow.is_sweep:
        flow.item_counts = step.item_counts
    if not step.open_items:
        _conclude_step(flow, step, now)
        return
    items.release_items(step, now)
    # A step is Suspended when none of its items can go on until somebody resumes a job.
    if step.item_counts.get(StepPhase.SUSPENDED, 0) >= step.open_items - step.held_items:
        _enter(flow, step, StepPhase.SUSPENDED)
    else:
        _enter(flow, step, StepPhase.RUNNING if step.started_at else StepPhase.PENDING)
    step.save(update_fields=_PROGRESS)


def _conclude_step(flow: Flow, step: Step, now: datetime) -> None:
    if (step.total_items or 0) <= MOST_GATHERED and step.output_names:
        written = item_outputs(step)
        gathered = {key: [each.get(key) for each in written] for key in step.output_names}
        step.outputs = gathered if "forEach" in step.definition else written[0]
    for phase in (StepPhase.FAILED, StepPhase.ABORTED):
        if step.item_counts.get(phase):
            first = step.items.filter(phase=phase).order_by("index").first()
            end_step(flow, step, phase, about(step, first) if first else ABORTED_MESSAGE, now)
            return
    end_step(flow, step, StepPhase.COMPLETED, "", now)


def item_outputs(step: Step) -> list[dict[str, Any]]:
    """In the order of the items. One that did not complete has none, and hides no other's."""
    return [*step.items.order_by("index").values_list("outputs", flat=True), *[{}] * step.unmade_items]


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
