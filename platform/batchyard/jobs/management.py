"""Runs commands on stored jobs, singly or in bulk."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import count
from typing import NamedTuple
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import User
from batchyard.core.bulk import chunks
from batchyard.core.errors import ApiError, Conflict, Forbidden, Invalid, NotFound
from batchyard.jobs import lifecycle, store
from batchyard.jobs.admission.edits import edited_spec
from batchyard.jobs.authorship import Credit, binding_on, check_authors
from batchyard.jobs.dependencies import without_spent
from batchyard.jobs.editing import edit
from batchyard.jobs.hooks import hooks_for
from batchyard.jobs.lifecycle import commands
from batchyard.jobs.log_files import make_room_to_delete
from batchyard.jobs.models import Job
from batchyard.jobs.spec import JobManifest, JobSpec
from batchyard.jobs.state import AT_ONCE, JobState
from batchyard.jobs.submission import audited, check_change, submit_jobs
from batchyard.leadership.wakeups import wake_scheduler_on_commit
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import admit
from batchyard.manifests.limits import MAX_JOBS
from batchyard.manifests.metadata import MAX_LABEL
from batchyard.queues.permissions import Permissions
from batchyard.queues.policy import current_policy, lock_policy
from batchyard_client.wording import job_state

MAX_BULK = MAX_JOBS
_STOPPING = (commands.cancel, commands.suspend, commands.delete)  # for these, owning the job is enough
Command = Callable[[JobState, str, datetime], JobState]
Action = Callable[[User, UUID], UUID]  # returns the job to show: itself, or its clone


class Outcome(NamedTuple):
    id: UUID
    name: str
    phase: str
    error: str = ""


def read_action(command: str, arguments: Field) -> Action:
    if command == "scale":
        arguments.only("replicas", "task")
        replicas, task = arguments["replicas"].required().integer(), arguments["task"].text() or None
        return partial(change_job, partial(commands.scale, replicas=replicas, task=task))
    if command == "priority":
        name = arguments.only("priorityClassName")["priorityClassName"].required()
        priority, may_evict = current_policy().rank(name)
        return partial(
            change_job,
            partial(commands.reprioritise, name=name.text(), priority=priority, may_evict=may_evict),
        )
    if command == "edit":
        return partial(_edit, partial(edited_spec, arguments=arguments))
    if command == "clone":
        return partial(_clone, arguments.only("name", "queue")["name"].text(), arguments["queue"].text())
    arguments.only()
    return delete_job if command == "delete" else partial(change_job, getattr(commands, command))


def only_in(phases: Collection[str], action: Action) -> Action:
    """The action, for a job that is still in one of the phases for which it was chosen."""

    @transaction.atomic
    def checked(user: User, job_id: UUID) -> UUID:
        _, job = _lock(user, job_id)
        if job.phase not in phases:
            raise Conflict(
                f"job {job.name} has changed since it was chosen, and is now {job_state(job.phase)}; "
                "nothing was done to it"
            )
        return action(user, job_id)

    return checked


def act_on_all(user: User, jobs: QuerySet[Job], action: Action, dry_run: bool) -> list[Outcome]:
    """Each job on its own: one that the command does not suit is reported, and the rest go on."""
    chosen = list(jobs.order_by("id").values_list("id", "name", "phase")[: MAX_BULK + 1])
    if len(chosen) > MAX_BULK:
        raise Invalid(f"more than {MAX_BULK:,} jobs match; narrow the filter")
    if dry_run and action is delete_job:  # removing files cannot be rolled back
        action = partial(change_job, commands.delete)
    return [_try(user, Outcome(*each), action, dry_run) for each in chosen]


def delete_job(user: User, job_id: UUID) -> UUID:
    """Hides the job and frees its name at once. Its rows go when its pods have."""
    with transaction.atomic():
        change_job(commands.delete, user, job_id)
        store.release_idempotency_keys([job_id])
        make_room_to_delete([job_id])
    return job_id


@transaction.atomic
def change_all(changes: Mapping[UUID, Command], by: str) -> None:
    """Runs commands for Batchyard itself, checking no permissions. A command that conflicts is skipped."""
    for ids in chunks(sorted(changes), MAX_BULK):
        results = []
        for job in store.load(ids).values():
            with suppress(Conflict):
                results.append((changes[job.id], job, _after(changes[job.id], job, by)))
        _save(results, by)
        make_room_to_delete([job.id for command, job, _ in results if command is commands.delete])


def _save(results: list[tuple[Command, JobState, JobState]], by: str) -> None:
    store.save((before, after) for _, before, after in results)
    for command, before, after in results:
        old, new = audited(before), audited(after)
        if len(after.events) > len(before.events):
            new["event"] = after.events[0].message
        audit(
            by,
            AuditedChange(
                getattr(command, "func", command).__name__, "Job", before.name, before.queue, old, new
            ),
        )
    wake_scheduler_on_commit()


def _after(command: Command, job: JobState, by: str) -> JobState:
    now = timezone.now()
    if job.source and not (command is commands.delete and job.finished_at):
        raise _not_ours(job, getattr(command, "func", command).__name__)
    changed = command(job, by, now)
    changed = changed if job.source else lifecycle.step(changed, now)
    changed.due_at = AT_ONCE
    return changed


def _not_ours(job: Job | JobState, command: str) -> Conflict:
    source = job.source.replace("/", " ", 1)
    return Conflict(
        f"job {job.name} stands for {source} in namespace {job.namespace}, whose pods Batchyard only places, "
        f"so it cannot {command} it{' until it has ended' * (command == 'delete')}; "
        f"change or delete {source} in Kubernetes"
    )


def _try(user: User, job: Outcome, action: Action, dry_run: bool) -> Outcome:
    try:
        with transaction.atomic():
            outcome = Outcome(*Job.objects.values_list("id", "name", "phase").get(id=action(user, job.id)))
            transaction.set_rollback(dry_run)
        return outcome
    except ApiError as error:
        phase = Job.objects.filter(id=job.id).values_list("phase", flat=True).first()
        return job._replace(phase=phase or job.phase, error=str(error))


def _lock(user: User, job_id: UUID) -> tuple[Permissions, JobState]:
    """Locks the policy before the job, as a submission does."""
    permissions = Permissions(user, lock_policy(to_edit=False))
    visible: Iterable[UUID] = Job.objects.visible_to(user).filter(id=job_id).values_list("id", flat=True)
    if (job := store.load(visible).get(job_id)) is None:
        raise NotFound(f"there is no job {job_id}")
    return permissions, job


@transaction.atomic
def change_job(command: Command, user: User, job_id: UUID) -> UUID:
    permissions, job = _lock(user, job_id)
    if not permissions.may_manage(job):
        raise Forbidden(f"job {job.name} is {job.user}'s; only they or an admin of its queue may change it")
    changed = _after(command, job, user.username)
    if command not in _STOPPING:
        check_change(permissions, job, changed)
    _save([(command, job, changed)], user.username)
    return job_id


def _edit(change: Callable[[JobSpec], JobSpec], user: User, job_id: UUID) -> UUID:
    return change_job(partial(edit, user=user, change=change), user, job_id)


def _clone(name: str, queue: str, user: User, job_id: UUID) -> UUID:
    """Admitted like any new job, and for its first owner too. It keeps its name if that is free."""
    job = Job.objects.visible_to(user).filter(id=job_id).first()
    if job is None:
        raise NotFound(f"there is no job {job_id}")
    clone = admit(Field(clone_of(job, name, queue)), ["Job"], hooks_for(user))
    credits = binding_on(user, [Credit(job.owner, f"job {job.name}")])
    check_authors(user, clone, credits)
    return submit_jobs(user, [clone._replace(has_other_authors=bool(credits))])[0][0].id


def clone_of(job: Job, name: str = "", queue: str = "") -> JobManifest:
    if job.source:
        raise _not_ours(job, "clone")
    manifest = job.manifest()
    taken = Job.objects.unfinished().filter(namespace=job.namespace)
    names = (job.name if number == 1 else _numbered(job, number) for number in count(1))
    manifest["metadata"]["name"] = name or next(
        each for each in names if not taken.filter(name=each).exists()
    )
    manifest["spec"] = manifest["spec"] | {"queue": queue or job.queue}
    manifest["spec"].pop("suspend", None)
    if after := without_spent(job.id, manifest["spec"].pop("after", ())):
        manifest["spec"]["after"] = after
    return manifest


def _numbered(job: Job, number: int) -> str:
    """Shortened if its pods' host names would otherwise be too long."""
    longest = max(len(f"-{number}-{task['name']}-{task['replicas']}") for task in job.spec["tasks"])
    return f"{job.name[: max(1, MAX_LABEL - longest)]}-{number}"
