"""What a flow must be in itself, in our form or Volcano's. `services` checks it against its templates."""

from functools import partial
from typing import Any

from batchyard.jobs.admission.after import read_after
from batchyard.jobs.admission.files import read_code
from batchyard.jobs.spec import MAIL_CHOICES
from batchyard.manifests.durations import read_seconds
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import API_VERSION
from batchyard.manifests.metadata import dns_label
from batchyard.manifests.model import ObjectMeta
from batchyard.manifests.pod_template import check_unique_names
from batchyard.queues.admission import queue_name
from batchyard_jobflow.flows.for_each import MAX_ITEMS, admit_for_each
from batchyard_jobflow.flows.graph import check_graph
from batchyard_jobflow.flows.spec import FlowManifest, FlowPolicy, FlowSpec, StepSpec
from batchyard_jobflow.flows.step_jobs import sample_jobs
from batchyard_jobflow.job_templates.admission import read_head
from batchyard_jobflow.job_templates.parameters import read_parameters

MAX_STEPS = 5000
_PARALLELISM_OF_A_LIST = 5000

_FLOW_FIELDS = (
    "steps", "flows", "parameters", "policies", "queue", "jobRetainPolicy", "code", "after", "mail",
    "suspend",
)  # fmt: skip
_STEP_FIELDS = (
    "name", "template", "job", "parameters", "patch", "dependsOn", "when", "maxRetry", "backoff", "timeout",
    "forEach", "parallelism",
)  # fmt: skip


def admit_flow(manifest: Field) -> FlowManifest:
    metadata = read_head(manifest, is_run=True)
    spec = read_flow_spec(manifest["spec"], metadata)
    return {"apiVersion": API_VERSION, "kind": "JobFlow", "metadata": metadata, "spec": spec}


def read_flow_spec(spec: Field, metadata: ObjectMeta) -> FlowSpec:
    spec.required().only(*_FLOW_FIELDS)
    written = written_steps(spec)
    policies = _read_policies(spec["policies"])
    read = partial(_read_step, is_volcanos=bool(spec["flows"]), retries=sum(p["maxRetry"] for p in policies))
    steps = list(map(read, written))
    check_unique_names([each["name"] for each in written], "step")
    result: FlowSpec = {
        "parameters": read_parameters(spec["parameters"]),
        "policies": policies,
        "jobRetainPolicy": spec["jobRetainPolicy"].choice(("retain", "delete"), "retain"),
        "steps": steps,
    }
    if spec["queue"].text():
        result["queue"] = queue_name(spec["queue"])
    if spec["code"]:
        result["code"] = read_code(spec["code"])
    if after := read_after(spec["after"]):
        result["after"] = after
    if spec["mail"].text():
        result["mail"] = spec["mail"].choice(MAIL_CHOICES)
    if spec["suspend"].boolean():
        result["suspend"] = True
    for entry in spec["parameters"].items():
        if not entry["default"]:
            entry["default"].fail("is required: a flow starts when it is applied, with these values")
    check_graph(written, result)
    sample_jobs(written, result, metadata, templates={})
    return result


def written_steps(spec: Field) -> list[Field]:
    if spec["steps"] and spec["flows"]:
        spec["flows"].fail("is Volcano's name for steps; give one of the two")
    field = (spec["flows"] or spec["steps"]).required()
    if len(steps := field.items()) > MAX_STEPS:
        field.fail(f"has {len(steps):,} steps; the limit is {MAX_STEPS:,}")
    return steps


def _read_policies(field: Field) -> list[FlowPolicy]:
    policies: list[FlowPolicy] = []
    for entry in field.items():
        entry.only("event", "events", "action", "maxRetry")
        for event in entry["events"].items() or [entry["event"]]:
            event.required().choice(("TaskFailed",))
        if policies:
            entry.fail("duplicate event TaskFailed: an earlier policy has it")
        entry["action"].required().choice(("AbortJobFlow",))
        retries = entry["maxRetry"].integer()
        policies.append({"event": "TaskFailed", "action": "AbortJobFlow", "maxRetry": retries})
    return policies


def _read_step(step: Field, is_volcanos: bool, retries: int) -> StepSpec:
    name = dns_label(step.only(*_STEP_FIELDS)["name"])
    result: StepSpec = {
        "name": name,
        "dependsOn": _read_dependencies(step["dependsOn"]),
        "when": step["when"].choice(("success", "failure", "always"), "success"),
        "maxRetry": step["maxRetry"].integer(retries),
        "backoff": read_seconds(step["backoff"], 1),
    }
    if result["when"] == "failure" and not result["dependsOn"]:
        step["when"].fail(f"is failure, but step {name} depends on no step that could fail")
    if step["timeout"]:
        result["timeout"] = read_seconds(step["timeout"]) or step["timeout"].fail("must be more than 0")
    _add_work(result, step, name if is_volcanos else "")
    if step["forEach"]:
        result["forEach"] = admit_for_each(step["forEach"])
        if step["parallelism"] or not isinstance(result["forEach"], dict):
            result["parallelism"] = step["parallelism"].integer(_PARALLELISM_OF_A_LIST, 1, MAX_ITEMS)
    elif step["parallelism"]:
        step["parallelism"].fail("needs forEach")
    return result


def _read_dependencies(field: Field) -> list[str]:
    if isinstance(field.value, dict):
        field.only("targets", "probe").warn_of(["probe"])
        field = field["targets"]
    return list(dict.fromkeys(each.required().text() for each in field.items()))


def _add_work(result: StepSpec, step: Field, default_template: str) -> None:
    if step["job"]:
        for key in ("template", "parameters", "patch"):
            if step[key]:
                step[key].fail("is for a step that uses a template, but this one has a job of its own")
        result["job"] = _mapping(step["job"])
        return
    if not (step["template"] or default_template):
        step.fail(f"step {step['name'].text()} needs a template or a job")
    result["template"] = dns_label(step["template"], default_template)
    if parameters := _mapping(step["parameters"]):
        result["parameters"] = parameters
    if patch := _mapping(step["patch"].only("jobSpec")):
        _mapping(step["patch"]["jobSpec"])
        result["patch"] = patch


def _mapping(field: Field) -> dict[str, Any]:
    return {key: each.value for key, each in field.entries()}
