"""Turns a job's spec whose references are bound into one that admission can read."""

from collections.abc import Callable, Mapping
from typing import Any, cast

from batchyard.core.errors import Invalid
from batchyard.jobs.admission import read_job_spec
from batchyard.jobs.spec import JobManifest
from batchyard.manifests.field import Field, Filled
from batchyard.manifests.kinds import API_VERSION, Admitted
from batchyard.manifests.metadata import MAX_LABEL
from batchyard.manifests.model import ObjectMeta
from batchyard.queues.rules import SHARED_NAMESPACE
from batchyard_jobflow.job_templates.commands import with_values_as_data
from batchyard_jobflow.job_templates.parameters import Unknown, parameter_value
from batchyard_jobflow.job_templates.references import Composed, bind


def bound_spec(spec: Field, values: dict[str, Any]) -> Any:
    """A template's job spec, with its references bound to these parameter values."""
    job = spec.holding({key: each.value for key, each in spec.entries() if key != "parameters"})
    return bind(job, lambda name, place: parameter_value(values, name, place))


def render(bound: Any, key: str = "") -> Any:
    if isinstance(bound, Composed):
        return Filled(bound.text)
    if isinstance(bound, list):
        return [render(each, key) for each in bound]
    if not isinstance(bound, dict):
        return bound
    if key in ("containers", "initContainers"):
        bound = with_values_as_data(bound)
    return {name: render(each, name) for name, each in bound.items()}


def patched(spec: Any, patch: Any) -> Any:
    """Mappings merge, a null removes, and lists of named things merge by name."""
    if isinstance(spec, dict) and isinstance(patch, dict):
        merged = spec | {key: patched(spec.get(key), each) for key, each in patch.items()}
        return {key: each for key, each in merged.items() if key not in patch or each is not None}
    if patch and _are_named(spec) and _are_named(patch):
        changes = {each["name"]: each for each in patch}
        kept = [patched(each, changes.pop(each["name"], {})) for each in spec]
        return kept + list(changes.values())
    return patch


def draft_job(spec: Field, metadata: Mapping[str, Any], is_volcanos: bool) -> Admitted[JobManifest]:
    """Admits a job that has no name yet. Errors point at `spec`, wherever in a manifest that stands."""
    manifest: JobManifest = {
        "apiVersion": API_VERSION,
        "kind": "Job",
        "metadata": cast(ObjectMeta, metadata),  # the caller adds the name
        "spec": read_job_spec(spec.required(), Field(metadata), is_volcanos),
    }
    return Admitted(manifest, _Around(spec, namespace_of_jobs(metadata)))


def namespace_of_jobs(metadata: Mapping[str, Any]) -> str | None:
    """The namespace for the jobs of a template, flow or schedule. None leaves it to each job's queue."""
    return None if (namespace := metadata.get("namespace")) == SHARED_NAMESPACE else namespace


def fitting_name(stem: str, suffix: str, draft: Admitted[JobManifest]) -> str:
    """Shortened where its pods' host names would be too long."""
    tasks = draft.manifest["spec"]["tasks"]
    room = MAX_LABEL - len(suffix) - max(len(f"-{task['name']}-{task['replicas']}") for task in tasks)
    return stem[: max(1, room)].rstrip("-") + suffix


def despite_unknowns(draft: Callable[[Unknown], Admitted[JobManifest]]) -> Admitted[JobManifest] | None:
    """A fault that is the same for two stand-ins does not come from them. Others wait for the start.

    So does a job whose queue or priority class comes from them, since those are looked up by name.
    """
    jobs, faults = [], []
    for unknown in (Unknown("1"), Unknown("2")):
        try:
            jobs.append(draft(unknown))
        except Invalid as fault:
            faults.append(fault)
    if not jobs and faults[0].problems == faults[1].problems:
        raise faults[0]
    names = {(job.manifest["spec"]["queue"], job.manifest["spec"].get("priorityClassName")) for job in jobs}
    return jobs[0] if len(names) == 1 else None


def _are_named(items: Any) -> bool:
    return isinstance(items, list) and all(
        isinstance(each, dict) and isinstance(each.get("name"), str) for each in items
    )


class _Around(Field):
    """The job manifest around a spec that is written inside another kind."""

    def __init__(self, spec: Field, namespace: str | None) -> None:
        manifest = {"metadata": {"namespace": namespace}, "spec": spec.value}
        super().__init__(manifest, spec.path[:-1], spec.document)
        self._spec = spec

    def __getitem__(self, key: str) -> Field:
        return self._spec if key == "spec" else super().__getitem__(key)
