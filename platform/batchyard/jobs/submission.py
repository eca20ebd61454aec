"""Submitting jobs. `management` has the commands on those that exist."""

from collections.abc import Collection, Iterator, Sequence
from itertools import zip_longest
from typing import Any

from django.db import IntegrityError, transaction
from django.utils import timezone

from batchyard.accounts.audit import AuditedChange, audit_all
from batchyard.accounts.models import User
from batchyard.cluster.back_end import back_end
from batchyard.cluster.local.support import warn_of_ignored_fields, warn_of_unrunnable_containers
from batchyard.core.bulk import chunks, insert_rows, together
from batchyard.core.errors import Conflict, Invalid
from batchyard.core.ids import new_id
from batchyard.jobs import lifecycle, store
from batchyard.jobs.access import check_permitted, check_secrets, fit_to_queue
from batchyard.jobs.dependencies import Waiter, add_dependencies, follow_dependencies
from batchyard.jobs.files.code import check_code, code_references
from batchyard.jobs.gpu_models import check_gpu_models
from batchyard.jobs.hooks import hooks_for
from batchyard.jobs.lifecycle import commands
from batchyard.jobs.models import Job, Reference
from batchyard.jobs.outbox import notify
from batchyard.jobs.ownership import check_ownership, check_references
from batchyard.jobs.pods.config_maps import with_variables_inlined
from batchyard.jobs.spec import JobManifest
from batchyard.jobs.state import AT_ONCE, Event, JobState, Phase
from batchyard.jobs.waiting_limits import WAITING_PHASES, check_waiting_limits
from batchyard.leadership.wakeups import wake_scheduler_on_commit
from batchyard.manifests.field import Field, show
from batchyard.manifests.kinds import Admitted, Applied, Stored
from batchyard.queues.budgets import warnings_for
from batchyard.queues.permissions import Permissions
from batchyard.queues.policy import current_policy, lock_policy
from batchyard.queues.scheduling import Policy, Rank
from batchyard.webhooks.mail import warn_if_undeliverable

MAX_KEY_LENGTH = 255


def submit_jobs(
    user: User, batch: list[Admitted[JobManifest]], idempotency_key: str | None = None, parent: str = ""
) -> tuple[list[Job], bool]:
    """Submits all the jobs or none. Returns them, and whether an earlier request with this key made them."""
    keys: list[str] = []
    if idempotency_key is not None:
        check_idempotency_key(idempotency_key)
        # No key holds a line break, so these cannot be another request's.
        keys = [idempotency_key, *(f"{idempotency_key}\n{number}" for number in range(1, len(batch)))]
        batch = _fitted(user, current_policy(), batch)
        if earlier := _submitted_with(user, keys, batch):
            return earlier, True
    try:
        return _create(user, batch, keys, parent), False
    except IntegrityError:
        if keys and (earlier := _submitted_with(user, keys, batch)):
            return earlier, True
        batch = _fitted(user, current_policy(), batch)
        in_use = (each for each, job in zip(batch, _unfinished(batch), strict=True) if job)
        raise _name_in_use(next(in_use, batch[0])) from None


@transaction.atomic
def try_submitting(user: User, job: Admitted[JobManifest]) -> Job:
    """Refuses as `submit_jobs` does, or returns the row that it would store. Nothing is kept."""
    [row], _ = submit_jobs(user, [job])
    transaction.set_rollback(True)
    return row


def audited(job: JobState) -> dict[str, Any]:
    """What commands can change of a job."""
    return {
        "id": str(job.id),
        "parent": job.parent,
        "phase": "Deleted" if job.deleted_at else str(job.phase),
        "priority": job.priority,
        "replicas": {task["name"]: task["replicas"] for task in job.spec["tasks"]},
    }


def check_idempotency_key(key: str) -> None:
    if not (0 < len(key) <= MAX_KEY_LENGTH and key.isprintable()):
        raise Invalid(f"Idempotency-Key must be 1 to {MAX_KEY_LENGTH} printable characters")


def apply_jobs(user: User, batch: list[Admitted[JobManifest]]) -> list[Applied]:
    """A job that this user has already submitted just so, and that has not finished, is left alone."""
    try:
        return _apply_jobs(user, batch)
    except IntegrityError:  # another request has just taken one of the names, perhaps for the same job
        try:
            return _apply_jobs(user, batch)
        except IntegrityError:
            raise Conflict("another request has just taken the name of one of these jobs") from None


def stored_jobs(user: User, ids: Collection[str]) -> Iterator[Stored]:
    return (Stored(job.manifest(), str(job.id)) for job in Job.objects.visible_to(user).filter(id__in=ids))


def check_job(permissions: Permissions, job: Admitted[JobManifest]) -> Rank:
    """Refuses a job that the user may not submit now, and returns its rank.

    Every submitted job passes here, whether a request, a template, a flow or a schedule submits it.
    """
    permissions.policy.check_queue_of(
        job, must_be_open=not job.is_taken_over, is_known=permissions.may_submit
    )
    rank = permissions.policy.rank_of(job)
    check_permitted(permissions, job, rank.priority, permissions.user)
    check_references(permissions.user.pk, job)
    check_gpu_models(job)
    check_code(permissions, job)
    check_secrets(permissions.user, job)
    if not back_end().has_api_server:
        written, spec = job.origin["spec"], job.manifest["spec"]
        warn_of_ignored_fields(written)
        warn_of_unrunnable_containers(
            written.holding(with_variables_inlined(spec)) if "configMaps" in spec else written
        )
    return rank


def check_change(permissions: Permissions, before: JobState, after: JobState) -> None:
    """A command is admitted as the job that it leads to would be. The job keeps its rank and its defaults."""
    row = Job.objects.select_related("owner").get(id=before.id)
    manifest = row.manifest() | {"spec": after.spec}
    job = Admitted(manifest, Field(manifest))
    has_moved = after.queue != before.queue
    is_requeued = after.phase in WAITING_PHASES and (has_moved or before.phase not in WAITING_PHASES)
    has_grown = after.replicas > before.replicas
    permissions.policy.check_queue_of(job, must_be_open=is_requeued or has_moved or has_grown)
    check_permitted(permissions, job, after.priority, row.owner)
    if hooks := hooks_for(permissions.user):
        _check_defaults_agree(hooks.with_defaults(job.origin)["spec"], before, after)
        hooks.validate(job.origin, manifest)
    if is_requeued:
        check_waiting_limits(permissions.policy.tree, row.owner, [after.queue])


def _check_defaults_agree(spec: Field, before: JobState, after: JobState) -> None:
    """A hook may hold a limit by rewriting a value. A command that sets that value is then refused."""
    key = "priorityClassName"
    values = [(spec[key], before.spec.get(key), after.spec.get(key))]
    values += [
        (task["replicas"], old["replicas"], new["replicas"])
        for task, old, new in zip(
            spec["tasks"].items(), before.spec["tasks"], after.spec["tasks"], strict=False
        )
    ]
    for field, old, new in values:
        if new not in (old, field.value):
            field.fail(f"cannot be {show(new)}: an admission hook sets it to {show(field.value)}")


def _fitted(user: User, policy: Policy, batch: list[Admitted[JobManifest]]) -> list[Admitted[JobManifest]]:
    """Hooks see a job again if it has changed, as when its queue came in the same file."""
    fitted = [fit_to_queue(policy, each) for each in batch]
    changed = [new for old, new in zip(batch, fitted, strict=True) if new is not old]
    if changed and (hooks := hooks_for(user)):
        for each in changed:
            hooks.validate(each.origin, each.manifest)
    return fitted


def _with_free_names(batch: list[Admitted[JobManifest]]) -> list[Admitted[JobManifest]]:
    """A generated name that is in use is generated again."""
    while generated := [each for each in batch if each.has_generated_name]:
        taken = {job.name for job in _unfinished(generated) if job}
        if not taken:
            break
        batch = [each.renamed() if each.has_generated_name and each.name in taken else each for each in batch]
    return batch


def _unfinished(batch: list[Admitted[JobManifest]]) -> list[Job | None]:
    jobs = Job.objects.unfinished().only("namespace", "name", "digest", "owner", "phase")
    found = {
        (job.namespace, job.name): job
        for names in chunks((each.name for each in batch), 900)
        for job in jobs.filter(name__in=names)
    }
    return [found.get((each.manifest["metadata"]["namespace"], each.name)) for each in batch]


def _apply_jobs(user: User, batch: list[Admitted[JobManifest]]) -> list[Applied]:
    batch = _with_free_names(_fitted(user, current_policy(), batch))
    existing = _unfinished(batch)
    for each, job in zip(batch, existing, strict=True):
        if job and job.phase in (Phase.TERMINATING, Phase.COMPLETING):
            message = f"job {each.name} is still terminating; apply this again when it has ended"
            raise Conflict(each.origin["metadata"]["name"].problem(message), code="NameInUse")
        if job and (job.owner_id, job.digest) != (user.pk, each.digest):
            raise _name_in_use(each)
    created = iter(_create(user, [each for each, job in zip(batch, existing, strict=True) if not job]))
    return [
        Applied("Job", each.name, "unchanged" if job else "created", str((job or next(created)).id))
        for each, job in zip(batch, existing, strict=True)
    ]


@transaction.atomic
def _create(
    user: User, batch: list[Admitted[JobManifest]], keys: Sequence[str] = (), parent: str = ""
) -> list[Job]:
    permissions, now, jobs = Permissions(user, lock_policy(to_edit=False)), timezone.now(), []
    batch = _with_free_names(_fitted(user, permissions.policy, batch))
    for each, idempotency_key in zip_longest(batch, keys):
        metadata, spec = each.manifest["metadata"], each.manifest["spec"]
        priority, may_evict = check_job(permissions, each)
        if "mail" in spec:
            warn_if_undeliverable(user, each.origin["spec"]["mail"])
        job = JobState(
            new_id(), each.name, metadata["namespace"], spec["queue"], user.pk, spec, priority, now, may_evict
        )
        job.labels, job.parent, job.user = metadata.get("labels", {}), parent, user.username
        job.events.append(Event(now, "Submitted", f"by {user.username} to queue {job.queue}"))
        if spec.get("suspend"):
            job = commands.suspend(job, user.username, now)
        job = lifecycle.step(job, now)
        job.due_at = AT_ONCE
        more = {
            "annotations": metadata.get("annotations", {}),
            "digest": each.digest,
            "idempotency_key": idempotency_key,
        }
        jobs.append((job, more))
    for queue, each in {each.manifest["spec"]["queue"]: each for each in batch}.items():
        for warning in warnings_for(permissions.policy.tree, queue, user.username):
            each.origin["spec"]["queue"].warn(warning)
    waiting = [job.queue for job, _ in jobs if job.phase in WAITING_PHASES]
    check_waiting_limits(permissions.policy.tree, user, waiting)
    references = check_ownership(user.pk, {job.id: each for (job, _), each in zip(jobs, batch, strict=True)})
    references += [(job.id, target, False) for job, _ in jobs for target in code_references(job.spec)]
    with together():
        store.insert(jobs)
        notify([(parent, job.id) for job, _ in jobs if parent and job.phase not in WAITING_PHASES])
        insert_rows(Reference, ("job_id", "target", "has_other_authors"), references)
        changes = (AuditedChange("submit", "Job", job.name, job.queue, None, audited(job)) for job, _ in jobs)
        audit_all(user.username, changes)
    waiters = [
        Waiter("job", job.id, job.namespace, job.spec["after"], each.origin["spec"]["after"], parent)
        for (job, _), each in zip(jobs, batch, strict=True)
        if "after" in job.spec
    ]
    if waiters:
        add_dependencies(user, waiters)
        followed = follow_dependencies([each.id for each in waiters], are_new=True)
        jobs = [(followed.get(job.id, job), more) for job, more in jobs]
    wake_scheduler_on_commit()
    return [store.as_row(job, more | {"owner": user}) for job, more in jobs]


def _submitted_with(user: User, keys: list[str], batch: list[Admitted[JobManifest]]) -> list[Job]:
    beyond = f"{keys[0]}\n{len(keys)}"
    earlier = Job.objects.filter(owner=user, idempotency_key__in=[*keys, beyond]).order_by("id")
    found = list(earlier.select_related("owner", "diagnosis"))
    if found and [job.digest for job in found] != [each.digest for each in batch]:
        raise Conflict(
            f"this Idempotency-Key was used for a different manifest, that of job {found[0].id}",
            code="IdempotencyKeyReused",
        )
    return found


def _name_in_use(admitted: Admitted[JobManifest]) -> Conflict:
    namespace = admitted.manifest["metadata"]["namespace"]
    message = (
        f"an unfinished job in namespace {namespace} is named {admitted.name}; cancel it or use another name"
    )
    return Conflict(admitted.origin["metadata"]["name"].problem(message), code="NameInUse")
