import secrets
from collections.abc import Sequence
from uuid import UUID

from batchyard.accounts.models import User
from batchyard.jobs.authorship import Credit, binding_on, check_authors
from batchyard.jobs.hooks import hooks_for
from batchyard.jobs.spec import (
    JobManifest,
)
from batchyard.jobs.submission import submit_jobs
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import Admitted, Applied, admit
from batchyard.queues.admission import DEFAULT_QUEUE
from batchyard_jobflow.declared import store
from batchyard_jobflow.job_templates.admission import is_volcanos, sample_job
from batchyard_jobflow.job_templates.parameters import values_for
from batchyard_jobflow.job_templates.rendering import (
    bound_spec,
    draft_job,
    fitting_name,
    namespace_of_jobs,
    render,
)
from batchyard_jobflow.job_templates.spec import JobTemplateManifest
from batchyard_jobflow.models import JobTemplate


def apply_templates(user: User, batch: list[Admitted[JobTemplateManifest]]) -> list[Applied]:
    return [store(JobTemplate, user, each, _queue_of(each))[1] for each in batch]


def job_from(user: User, template: JobTemplate, arguments: Field) -> Admitted[JobManifest]:
    arguments.only("name", "queue", "parameters")
    manifest = template.manifest
    values = values_for(manifest["spec"]["parameters"], arguments["parameters"])
    spec = render(bound_spec(Field(manifest)["spec"], values))
    if queue := arguments["queue"].text():
        spec["queue"] = queue
    draft = draft_job(Field(spec, ("spec",)), manifest["metadata"], is_volcanos(manifest))
    name = arguments["name"].text() or fitting_name(template.name, f"-{secrets.token_hex(3)}", draft)
    return named_job(user, draft, name, [credit_for(template)])


def submit_template(user: User, template: JobTemplate, arguments: Field) -> UUID:
    return submit_jobs(user, [job_from(user, template, arguments)])[0][0].id


def credit_for(template: JobTemplate) -> Credit:
    return Credit(template.author, f"template {template.name}")


def named_job(
    user: User, draft: Admitted[JobManifest], name: str, credits: Sequence[Credit] = ()
) -> Admitted[JobManifest]:
    """Names the draft, admits it as this user's job, hooks included, and checks its authors' permissions."""
    metadata = draft.manifest["metadata"]
    named = {**metadata, "name": name, "namespace": namespace_of_jobs(metadata)}
    manifest = {**draft.manifest, "metadata": named}
    job = admit(Field(manifest), ["Job"], hooks_for(user))
    check_authors(user, job, credits)
    return job._replace(has_other_authors=bool(binding_on(user, credits)))


def _queue_of(template: Admitted[JobTemplateManifest]) -> str:
    sample = sample_job(template.manifest, template.origin["spec"])
    return sample.manifest["spec"]["queue"] if sample else DEFAULT_QUEUE
