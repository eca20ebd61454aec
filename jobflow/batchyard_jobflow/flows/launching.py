"""Submits the job for one attempt at a step's item, as the flow's owner."""

import secrets
from functools import cached_property
from typing import Any
from uuid import UUID

from batchyard.accounts.models import User
from batchyard.core.errors import Conflict, Forbidden, TooMany
from batchyard.custom_resources.users import is_disabled
from batchyard.jobs.admission.edits import edited_spec
from batchyard.jobs.authorship import Credit
from batchyard.jobs.models import Job
from batchyard.jobs.submission import submit_jobs
from batchyard.jobs.waiting_limits import check_waiting_limits
from batchyard.manifests.field import Field, nearest
from batchyard.queues.policy import current_policy
from batchyard_jobflow.flows.for_each import FanOut, read_fan_out, variables_of
from batchyard_jobflow.flows.items import TRUE
from batchyard_jobflow.flows.step_jobs import (
    JOB_DEFAULTS,
    add_variables,
    part_of_item,
    step_job,
)
from batchyard_jobflow.flows.steps import item_outputs
from batchyard_jobflow.job_templates.rendering import fitting_name
from batchyard_jobflow.job_templates.services import named_job
from batchyard_jobflow.models import Flow, Item, Step, StepPhase


class Launcher:
    """Submits a flow's jobs in one transaction. Steps refer only to what has ended, so reads are cached."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._inputs: dict[str, Any] = {}
        self._steps: dict[str, Step] = {}
        self._credits: dict[str, list[Credit]] = {}

    def fan_out(self, step: Step) -> FanOut | None:
        if "forEach" not in step.definition:
            return None
        for_each = self._input(f"forEach/{step.name}")
        written = Field(step.definition | {"forEach": for_each})
        return read_fan_out(written, self._look_up)

    def has_one_queue(self, step: Step) -> bool:
        """Whether all its items are sure to go to the same."""
        definition = step.definition
        specs = [definition.get("job"), definition.get("patch", {}).get("jobSpec")]
        if "template" in definition:
            specs.append(self._input(f"template/{definition['template']}")["spec"])
        return not any("${{" in str(spec.get("queue")) for spec in specs if spec)

    def launch(self, step: Step, item: Item) -> tuple[UUID, str]:
        flow, definition = self._flow, step.definition
        if is_disabled(flow.owner):
            raise Forbidden(f"the account of {flow.owner.username} is disabled")

        def lookup(name: str, place: Field) -> Any:
            if name.partition(".")[0] == "item":
                return part_of_item(item.value, name, place)
            return item.index if name == "index" else self._look_up(name, place)

        template = self._input(f"template/{definition['template']}") if "template" in definition else None
        metadata = {"namespace": flow.namespace} | (self._input("metadata") if flow.is_sweep else {})
        draft = step_job(Field(definition), template, lookup, metadata, self._defaults)
        if step.resources:
            draft.manifest["spec"] = edited_spec(draft.manifest["spec"], Field(step.resources))
        spec = draft.manifest["spec"]
        add_variables(spec, variables_of(step.axis_names, item.index, item.value, step.total_items or 0))
        if "forEach" in definition:
            self._leave_room(step, spec["queue"])
        credits = self._credits_for(definition.get("template", ""))

        def submit(suffix: str) -> tuple[UUID, str]:
            name = fitting_name(flow.name if flow.is_sweep else f"{flow.name}-{step.name}", suffix, draft)
            job = named_job(flow.owner, draft, name, credits)
            return submit_jobs(flow.owner, [job], parent=flow.as_parent)[0][0].id, name

        index = f"-{item.index}" if "forEach" in definition else ""
        try:
            return submit(index)
        except Conflict:  # the name is another job's, which is nothing to this flow
            return submit(f"{index}-{secrets.token_hex(3)}")

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        return dict(self._flow.inputs.filter(key__in=JOB_DEFAULTS).values_list("key", "content"))

    def _leave_room(self, step: Step, queue: str) -> None:
        """A fan-out leaves half of a limit on waiting jobs to other work, but may have one job waiting."""
        tree = current_policy().tree
        try:
            check_waiting_limits(tree, self._flow.owner, [queue] * (queue in tree), leaves_half=True)
        except TooMany:
            own = Job.objects.filter(id__in=step.items.filter(is_waiting=TRUE).values("job"))
            if queue in own.values_list("queue", flat=True):
                raise

    def _credits_for(self, template: str) -> list[Credit]:
        if template not in self._credits:
            texts = {"manifest": f"flow {self._flow.name}", f"template/{template}": f"template {template}"}
            self._credits[template] = [
                Credit(author, texts[key])
                for key, ids in self._flow.inputs.filter(key__in=texts).values_list("key", "authors")
                for author in User.objects.filter(id__in=ids)
            ]
        return self._credits[template]

    def _look_up(self, name: str, place: Field) -> Any:
        match name.split(".", 3):
            case ["flow", fact]:
                return str(getattr(self._flow, fact))
            case ["steps", other, "outputs", key]:
                return self._output(self._step(other), key, place)
            case ["steps", other, fact]:
                return getattr(self._step(other), fact)
        return self._input(name)

    def _output(self, step: Step, key: str, place: Field) -> Any:
        if key in step.outputs:
            return step.outputs[key]
        fans_out = "forEach" in step.definition and step.phase != StepPhase.SKIPPED
        written = item_outputs(step) if fans_out else []
        if not written and step.phase != StepPhase.COMPLETED:
            place.fail(f"step {step.name} is {step.phase}, so it has no output {key}")
        if fans_out and (
            not step.item_counts.get(StepPhase.COMPLETED) or any(key in each for each in written)
        ):
            return step.outputs.setdefault(key, [each.get(key) for each in written])
        return place.fail(f"step {step.name} wrote no output {key}{nearest(key, step.output_names)}")

    def _step(self, name: str) -> Step:
        if name not in self._steps:
            self._steps[name] = self._flow.steps.defer("definition", "dependents", "outputs").get(name=name)
        return self._steps[name]

    def _input(self, key: str) -> Any:
        if key not in self._inputs:
            self._inputs[key] = self._flow.inputs.values_list("content", flat=True).get(key=key)
        return self._inputs[key]
