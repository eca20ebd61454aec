"""The job that a step stands for, given what its references mean."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from batchyard.core.errors import Invalid
from batchyard.jobs.spec import (
    JobManifest,
    JobSpec,
)
from batchyard.manifests.field import Field, nearest
from batchyard.manifests.kinds import Admitted
from batchyard.manifests.model import ObjectMeta
from batchyard_jobflow.flows.for_each import item_value, read_fan_out
from batchyard_jobflow.flows.spec import FlowSpec, StepSpec
from batchyard_jobflow.job_templates.admission import is_volcanos
from batchyard_jobflow.job_templates.parameters import Unknown, values_for
from batchyard_jobflow.job_templates.references import Lookup, as_text, bind, references_in, resolve
from batchyard_jobflow.job_templates.rendering import bound_spec, despite_unknowns, draft_job, patched, render
from batchyard_jobflow.job_templates.spec import JobTemplateManifest

JOB_DEFAULTS = ("queue", "code")


def step_job(
    step: Field,
    template: JobTemplateManifest | None,
    lookup: Lookup,
    given_metadata: Mapping[str, Any],
    defaults: Mapping[str, Any],
) -> Admitted[JobManifest]:
    """`given_metadata` and `defaults` are the flow's. A default is for a job that names none."""
    metadata: Mapping[str, Any]
    if template is None:
        place, metadata, bound = step["job"], {}, bind(step["job"], lookup)
    else:
        given = _arguments(step["parameters"], lookup)
        values = values_for(template["spec"]["parameters"], given)
        patch = step["patch"]["jobSpec"]
        place, metadata = patch if patch else step["template"], template["metadata"]
        bound = bound_spec(step["template"].holding(template["spec"]), values)
        bound = patched(bound, bind(patch, lookup) or {})
    bound |= {key: defaults[key] for key in JOB_DEFAULTS if defaults.get(key) and not bound.get(key)}
    metadata = patched(metadata, given_metadata)
    return draft_job(place.holding(render(bound)), metadata, bool(template and is_volcanos(template)))


def add_variables(spec: JobSpec, variables: Mapping[str, str]) -> None:
    """They come first, so that a container's own variables can refer to them. They replace none."""
    pods = (task["template"]["spec"] for task in spec["tasks"]) if variables else ()
    for container in (each for pod in pods for each in (*pod.get("initContainers", ()), *pod["containers"])):
        own = container.get("env", [])
        taken = {each["name"] for each in own}
        added = ((name, text.replace("$", "$$")) for name, text in variables.items() if name not in taken)
        container["env"] = [*({"name": name, "value": value} for name, value in added), *own]


def is_sweep(spec: FlowSpec) -> bool:
    return len(spec["steps"]) == 1 and isinstance(spec["steps"][0].get("forEach"), dict)


def metadata_for_jobs(spec: FlowSpec, metadata: ObjectMeta) -> dict[str, Any]:
    """A sweep stands for its jobs, so they get its labels and annotations."""
    keys = ("namespace", "labels", "annotations") if is_sweep(spec) else ("namespace",)
    return {key: each for key, each in metadata.items() if key in keys}


def part_of_item(item: Any, name: str, place: Field) -> Any:
    for key in name.split(".")[1:] if not isinstance(item, Unknown) else ():
        if not isinstance(item, dict) or key not in item:
            hint = nearest(key, item) if isinstance(item, dict) else ""
            place.fail(f"refers to {name}, but the item has no {key}{hint}")
        item = item[key]
    return item


def sample_jobs(
    written: list[Field], spec: FlowSpec, metadata: ObjectMeta, templates: Mapping[str, JobTemplateManifest]
) -> list[tuple[StepSpec, Admitted[JobManifest] | None]]:
    """Each distinct step that is inline or has its template here, with its job if that can be told."""
    values = {f"params.{each['name']}": each["default"] for each in spec["parameters"]}
    values["flow.name"] = metadata["name"]

    def sample(step: Field, template: JobTemplateManifest | None, unknown: Unknown) -> Admitted[JobManifest]:
        def lookup(name: str, place: Field) -> Any:
            if name.partition(".")[0] == "item":
                return part_of_item(item, name, place)
            return int(unknown) if name == "index" else values.get(name, unknown)

        item = None
        if step["forEach"]:
            axes = read_fan_out(step, lookup).axes
            item = item_value(list(axes), [next(iter(each), unknown) for each in axes.values()])
        return step_job(step, template, lookup, metadata_for_jobs(spec, metadata), spec)

    samples: dict[str, tuple[StepSpec, Admitted[JobManifest] | None]] = {}
    for field, step in zip(written, spec["steps"], strict=True):
        work = json.dumps([step.get(key) for key in ("job", "template", "parameters", "patch", "forEach")])
        if work in samples or ("template" in step and step["template"] not in templates):
            continue
        check = partial(sample, field, templates.get(step.get("template", "")))
        has_unknowns = any(name not in values for name, _ in references_in(field))
        try:
            samples[work] = step, despite_unknowns(check) if has_unknowns else check(Unknown("1"))
        except Invalid as fault:
            named = (
                each._replace(message=f"{each.message} (step {step['name']})") for each in fault.problems
            )
            raise Invalid(*named) from None
    return list(samples.values())


def _arguments(written: Field, lookup: Lookup) -> Field:
    """A fraction that comes by reference has lost no digits to YAML, so it may serve as text too."""
    values = resolve(written, lookup) or {}
    for name, field in written.entries():
        if isinstance(field.value, str) and isinstance(values[name], float):
            values[name] = as_text(values[name])
    return written.holding(values)
