"""Has what failed in a flow run again. The caller holds the flow's lock, and advances it afterwards."""

from collections import Counter
from contextlib import suppress
from typing import Any

from django.db import IntegrityError, transaction
from django.utils import timezone

from batchyard.core.bulk import chunks
from batchyard.core.errors import Conflict, TooMany, Unavailable
from batchyard_jobflow.flows.items import hold_again
from batchyard_jobflow.flows.launching import Launcher
from batchyard_jobflow.flows.steps import settle_step
from batchyard_jobflow.models import AxisChunk, EarlierJob, Flow, FlowPhase, Halt, Item, Step, StepPhase

_NOT_COMPLETED = (StepPhase.FAILED, StepPhase.ABORTED)
_PLAN = ("axes", "parameter_names", "output_names", "total_items", "made_items", "item_counts", "retries")


def retry_flow(flow: Flow) -> None:
    if flow.phase in (FlowPhase.FAILED, FlowPhase.ABORTED):
        _restart(flow)
    elif steps := _steps_to_retry(flow):
        for step in steps:
            hold_again(step, step.items.filter(phase=StepPhase.FAILED))
            settle_step(flow, step, timezone.now())
        flow.message = flow.message if flow.step_counts[StepPhase.FAILED] else ""
    else:
        raise Conflict(
            f"flow {flow.name} is {flow.phase}; only a Failed or Aborted flow can be retried, "
            "or the failed items of a step that is under way"
        )


def give_resources(flow: Flow, resources: dict[str, Any]) -> None:
    """Sets the resources of the further jobs of the steps that a retry is for.

    One job of each step is submitted and rolled back, so that a refusal comes now and not for every item.
    """
    launcher = Launcher(flow)
    for step in _steps_to_retry(flow):
        step.resources |= resources
        step.save(update_fields=["resources"])
        if item := step.items.filter(phase__in=_NOT_COMPLETED).exclude(jobs=[]).first():
            with suppress(TooMany, Unavailable), transaction.atomic():
                launcher.launch(step, item)
                transaction.set_rollback(True)


def _steps_to_retry(flow: Flow) -> list[Step]:
    if flow.finished_at:
        return list(flow.steps.filter(phase__in=_NOT_COMPLETED))
    under_way = () if flow.halt else flow.steps.filter(open_items__gt=0)
    return [step for step in under_way if step.item_counts.get(StepPhase.FAILED)]


def _restart(flow: Flow) -> None:
    phases = Counter(step.phase for step in _reset_steps(flow))
    flow.counts = {phase.value: phases[phase] for phase in StepPhase}
    flow.phase, flow.halt, flow.message, flow.finished_at = FlowPhase.PENDING, Halt.NONE, "", None
    try:
        with transaction.atomic():
            flow.save()
    except IntegrityError:
        raise Conflict(f"a later flow named {flow.name} has not finished; wait for it or abort it") from None


def _reset_steps(flow: Flow) -> list[Step]:
    """Resets the steps that did not complete, and all that come after them, so that they run again."""
    steps = {step.name: step for step in flow.steps.order_by("id")}
    again: dict[str, Step] = {}
    for step in steps.values():
        before = [steps[name] for name in step.definition["dependsOn"]]
        awaited = sum(each.name in again for each in before)
        if awaited or not (step.phase == StepPhase.COMPLETED or step.is_untaken):
            again[step.name] = step
            step.phase, step.awaited, step.is_untaken = StepPhase.PENDING, awaited, False
            step.message, step.culprit, step.outputs = "", "", {}
            step.started_at = step.finished_at = None
            step.unmet = next((each.name for each in before if each.is_untaken), "")
            step.save()
    for stale in chunks((step.id for step in again.values() if step.awaited), 900):
        _drop_items(stale)
    return list(steps.values())


def _drop_items(steps: list[int]) -> None:
    """These steps start afresh, since what their items came from may change."""
    items = Item.objects.filter(step__in=steps)
    earlier = [
        EarlierJob(step_id=step, job=each["id"], name=each["name"])
        for step, jobs in items.order_by("step", "index").values_list("step", "jobs")
        for each in jobs
    ]
    EarlierJob.objects.bulk_create(earlier, batch_size=300)
    items.delete()
    AxisChunk.objects.filter(step__in=steps).delete()
    Step.objects.filter(id__in=steps).update(**{name: getattr(Step(), name) for name in _PLAN})
