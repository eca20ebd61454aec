"""One function per thing that a user can do with jobs."""

import hashlib
from collections.abc import Callable
from datetime import datetime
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
from batchyard.manifests.kinds import Admitted, Applied
from batchyard.queues.limits import check_waiting_limits
from batchyard.queues.policy import current_policy, lock_policy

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
    try:
        return _apply_jobs(user, batch)
    except IntegrityError:  # another request has just taken one of the names, perhaps for the same job
        try:
            return _apply_jobs(user, batch)
        except IntegrityError:
            raise Conflict("another request has just taken the name of one of these jobs") from None


def _apply_jobs(user: User, batch: list[Admitted]) -> list[Applied]:
    unfinished = {
        (job.namespace, job.name): job
        for names in chunks((each.name for each in batch), 900)
        for job in Job.objects.unfinished()
        .filter(name__in=names)
        .only("namespace", "name", "digest", "owner", "phase")
    }
    existing = [unfinished.get((each.manifest["metadata"]["namespace"], each.name)) for each in batch]
    for each, job in zip(batch, existing, strict=True):
        if job and job.phase == Phase.TERMINATING:
            message = f"job {each.name} is still terminating; apply this again when it has ended"
            raise Conflict(each.origin["metadata"]["name"].problem(message))
        if job and (job.owner_id, job.digest) != (user.pk, _digest(each)):
            raise _name_in_use(each)
    created = iter(_create(user, [each for each, job in zip(batch, existing, strict=True) if not job]))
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


@transaction.atomic
def _create(user: User, batch: list[Admitted], idempotency_key: str | None = None) -> list[UUID]:
    lock_policy(to_edit=False)
    policy, now, jobs = current_policy(), timezone.now(), []
    for each in batch:
        policy.check_queue_of(each)
        if settings.CLUSTER == "local":
            warn_of_ignored_fields(each.origin["spec"])
        metadata, spec = each.manifest["metadata"], each.manifest["spec"]
        priority, may_evict = policy.rank_of(each)
        job = JobState(
            new_id(), each.name, metadata["namespace"], spec["queue"], user.pk, spec, priority, now, may_evict
        )
        job.labels = metadata.get("labels", {})
        job.events.append(Event(now, "Submitted", f"by {user.username} to queue {job.queue}"))
        job = lifecycle.step(job, now)
        job.due_at = AT_ONCE
        more = {
            "annotations": metadata.get("annotations", {}),
            "digest": _digest(each),
            "idempotency_key": idempotency_key,
        }
        jobs.append((job, more))
    check_waiting_limits(policy.tree, user, [job.queue for job, _ in jobs])
    records.insert(jobs)
    wake_scheduler_on_commit()
    return [job.id for job, _ in jobs]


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
