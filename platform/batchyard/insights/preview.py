"""What a change to queues or reservations would start and evict, by simulations with and without it."""

import time
from collections.abc import Callable
from dataclasses import replace
from math import ceil
from typing import Any, NamedTuple

from django.db import transaction

from batchyard.accounts.models import User
from batchyard.insights.queries import ask_for_recording
from batchyard.jobs.hooks import hooks_for
from batchyard.jobs.redaction import Reader
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import Admitted, admit_all, warnings_of
from batchyard.queues.budgets import account_of
from batchyard.queues.models import Spending
from batchyard.queues.permissions import Permissions, Role
from batchyard.queues.policy import read_policy
from batchyard.teams.queues import apply_queues
from batchyard.teams.reservations import apply_reservations
from batchyard_scheduler.model.job import Job, SchedulingState
from batchyard_scheduler.model.resources import format_resources
from batchyard_scheduler.simulation.engine import Run
from batchyard_scheduler.simulation.recording import Recording, restore

_MOST_SECONDS = 10  # of real time, for looking ahead
_STORES: dict[str, Callable[[User, list[Admitted]], object]] = {
    "Queue": apply_queues,
    "Reservation": apply_reservations,
}


class _Effect(NamedTuple):
    job: Job
    pods: int
    after_seconds: int
    why: str


def preview_queues(user: User, origins: list[Field]) -> dict[str, Any]:
    """Needs permission to make the change. Jobs that the user may not view are counted, but not named."""
    admitted = admit_all(origins, list(_STORES), hooks_for(user))
    permissions = Permissions(user)
    with transaction.atomic():
        for kind, store in _STORES.items():
            if batch := [each for each in admitted if each.kind == kind]:
                store(user, batch)
        policy, spending = read_policy(), tuple(map(account_of, Spending.objects.all()))
        known = set(Permissions(user, policy).known_queues())  # includes the new queues
        transaction.set_rollback(True)
    recording, queues = ask_for_recording(), policy.tree.given
    changed = replace(recording, queues=queues, reservations=policy.reservations)
    if policy.tree.budgets != permissions.policy.tree.budgets:
        changed = replace(changed, spending=spending)
    comparison = _Comparison(recording, changed)
    old, new = comparison.before.scheduler.shares(), comparison.after.scheduler.shares()
    if not comparison.outlast_minimum_runtimes():
        origins[0].warn(
            "the preview ran out of time, so more jobs may be evicted when their minimum runtime ends"
        )
    starts = [each.start for each in policy.reservations if each not in recording.reservations]
    if starts and not comparison.reach(max(starts)):
        origins[0].warn(
            "the preview ran out of time, so more jobs may be evicted before the reservation starts"
        )
    starting, evicted, reader = comparison.starting, comparison.evicted, Reader(user, permissions)
    start = [_entry(each) for each in starting.values() if _may_view(permissions, each.job)]
    evict = [
        _entry(each) | {"message": reader.read(each.why)}
        for each in evicted.values()
        if _may_view(permissions, each.job)
    ]
    return {
        "start": start,
        "evict": evict,
        "hidden": {"start": len(starting) - len(start), "evict": len(evicted) - len(evict)},
        "fairShares": {
            queue.name: {
                "before": format_resources(old[queue.name].fair if queue.name in old else {}),
                "after": format_resources(new[queue.name].fair),
            }
            for queue in queues
            if queue.name in known
        },
        "warnings": [str(each) for each in warnings_of(admitted)],
    }


class _Comparison:
    """The cluster without and with the change, kept at the same time, and how they have differed so far."""

    def __init__(self, recording: Recording, changed: Recording) -> None:
        self.before, self.after = restore(recording), restore(changed)
        self.starting: dict[str, _Effect] = {}
        self.evicted: dict[str, _Effect] = {}
        self._ran_at_first = {key: _running(run) for key, run in self.after.runs.items()}
        self._advance(recording.now)

    @property
    def elapsed(self) -> float:
        return self.after.now - self.after.began_at

    def outlast_minimum_runtimes(self) -> bool:
        """Goes on while a job waits for a minimum runtime to end. Returns False if that takes too long."""
        after, deadline = self.after, time.monotonic() + _MOST_SECONDS
        queues = after.cache.state.queues.given
        longest = max(max(each.preempt_min_runtime or 0, each.reclaim_min_runtime or 0) for each in queues)
        end = after.began_at + longest
        while after.now < end and (timer := after.cache.waiting.next_timer()) is not None and timer <= end:
            if time.monotonic() > deadline:
                return False
            wake = after.scheduler.next_wake() or timer
            self._advance(wake if wake > after.now else after.now + 1)
        return True

    def reach(self, end: float) -> bool:
        """Goes on until `end`, with jobs that use their whole time limits. False if that takes too long."""
        after, deadline = self.after, time.monotonic() + _MOST_SECONDS
        while after.now < end:
            if time.monotonic() > deadline:
                return False
            self._advance(min(end, max(after.now + 1, after.next_time())))
        return True

    def _advance(self, until: float) -> None:
        self.before.advance(until)
        self.after.advance(until)
        for key, run in self.after.runs.items():
            was = self.before.runs[key]
            if (more := _running(run) - max(_running(was), self._ran_at_first[key])) > 0:
                self._note(self.starting, run, more)
            if (more := _evicted(run) - _evicted(was)) > 0:
                eviction = run.evictions[-1][1]
                self._note(self.evicted, run, more, eviction.redactable or eviction.message)

    def _note(self, effects: dict[str, _Effect], run: Run, pods: int, why: str = "") -> None:
        first = effects.get(run.job.id) or _Effect(run.job, pods, ceil(self.elapsed), why)
        effects[run.job.id] = first._replace(pods=max(pods, first.pods))


def _may_view(permissions: Permissions, job: Job) -> bool:
    return job.user == permissions.user.username or permissions.role(job.queue) >= Role.VIEWER


def _running(run: Run) -> int:
    return len(run.pods_in(SchedulingState.ACTIVE))


def _evicted(run: Run) -> int:
    return sum(len(each.pods) for _, each in run.evictions)


def _entry(effect: _Effect) -> dict[str, Any]:
    job = effect.job
    return {
        "id": job.id,
        "name": job.name,
        "queue": job.queue,
        "pods": effect.pods,
        "afterSeconds": effect.after_seconds,
    }
