"""A flow's steps, as the API and the pages show them."""

from collections import defaultdict
from typing import Any

from batchyard.jobs.models import Job
from batchyard.jobs.reasons import why_waiting
from batchyard.jobs.redaction import Reader
from batchyard_jobflow.flows.steps import about
from batchyard_jobflow.models import OPEN_PHASES, Flow, FlowPhase, Item, Step

_NAMES_SHOWN = 5


def describe_steps(flow: Flow, reader: Reader) -> dict[str, dict[str, Any]]:
    """Describes each step by name, in an order in which the steps can run."""
    items: dict[int, list[Item]] = defaultdict(list)
    for item in flow.items.order_by("step", "index").defer("outputs"):
        items[item.step_id].append(item)
    jobs = Job.objects.filter(parent=flow.as_parent).unfinished().select_related("diagnosis").defer("spec")
    reasons = {job.id: why_waiting(job, reader).message for job in jobs}
    steps = {step.name: step for step in flow.steps.order_by("id").defer("dependents")}

    def detail(step: Step) -> str:
        if step.phase not in OPEN_PHASES:
            return step.message
        if step.awaited:
            names = [name for name in step.definition["dependsOn"] if steps[name].phase in OPEN_PHASES]
            more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
            return f"it waits for {', '.join(names[:_NAMES_SHOWN])}{more}"
        if flow.phase == FlowPhase.SUSPENDED and not any(item.job for item in items[step.id]):
            return "the flow is suspended"
        waits = (reasons.get(item.job) for item in items[step.id] if item.job)
        notes = (about(step, item) for item in items[step.id] if item.message)
        return next(filter(None, waits), next(notes, ""))

    return {
        name: {
            "phase": step.phase,
            "message": detail(step),
            "dependsOn": step.definition["dependsOn"],
            "when": step.definition["when"],
            "fansOut": "forEach" in step.definition,
            "outputs": step.outputs,
            "retries": sum(item.retries for item in items[step.id]),
            "items": [_describe_item(item) for item in items[step.id]],
            "startedAt": step.started_at,
            "finishedAt": step.finished_at,
        }
        for name, step in steps.items()
    }


def _describe_item(item: Item) -> dict[str, Any]:
    return {"value": item.value, "phase": item.phase, "message": item.message, "jobs": item.jobs}
