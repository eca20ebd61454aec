"""One function per thing that a user can do with jobs."""

import hashlib
from collections.abc import Callable
from datetime import datetime
from typing import Any
from uuid import UUID

import orjson
from django.conf import settings
from django.db import IntegrityError, transaction
from django.utils import timezone

from batchyard.accounts.models import User
from batchyard.bulk import chunks
from batchyard.cluster.local.support import warn_of_ignored_fields
from batchyard.control.wakeups import wake_scheduler_on_commit
from batchyard.errors import Conflict, Invalid, Missing
from batchyard.ids import new_id
from batchyard.jobs import lifecycle, records
from batchyard.jobs.models import Job
from batchyard.jobs.state import AT_ONCE, FINAL_PHASES, Event, JobState, Phase
from batchyard.manifests.field import nearest
from batchyard.manifests.kinds import Admitted, Applied
from batchyard.queues.models import PriorityClass, Queue

MAX_KEY_LENGTH = 255


def submit_job(user: User, admitted: Admitted, idempotency_key: str | None = None) -> tuple[UUID, bool]:
    """The job's id, and whether an earlier submission with this key had created it."""
    if idempotency_key is not None:
        if not (0 < len(idempotency_key) <= MAX_KEY_LENGTH and idempotency_key.isprintable()):
            raise Invalid(f"Idempotency-Key must be 1 to {MAX_KEY_LENGTH} printable characters")
        if earlier := _submitted_with(user, idempotency_key, admitted):
            return earlier, True
    try:
        return _create(user, [admitted], idempotency_key)[0], False
    except IntegrityError:
        if idempotency_key and (earlier := _submitted_with(user, idempotency_key, admitted)):
            return earlier, True
        raise _name_in_use(admitted) from None


def apply_jobs(user: User, batch: list[Admitted]) -> list[Applied]:
    """A job that this user has already submitted just so, and that has not finished, is left alone."""
    unfinished = {
        (job.namespace, job.name): job
        for names in chunks((each.name for each in batch), 900)
        for job in Job.objects.unfinished()
        .filter(name__in=names)
        .only("namespace", "name", "digest", "owner")
    }
    existing = [unfinished.get((each.manifest["metadata"]["namespace"], each.name)) for each in batch]
    for each, job in zip(batch, existing, strict=True):
        if job and (job.owner_id, job.digest) != (user.pk, _digest(each)):
            raise _name_in_use(each)
    try:
        created = iter(_create(user, [each for each, job in zip(batch, existing, strict=True) if not job]))
    except IntegrityError:
        raise Conflict("another request has just taken the name of one of these jobs") from None
    return [
        Applied("Job", each.name, "unchanged" if job else "created", str(job.id if job else next(created)))
        for each, job in zip(batch, existing, strict=True)
    ]


def cancel_job(user: User, job_id: UUID) -> None:
    def cancel(job: JobState, now: datetime) -> JobState:
        if job.phase in FINAL_PHASES and job.phase != Phase.TERMINATED:
            raise Conflict(f"job {job.name} has already ended: it is {job.phase}")
        return lifecycle.cancel(job, user.username, now)

    _change(user, job_id, cancel)


def delete_job(user: User, job_id: UUID) -> None:
    """Hides the job and frees its name at once. Its rows go when its pods have."""
    with transaction.atomic():
        _change(user, job_id, lambda job, now: lifecycle.delete(job, user.username, now))
        Job.objects.filter(id=job_id).update(idempotency_key=None)


def _change(user: User, job_id: UUID, command: Callable[[JobState, datetime], JobState]) -> None:
    with transaction.atomic():
        job = records.load(Job.objects.visible_to(user).filter(id=job_id).values_list("id", flat=True)).get(
            job_id
        )
        if job is None:
            raise Missing(f"there is no job {job_id}")
        now = timezone.now()
        changed = lifecycle.step(command(job, now), now)
        changed.due_at = AT_ONCE
        records.save([(job, changed)])
        wake_scheduler_on_commit()


def _create(user: User, batch: list[Admitted], idempotency_key: str | None = None) -> list[UUID]:
    _check_queues(batch)
    now, jobs = timezone.now(), []
    for each, priority in zip(batch, _priorities(batch), strict=True):
        metadata, spec = each.manifest["metadata"], each.manifest["spec"]
        job = JobState(
            new_id(), each.name, metadata["namespace"], spec["queue"], user.pk, spec, priority, now
        )
        if settings.CLUSTER == "local":
            warn_of_ignored_fields(each.origin["spec"])
        job.events.append(Event(now, "Submitted", f"by {user.username} to queue {job.queue}"))
        job = lifecycle.step(job, now)
        job.due_at = AT_ONCE
        more: dict[str, Any] = {key: metadata.get(key, {}) for key in ("labels", "annotations")}
        jobs.append((job, more | {"digest": _digest(each), "idempotency_key": idempotency_key}))
    with transaction.atomic():
        records.insert(jobs)
        wake_scheduler_on_commit()
    return [job.id for job, _ in jobs]


def _check_queues(batch: list[Admitted]) -> None:
    wanted = {each.manifest["spec"]["queue"]: each for each in reversed(batch)}
    names = Queue.objects.values_list("name", flat=True)
    for name in sorted(wanted.keys() - set(names.filter(name__in=wanted))):
        wanted[name].origin["spec"]["queue"].fail(f"there is no queue {name}{nearest(name, list(names))}")


def _priorities(batch: list[Admitted]) -> list[int]:
    classes = dict(PriorityClass.objects.values_list("name", "manifest"))
    default = next((each["value"] for each in classes.values() if each["globalDefault"]), 0)
    priorities = []
    for each in batch:
        name = each.manifest["spec"].get("priorityClassName")
        if name and name not in classes:
            field = each.origin["spec"]["priorityClassName"]
            field.fail(f"there is no PriorityClass {name}{nearest(name, classes)}")
        priorities.append(classes[name]["value"] if name else default)
    return priorities


def _submitted_with(user: User, key: str, admitted: Admitted) -> UUID | None:
    earlier = Job.objects.filter(owner=user, idempotency_key=key).only("digest").first()
    if earlier and earlier.digest != _digest(admitted):
        raise Conflict(f"this Idempotency-Key was used for a different manifest, that of job {earlier.id}")
    return earlier.id if earlier else None


def _name_in_use(admitted: Admitted) -> Conflict:
    namespace = admitted.manifest["metadata"]["namespace"]
    message = (
        f"an unfinished job in namespace {namespace} is named {admitted.name}; cancel it or use another name"
    )
    return Conflict(admitted.origin["metadata"]["name"].problem(message))


def _digest(admitted: Admitted) -> str:
    return hashlib.sha256(orjson.dumps(admitted.manifest, option=orjson.OPT_SORT_KEYS)).hexdigest()
