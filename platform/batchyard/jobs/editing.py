"""The command `edit`, for `management.change_job`. Its result is admitted as a new job would be."""

from collections.abc import Callable
from datetime import datetime

from batchyard.accounts.models import User
from batchyard.core.errors import Conflict, Forbidden, Invalid
from batchyard.jobs.access import fit_to_queue
from batchyard.jobs.admission.edits import changes_between, editable_values
from batchyard.jobs.gpu_models import check_gpu_models
from batchyard.jobs.hooks import hooks_for
from batchyard.jobs.lifecycle import commands
from batchyard.jobs.models import Job
from batchyard.jobs.spec import JobManifest, JobSpec
from batchyard.jobs.state import JobState
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import Admitted, admit
from batchyard.queues.permissions import Permissions
from batchyard.queues.policy import current_policy


def edit(job: JobState, by: str, now: datetime, user: User, change: Callable[[JobSpec], JobSpec]) -> JobState:
    commands.check_editable(job)
    row, policy = Job.objects.select_related("owner").get(id=job.id), current_policy()
    manifest = _admitted(user, job, row.manifest() | {"spec": change(job.spec)})
    # A new origin collects only the warnings that the edit has earned.
    admitted = fit_to_queue(policy, Admitted(manifest, Field(manifest)))
    spec = admitted.manifest["spec"]
    if spec.get("gpuModels") != job.spec.get("gpuModels"):
        check_gpu_models(admitted)
    if (queue := spec["queue"]) != job.queue:
        if job.parent.startswith("flow/"):
            raise Conflict(f"job {job.name} is part of a flow or a sweep, so it cannot leave its queue")
        owners = Permissions(row.owner, policy)
        if user != row.owner and queue in policy.tree and not owners.may_submit(queue):
            raise Forbidden(owners.not_a_submitter(queue))
    edited = commands.edit(job, by, now, spec, [str(each) for each in admitted.origin.document.warnings])
    # Rights go by a job's queue name and submission time, which must not mean a deleted queue of that name.
    if queue != job.queue and tuple(policy.history.holders_of(queue, job.submitted_at)) != (queue,):
        edited.submitted_at = now
    return edited


def _admitted(user: User, job: JobState, written: JobManifest) -> JobManifest:
    """A site's hooks may add their defaults, as for a new queue, but may not undo what was asked for."""
    manifest: JobManifest = admit(Field(written), ["Job"]).manifest
    if hooks := hooks_for(user):
        asked = changes_between(job.spec, manifest["spec"])
        manifest = admit(Field(manifest), ["Job"], hooks).manifest
        given = editable_values(manifest["spec"])
        for key, (_, value) in asked.items():
            if given.get(key, "") != value:
                instead = given.get(key) or "none"
                raise Invalid(f"{key} cannot be {value or 'none'}: an admission hook sets it to {instead}")
        manifest["spec"].pop("priorityClassName", None)  # the job keeps its rank
        if "priorityClassName" in job.spec:
            manifest["spec"]["priorityClassName"] = job.spec["priorityClassName"]
    return manifest
