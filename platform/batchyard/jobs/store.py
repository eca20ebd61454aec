"""Every write to the table of jobs.

A job's state changes in one way: `load` it locked, compute a new `JobState`, and `save` the difference.
The functions after `save` keep bookkeeping on which no transition depends, so they need no lock.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from datetime import datetime
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any, Literal
from uuid import UUID

from django.db.models import F, JSONField, TextField, Value
from django.db.models.functions import Cast, Replace

from batchyard.changes.log import Change, record
from batchyard.core.bulk import chunks, insert_rows, together, update_rows
from batchyard.custom_resources.changes import note_changes, note_reason
from batchyard.custom_resources.users import namespace_of
from batchyard.jobs.models import BindRequest, Dependency, Eviction, Job, JobEvent, Pod
from batchyard.jobs.outbox import DELETED, notify, tell_waiters
from batchyard.jobs.state import Event, EvictionState, JobState, Phase, PodState
from batchyard.webhooks.outbox import Ending, announce

_COLUMNS = tuple(
    each.name for each in fields(JobState) if each.name not in ("user", "pods", "events", "new_evictions")
)
_values = attrgetter(*_COLUMNS)
_watched = attrgetter("phase", "queue", "deleted_at")
_PAGE = 5000


def load(ids: Iterable[UUID], lock: bool = True, known: Mapping[UUID, JobState] = {}) -> dict[UUID, JobState]:
    """Locks in id order, so that two writers cannot deadlock. Ids without a job are left out.

    A job that is `known` in its present revision gets the pods that it has there, which are not read again.
    """
    rows = Job.objects.select_for_update(no_key=True, of=["self"]) if lock else Job.objects.all()
    jobs: dict[UUID, JobState] = {}
    for chunk in chunks(sorted(ids), 900):
        found = [
            JobState(*row)
            for row in rows.filter(id__in=chunk).order_by("id").values_list(*_COLUMNS, "owner__username")
        ]
        jobs |= {job.id: job for job in found}
        for job in found if known else ():
            if job.id in known and known[job.id].revision == job.revision:
                job.pods = known[job.id].pods
        if placed := [job.id for job in found if job.placements and not job.pods]:
            pods = Pod.objects.filter(job_id__in=placed).order_by("id")
            for job_id, *row in pods.values_list("job_id", *PodState._fields):
                jobs[job_id].pods[row[0]] = PodState(*row)
    return jobs


def revisions() -> dict[str, int]:
    """Of the jobs that a scheduler may count: those that are unfinished, or have pods in the cluster.

    The ids are in hexadecimal, since making and hashing so many UUIDs would take most of the time.
    """
    with_pods = Job.objects.filter(
        id__in=Pod.objects.filter(gone=False).values("job"), finished_at__isnull=False
    )
    hexadecimal = Replace(Cast("id", TextField()), Value("-"), output_field=TextField())
    return dict(
        chain(*(rows.values_list(hexadecimal, "revision") for rows in (Job.objects.unfinished(), with_pods)))
    )


def settled_backlog() -> Iterator[JobState]:
    """The jobs that have never been placed and are not due, to read only: equal values are shared."""
    waiting = Job.objects.unfinished().filter(
        phase=Phase.PENDING, due_at=None, placements=0, source="", auxiliary="", measured__isnull=False
    )
    parse = lru_cache(maxsize=4096)(json.loads)
    is_json = [isinstance(Job._meta.get_field(each), JSONField) for each in _COLUMNS]
    columns = [
        Cast(name, TextField()) if each else F(name) for name, each in zip(_COLUMNS, is_json, strict=True)
    ]
    places = [place for place, each in enumerate(is_json) if each]
    rest = waiting.order_by("id").values_list(*columns, "owner__username")
    rows = list(rest[:_PAGE])
    while rows:
        for row in map(list, rows):
            for place in places:
                row[place] = parse(row[place])
            yield JobState(*row)
        rows = list(rest.filter(id__gt=rows[-1][0])[:_PAGE])


def insert(jobs: Sequence[tuple[JobState, Mapping[str, Any]]]) -> None:
    """Each job comes with the columns that `JobState` does not carry."""
    if jobs:
        insert_rows(Job, (*_COLUMNS, *jobs[0][1]), [(*_values(job), *more.values()) for job, more in jobs])
        _insert_events(job for job, _ in jobs)
        record(_change("created", job) for job, _ in jobs)


def as_row(job: JobState, more: Mapping[str, Any]) -> Job:
    """What `insert` has stored, without reading it back."""
    return Job(**dict(zip(_COLUMNS, _values(job), strict=True)), **more)


@together()
def save(changes: Iterable[tuple[JobState, JobState]]) -> None:
    """Takes each job as it was loaded and as it is to be."""
    changes = list(changes)
    for old, new in changes:
        new.revision = old.revision + (_values(old) != _values(new) or old.pods != new.pods)
    update_rows(Job, ((new.id, _difference(_COLUMNS, _values(old), _values(new))) for old, new in changes))
    _insert_events(new for _, new in changes)

    notify([(new.parent, new.id) for old, new in changes if new.parent and new.phase != old.phase])
    record(
        _change("deleted" if new.deleted_at else "changed", new)
        for old, new in changes
        if _watched(old) != _watched(new) and not old.deleted_at
    )
    of_objects = (new for _, new in changes if _may_have_object(new))
    note_changes((job.id, job.phase if job.finished_at else "") for job in of_objects)
    announce(_ending(new) for old, new in changes if new.finished_at and not old.finished_at)
    for old, new in changes:
        if new.is_awaited and (new.finished_at, new.deleted_at) != (old.finished_at, old.deleted_at):
            tell_waiters(new.id, DELETED if new.deleted_at else new.phase)
    evictions = [(new.id, *each) for _, new in changes for each in new.new_evictions]
    insert_rows(Eviction, ("job_id", *EvictionState._fields), evictions)

    added: list[tuple[UUID, PodState]] = []
    changed: list[tuple[PodState, PodState]] = []
    for old, new in changes:
        for pod in new.pods.values() if new.revision != old.revision else ():
            if (before := old.pods.get(pod.id)) is None:
                added.append((new.id, pod))
            elif before is not pod and before != pod:
                changed.append((before, pod))
    insert_rows(Pod, ("job_id", *PodState._fields), [(job_id, *pod) for job_id, pod in added])
    released = [pod for before, pod in changed if not before.awaits_creation]
    to_bind = [pod for pod in (*(pod for _, pod in added), *released) if pod.awaits_creation]
    insert_rows(BindRequest, ("pod_id",), [(pod.id,) for pod in to_bind])
    update_rows(Pod, ((pod.id, _difference(PodState._fields, before, pod)) for before, pod in changed))
    settled = (pod.id for before, pod in changed if before.awaits_creation and not pod.awaits_creation)
    for chunk in chunks(settled, 900):
        BindRequest.objects.filter(pod_id__in=chunk).delete()


def set_diagnosis(ids: Sequence[UUID | str], diagnosis_id: str) -> None:
    """Points waiting jobs at the scheduler's reason for passing them over."""
    for chunk in chunks(ids, 900):
        waiting = Job.objects.unfinished().filter(id__in=chunk)
        waiting.exclude(diagnosis=diagnosis_id).update(diagnosis=diagnosis_id)
    note_reason(ids, diagnosis_id)


def requeue(job_id: UUID, code: str, event: Event, due_at: datetime) -> None:
    """For a job that cannot be loaded or computed. Of failures in a row, only the first is an event."""
    row = Job.objects.filter(id=job_id)
    if row.exclude(reason_code=code).exists():
        JobEvent.objects.create(job_id=job_id, **event._asdict())
    row.update(reason_code=code, reason=event.message, due_at=due_at)
    note_reason([job_id])


def mark_awaited(ids: Sequence[UUID]) -> None:
    """Has `save` tell these jobs' waiters of their end. The caller holds their locks."""
    Job.objects.filter(id__in=ids, finished_at=None, is_awaited=False).update(is_awaited=True)


def release_idempotency_keys(ids: Sequence[UUID]) -> None:
    """Lets the keys of deleted jobs be used for new submissions."""
    Job.objects.filter(id__in=ids).update(idempotency_key=None)


def mark_logs_expired(ids: Sequence[UUID]) -> None:
    Job.objects.filter(id__in=ids).update(logs_expired=True)


def purge(ids: Sequence[UUID]) -> None:
    """Removes the rows of deleted jobs, with their pods and events."""
    Dependency.objects.filter(waiter__in=ids).delete()
    Job.objects.filter(id__in=ids).delete()


def _may_have_object(job: JobState) -> bool:
    """The job of a flow or a schedule has an object only if Volcano made it."""
    return bool(namespace_of(job.user)) and not job.source and (not job.parent or "schedulerName" in job.spec)


def _change(type: Literal["created", "changed", "deleted"], job: JobState) -> Change:
    return Change(
        type, "Job", str(job.id), job.name, job.namespace, job.queue, job.submitted_at.isoformat(),
        job.owner_id, job.user, job.parent, job.labels, job.phase, job.message, job.exit_code,
        job.finished_at,
    )  # fmt: skip


def details_of(job: JobState) -> dict[str, Any]:
    """The job, as a webhook is told of it."""
    return {
        "id": job.id,
        "name": job.name,
        "namespace": job.namespace,
        "queue": job.queue,
        "owner": job.user,
        "parent": job.parent,
        "labels": job.labels,
        "phase": job.phase,
        "message": job.message,
        "exitCode": job.exit_code,
        "retries": job.retries,
        "evictions": job.evictions,
        "submittedAt": job.submitted_at,
        "startedAt": job.started_at,
        "finishedAt": job.finished_at,
    }


def _ending(job: JobState) -> Ending:
    # A flow mails once for all its jobs, and a deleted job has no page to look at.
    is_silent = job.parent.startswith("flow/") or job.deleted_at
    return Ending("job", details_of(job), "" if is_silent else job.spec.get("mail", ""))


def _insert_events(jobs: Iterable[JobState]) -> None:
    insert_rows(
        JobEvent, ("job_id", *Event._fields), [(job.id, *event) for job in jobs for event in job.events]
    )


def _difference(names: Sequence[str], old: Sequence[Any], new: Sequence[Any]) -> dict[str, Any]:
    return {name: after for name, before, after in zip(names, old, new, strict=True) if before != after}
