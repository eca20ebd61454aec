"""Submits the job for one attempt at a step's item, as the flow's owner."""

import secrets
from typing import Any
from uuid import UUID

from batchyard.accounts.models import User
from batchyard.core.errors import Conflict, Forbidden
from batchyard.custom_resources.users import is_disabled
from batchyard.jobs.authorship import Credit
from batchyard.jobs.submission import submit_jobs
from batchyard.manifests.field import Field, nearest
from batchyard_jobflow.flows.step_jobs import items_of, part_of_item, step_job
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

    def items_of(self, step: Step) -> list[Any]:
        return items_of(Field(step.definition), self._look_up) if "forEach" in step.definition else [None]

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
        draft = step_job(Field(definition), template, lookup, flow.namespace, self._input("queue"))

        credits = self._credits_for(definition.get("template", ""))

        def submit(suffix: str) -> tuple[UUID, str]:
            name = fitting_name(f"{flow.name}-{step.name}", suffix, draft)
            job = named_job(flow.owner, draft, name, credits)
            return submit_jobs(flow.owner, [job], parent=flow.as_parent)[0][0].id, name

        index = f"-{item.index}" if "forEach" in definition else ""
        try:
            return submit(index)
        except Conflict:  # the name is another job's, which is nothing to this flow
            return submit(f"{index}-{secrets.token_hex(3)}")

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
        items = list(step.items.order_by("index").values_list("phase", "outputs")) if fans_out else []
        if not items and step.phase != StepPhase.COMPLETED:
            place.fail(f"step {step.name} is {step.phase}, so it has no output {key}")
        written = [outputs for phase, outputs in items if phase == StepPhase.COMPLETED]
        if fans_out and (not written or any(key in each for each in written)):
            return step.outputs.setdefault(key, [outputs.get(key) for _, outputs in items])
        return place.fail(f"step {step.name} wrote no output {key}{nearest(key, step.outputs)}")

    def _step(self, name: str) -> Step:
        if name not in self._steps:
            self._steps[name] = self._flow.steps.defer("definition", "dependents").get(name=name)
        return self._steps[name]

    def _input(self, key: str) -> Any:
        if key not in self._inputs:
            self._inputs[key] = self._flow.inputs.values_list("content", flat=True).get(key=key)
        return self._inputs[key]
