"""Jobs and flows that wait, by their `after`, for other jobs and flows to end.

A submission locks each target and stores a `Dependency` on it. The transaction that ends or deletes a target
holds the same lock, so neither can miss the other. It writes the outcome into those rows and tells the
waiters through the outbox, so that it locks none of them, and nothing looks at a waiter in between.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple
from uuid import UUID

from django.apps import apps
from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from batchyard.accounts.models import User
from batchyard.core.bulk import chunks
from batchyard.jobs import lifecycle, store
from batchyard.jobs.admission.after import split_reference
from batchyard.jobs.lifecycle import commands
from batchyard.jobs.lifecycle.evictions import some_of
from batchyard.jobs.models import Dependency, Job, OutboxEvent
from batchyard.jobs.outbox import DELETED, WAITING_JOBS
from batchyard.jobs.spec import Awaited
from batchyard.jobs.state import AT_ONCE, JobState, Phase
from batchyard.leadership.wakeups import wake_scheduler_on_commit
from batchyard.manifests.field import Field

_JOBS_PER_TRANSACTION = 250
_VERBS = {"success": "succeed", "failure": "fail", "any": "end"}
_ENDINGS = {"Completed": "succeeded", "Failed": "failed", DELETED: "was deleted"}


class Waiter(NamedTuple):
    kind: str  # job or flow
    id: UUID
    namespace: str
    after: Sequence[Awaited]
    place: Field  # of `after` in what was written
    parent: str = ""


class Verdict(NamedTuple):
    """With neither field set, the waiter may run."""

    awaited: str = ""  # such as `job prepare to succeed`
    obstacle: str = ""  # why it can never run


class _Target(NamedTuple):
    kind: str
    id: UUID
    name: str
    namespace: str
    owner_id: int
    has_ended: bool


def add_dependencies(user: User, waiters: Sequence[Waiter]) -> None:
    """Call it in the transaction that stores the waiters, after they are stored."""
    finder = _Finder(user)
    found = [
        (waiter, entry, finder.find(waiter, entry["name"])) for waiter in waiters for entry in waiter.after
    ]
    _check_for_cycles(waiters, {(waiter.id, target.id) for waiter, _, target in found})
    outcomes = _lock({target for *_, target in found})
    rows = (
        Dependency(
            waiter=waiter.id,
            waiter_kind=waiter.kind,
            target=target.id,
            kind=target.kind,
            name=target.name,
            condition=entry["when"],
            outcome=outcomes.get(target.id, DELETED),
        )
        for waiter, entry, target in found
    )
    Dependency.objects.bulk_create(rows, batch_size=100)


def drop_dependencies(waiter: UUID) -> None:
    Dependency.objects.filter(waiter=waiter).delete()


def verdicts(waiters: Collection[UUID]) -> dict[UUID, Verdict]:
    by_waiter: dict[UUID, list[Dependency]] = {key: [] for key in waiters}
    for ids in chunks(waiters, 900):
        for row in Dependency.objects.filter(waiter__in=ids).order_by("id"):
            by_waiter[row.waiter].append(row)
    return {key: _verdict(rows) for key, rows in by_waiter.items()}


def follow_dependencies(ids: Collection[UUID], are_new: bool = False) -> dict[UUID, JobState]:
    """Releases or ends those of the jobs whose verdict is in, and returns all that were waiting."""
    jobs = {key: job for key, job in store.load(ids).items() if are_new or job.awaited}
    now, changed = timezone.now(), {}
    for key, verdict in verdicts(jobs).items():
        changed[key] = lifecycle.step(commands.follow_verdict(jobs[key], now, *verdict), now)
        changed[key].due_at = AT_ONCE
    store.save((jobs[key], job) for key, job in changed.items())
    wake_scheduler_on_commit()
    return changed


def take_outbox_events() -> bool:
    """Gives one batch of jobs the news that something which they await has ended. Says if there was any."""
    events = OutboxEvent.objects.filter(parent=WAITING_JOBS).order_by("id")
    if waiters := dict(events.values_list("id", "child")[:_JOBS_PER_TRANSACTION]):
        with transaction.atomic():
            follow_dependencies(set(waiters.values()))
            OutboxEvent.objects.filter(id__in=waiters).delete()
    return bool(waiters)


def describe_dependencies(waiter: UUID, user: User) -> list[dict[str, Any]]:
    """What a job or flow waits or has waited for. `id` is None for what is gone or hidden from this user."""
    rows = list(Dependency.objects.filter(waiter=waiter).order_by("id"))
    phases: dict[UUID, str] = {}
    for kind in {row.kind for row in rows}:
        visible = _rows_of(kind).visible_to(user).filter(id__in=[row.target for row in rows])
        phases.update(visible.values_list("id", "phase"))
    return [
        {
            "kind": row.kind,
            "id": row.target if row.target in phases else None,
            "name": row.name,
            "when": row.condition,
            "phase": row.outcome or phases.get(row.target, ""),
        }
        for row in rows
    ]


def without_spent(waiter: UUID, after: Sequence[Awaited]) -> list[Awaited]:
    """For a clone: leaves out what was met and has since been deleted, which would have the clone refused."""
    rows = Dependency.objects.filter(waiter=waiter).order_by("id")
    spent = {
        number
        for number, row in enumerate(rows)
        if _is_met(row) and not _undeleted(row.kind).filter(id=row.target).exists()
    }
    return [entry for number, entry in enumerate(after) if number not in spent]


class _Finder:
    """Finds what a name means to one user: their own work first, then what has not ended, then the newest."""

    def __init__(self, user: User) -> None:
        self._user = user
        self._visible = {kind: _rows_of(kind).visible_to(user) for kind in settings.AWAITABLE_MODELS}
        self._known: dict[tuple[str, str], list[_Target]] = {}

    def find(self, waiter: Waiter, reference: str) -> _Target:
        if (key := (reference, waiter.namespace)) not in self._known:
            self._known[key] = sorted(self._candidates(*key), key=lambda each: self._rank(each, key[1]))
        if not (found := [each for each in self._known[key] if each.id != waiter.id]):
            kinds, name = split_reference(reference)
            waiter.place.fail(f"there is no {' or '.join(kinds)} {name} that you may view")
        first = found[0]
        if first.has_ended and (rival := next((each for each in found if not each.has_ended), None)):
            waiter.place.warn(
                f"{reference} means your own {first.kind}, which has ended; "
                f"to wait for another user's {rival.kind} of that name, give its id {rival.id}"
            )
        return first

    def _candidates(self, reference: str, namespace: str) -> Iterator[_Target]:
        """All that have not ended, and the newest that have, since one name can have a long history."""
        kinds, name = split_reference(reference)
        for kind in kinds:
            rows = self._visible[kind].filter(Q(id=name) if isinstance(name, UUID) else Q(name=name))
            rows = rows.order_by("-id").values_list("id", "name", "namespace", "owner_id")
            ended = rows.exclude(finished_at=None)
            yield from (_Target._make((kind, *row, False)) for row in rows.filter(finished_at=None))
            for some in (ended.filter(owner=self._user), ended):
                if newest := some.filter(namespace=namespace).first() or some.first():
                    yield _Target._make((kind, *newest, True))
                    break

    def _rank(self, target: _Target, namespace: str) -> tuple[bool, bool, bool, int]:
        return (
            target.owner_id != self._user.pk,
            target.has_ended,
            target.namespace != namespace,
            -target.id.int,
        )


def _check_for_cycles(waiters: Sequence[Waiter], edges: set[tuple[UUID, UUID]]) -> None:
    """A cycle can close only among jobs that are sent together, or through the flow of a new job."""
    graph = TopologicalSorter[UUID]()
    for waiter_id, target in edges:
        graph.add(waiter_id, target)
    try:
        graph.prepare()
    except CycleError as error:
        culprit = next(each for each in waiters if each.id in error.args[1])
        culprit.place.fail("makes a cycle: these jobs would wait for each other")
    for waiter in waiters:
        kind, _, parent = waiter.parent.partition("/")
        if kind == "flow" and UUID(parent) in _all_awaited({to for by, to in edges if by == waiter.id}):
            waiter.place.fail("makes a cycle: the job would wait for the end of its own flow")


def _all_awaited(targets: set[UUID]) -> set[UUID]:
    """The targets, and all that must end before they can."""
    found, latest = set(targets), targets
    while latest:
        of_flows = Job.objects.filter(parent__in=[f"flow/{key}" for key in latest]).exclude(awaited="")
        rows = Dependency.objects.filter(
            Q(waiter__in=latest) | Q(waiter__in=of_flows.values("id")), outcome=""
        )
        latest = set(rows.values_list("target", flat=True)) - found
        found |= latest
    return found


def _lock(targets: Collection[_Target]) -> Mapping[UUID, str]:
    """Returns each target's outcome, which is empty if it has not ended. Flows are locked before jobs."""
    outcomes: dict[UUID, str] = {}
    for kind in ("flow", "job"):
        for ids in chunks(sorted({each.id for each in targets if each.kind == kind}), 900):
            rows = _undeleted(kind).select_for_update(no_key=True).filter(id__in=ids).order_by("id")
            for key, phase, finished_at in rows.values_list("id", "phase", "finished_at"):
                outcomes[key] = phase if finished_at else ""
            if kind == "job":
                store.mark_awaited(ids)
    return outcomes


def _verdict(rows: Sequence[Dependency]) -> Verdict:
    if unmet := next((row for row in rows if row.outcome and not _is_met(row)), None):
        ending = _ENDINGS.get(unmet.outcome, "was cancelled")
        return Verdict(obstacle=f"it waited for {_described(unmet)}, but that {unmet.kind} {ending}")
    return Verdict(some_of(list(dict.fromkeys(_described(row) for row in rows if not row.outcome))))


def _is_met(row: Dependency) -> bool:
    ending = "success" if row.outcome == Phase.COMPLETED else "failure"
    return row.outcome not in ("", DELETED) and row.condition in (ending, "any")


def _described(row: Dependency) -> str:
    return f"{row.kind} {row.name} to {_VERBS[row.condition]}"


def _rows_of(kind: str) -> Any:
    return apps.get_model(settings.AWAITABLE_MODELS[kind])._default_manager


def _undeleted(kind: str) -> QuerySet[Any]:
    """A deleted job's row stays for a while, but a flow's goes at once."""
    return Job.objects.filter(deleted_at=None) if kind == "job" else _rows_of(kind).all()
