"""The job that a step stands for, given what its references mean."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from batchyard.core.errors import Invalid
from batchyard.jobs.spec import (
    JobManifest,
)
from batchyard.manifests.field import Field, nearest, show
from batchyard.manifests.kinds import Admitted
from batchyard.manifests.model import ObjectMeta
from batchyard_jobflow.flows.spec import FlowSpec, StepSpec
from batchyard_jobflow.job_templates.admission import is_volcanos
from batchyard_jobflow.job_templates.parameters import Unknown, read_json, values_for
from batchyard_jobflow.job_templates.references import Lookup, as_text, bind, references_in, resolve
from batchyard_jobflow.job_templates.rendering import bound_spec, despite_unknowns, draft_job, patched, render
from batchyard_jobflow.job_templates.spec import JobTemplateManifest

MAX_ITEMS = 5000


def step_job(
    step: Field, template: JobTemplateManifest | None, lookup: Lookup, namespace: str, queue: str
) -> Admitted[JobManifest]:
    """`queue` is the flow's, for a job that names none."""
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
    if queue and not bound.get("queue"):
        bound["queue"] = queue
    metadata = {**metadata, "namespace": namespace}
    return draft_job(place.holding(render(bound)), metadata, bool(template and is_volcanos(template)))


def items_of(step: Field, lookup: Lookup) -> list[Any]:
    items = resolve(step["forEach"], lookup)
    if isinstance(items, Unknown):
        return [items]
    listed = read_json(items) if isinstance(items, str) else items
    if not isinstance(listed, list):
        step["forEach"].fail(f"must be a list, not {show(items)}")
    if len(listed) > MAX_ITEMS:
        step["forEach"].fail(f"has {len(listed):,} items; the limit is {MAX_ITEMS:,}")
    return listed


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

        item = next(iter(items_of(step, lookup)), unknown) if step["forEach"] else None
        return step_job(step, template, lookup, metadata["namespace"], spec.get("queue", ""))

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
