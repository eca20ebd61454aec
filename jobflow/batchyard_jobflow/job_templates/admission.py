"""A template is kept as it was written: its defaults depend on the values that it is given."""

from collections.abc import Mapping
from typing import Any

from batchyard.jobs.spec import JobManifest
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import API_VERSION, Admitted
from batchyard.manifests.metadata import MAX_LABEL, dns_label, read_metadata, read_name
from batchyard.manifests.model import ObjectMeta
from batchyard_jobflow.job_templates.parameters import Unknown, read_parameters, sample_value
from batchyard_jobflow.job_templates.rendering import bound_spec, despite_unknowns, draft_job, render
from batchyard_jobflow.job_templates.spec import JobTemplateManifest


def admit_template(manifest: Field) -> JobTemplateManifest:
    metadata, spec = read_head(manifest), manifest["spec"].required()
    parameters = read_parameters(spec["parameters"])
    admitted: JobTemplateManifest = {
        "apiVersion": manifest["apiVersion"].text(),  # Volcano's jobs have defaults of their own
        "kind": "JobTemplate",
        "metadata": metadata,
        "spec": spec.value | {"parameters": parameters},
    }
    sample_job(admitted, spec)
    return admitted


def read_head(manifest: Field, longest: int = MAX_LABEL, is_run: bool = False) -> ObjectMeta:
    """The metadata of a template, a flow or a schedule. Only a run's name may be generated."""
    metadata = manifest.only("apiVersion", "kind", "metadata", "spec", "status")["metadata"]
    named: ObjectMeta = read_name(metadata) if is_run else {"name": dns_label(metadata["name"])}
    if len(name := named["name"]) > longest:
        metadata["name"].fail(f"has {len(name)} characters; the limit is {longest}")
    return read_metadata(metadata, name) | named | {"namespace": dns_label(metadata["namespace"], "default")}


def is_volcanos(manifest: Mapping[str, Any]) -> bool:
    return bool(manifest["apiVersion"] != API_VERSION)


def sample_job(template: JobTemplateManifest, spec: Field) -> Admitted[JobManifest] | None:
    """The template's job with default values. None if only real values can show whether it is valid."""

    def draft(unknown: Unknown) -> Admitted[JobManifest]:
        values = {each["name"]: sample_value(each, unknown) for each in template["spec"]["parameters"]}
        rendered = spec.holding(render(bound_spec(spec, values)))
        return draft_job(rendered, template["metadata"], is_volcanos(template))

    return despite_unknowns(draft)
