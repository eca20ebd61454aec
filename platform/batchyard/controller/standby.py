"""Keeps a scheduler's cache current while another process leads, so that it can take over at once.

It follows the cluster through its own watches, and the jobs through their revisions. It writes nothing.
"""

import asyncio
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple
from uuid import UUID

from django.utils import timezone

from batchyard.cluster.interface import ClusterError, PodRef
from batchyard.cluster.observed import ObservedPod
from batchyard.controller.binder.operations import is_stray, rows_by_ref
from batchyard.controller.informer.informer import Informer
from batchyard.controller.reconciler.facts import ref_of, with_facts
from batchyard.controller.reconciler.jobs import tell_cache
from batchyard.core.bulk import chunks
from batchyard.jobs import store
from batchyard.jobs.state import JobState, PodState
from batchyard.leadership import lease
from batchyard.queues.policy import current_policy
from batchyard_scheduler.scheduler import Scheduler

_JOBS_AT_ONCE = 1000
_REST_PER_SECOND = 4  # of following, so that a standby takes a fifth of a core at most
_SECONDS_TO_AGREE = 3
_LONGEST_WAIT = 15  # less than `up` and Kubernetes give a process to stop


class Warm(NamedTuple):
    """What a standby hands to the leader that it becomes."""

    waiting: set[UUID]  # these jobs only wait, and are in the cache
    others: set[UUID]  # these must be reconciled before the first decision
    running: set[UUID]  # these are in the cache, and their rows say what the cluster does


class Standby:
    def __init__(self, scheduler: Scheduler, informer: Informer) -> None:
        self.scheduler, self.informer = scheduler, informer
        self._revisions: dict[str, int] | None = None
        self._warm = Warm(set(), set(), set())
        self._in_doubt: dict[UUID, list[PodRef]] = {}  # the pods whose rows say otherwise than the informer
        self._made_at, self._seconds_to_load = time.monotonic(), 0.0
        self._due_at, self._events_kept, self._commits = 0.0, 0, -1

    def follow(self) -> None:
        """Catches up, unless it has done so lately."""
        self.informer.sync()
        self._forget_past_events()
        if (began := time.monotonic()) >= self._due_at and not self.informer.cache.problem:
            is_first = self._revisions is None
            self._catch_up()
            if is_first:
                self._seconds_to_load = min(time.monotonic() - self._made_at, _LONGEST_WAIT)
            self._due_at = time.monotonic() + (
                0 if is_first else max(0.5, _REST_PER_SECOND * (time.monotonic() - began))
            )

    def take_over(self) -> Warm | None:
        """Call it with the lease. None means that this informer cannot be relied on."""
        self.informer.sync()
        deadline = time.monotonic() + self._seconds_to_load  # a relist is worth waiting for that long
        while self.informer.cache.problem and time.monotonic() < deadline:
            time.sleep(0.02)
            self.informer.sync()
        if self._revisions is None or self.informer.cache.problem:
            return None
        self._catch_up()
        return (
            self._warm
            if self._agrees_with_cluster({ref for each in self._in_doubt.values() for ref in each})
            else None
        )

    def _catch_up(self) -> None:
        cache, policy = self.scheduler.cache, current_policy()
        cache.set_queues(policy.tree.given)
        if self._revisions is None:
            self._revisions = {}
            self._see_all((job.id, job) for job in store.settled_backlog())
        known, changed, gone = self._revisions, [], set[str]()
        # Whatever else changes a job makes it due, so a leader will store it, or this one will find it.
        if (commits := lease.commits()) != self._commits:
            current = store.revisions()
            gone = known.keys() - current.keys()
            changed = [key for key, each in current.items() if known.get(key) != each] + list(gone)
        self.informer.work.promote_deferred()
        for ids in chunks({*map(UUID, changed), *self.informer.work.ready()}, _JOBS_AT_ONCE):
            jobs = store.load(ids, lock=False)
            self._see_all((key, jobs.get(key)) for key in ids)
        for key in gone:
            del known[key]
            self._forget(UUID(key))
        self._commits = commits
        self.scheduler.prepare(time.time())

    def _forget(self, key: UUID) -> None:
        for jobs in self._warm:
            jobs.discard(key)
        self._in_doubt.pop(key, None)

    def _see_all(self, jobs: Iterable[tuple[UUID, JobState | None]]) -> None:
        for key, job in jobs:
            self._forget(key)
            with suppress(Exception):  # the leader will reconcile the job, fail too, and record why
                self._see(key, job)
            if key not in self._warm.waiting and key not in self._warm.running:
                self._warm.others.add(key)
            self.informer.work.done(key)
            if self._revisions is not None:
                self._revisions[key.hex] = job.revision if job else -1

    def _see(self, key: UUID, job: JobState | None) -> None:
        tell_cache(self.scheduler.cache, key, job)
        observed, now = self.informer.cache, timezone.now()
        if job and job.source:  # only a leader follows other operators' pods
            refs = ((ref_of(job, pod), pod) for pod in job.pods.values() if pod.holds_space)
            self._in_doubt[key] = [ref for ref, pod in refs if _is_behind(observed.pods.find(ref), pod)]
            return
        seen, rows = observed.pods.of_job(key), rows_by_ref(job)
        if job and job.pods:
            facts = with_facts(job, seen, {}, now, now).pods
            if differing := [ref for ref, pod in rows.items() if facts[pod.id] != pod]:
                self._in_doubt[key] = [ref for ref in differing if rows[ref].uid]
            elif not any(
                pod.awaits_creation or pod.eviction or (pod.dismissal and not pod.gone)
                for pod in rows.values()
            ):
                self._warm.running.add(key)
        elif job and not (seen or job.due_at or job.auxiliary or job.measured is None):
            self._warm.waiting.add(key)
        if seen:
            observed.stored(key, {ref for ref, pod in seen.items() if is_stray(pod, rows)})

    def _forget_past_events(self) -> None:
        """The adopter begins when this leads. It needs only each pod's last state."""
        events = self.informer.cache.for_adopter
        if len(events) > 2 * self._events_kept + 1000:
            latest = {each.uid if isinstance(each, ObservedPod) else each: each for each in events}
            events.clear()
            events.extend(
                each for each in latest.values() if not (isinstance(each, ObservedPod) and each.deleted)
            )
            self._events_kept = len(events)

    def _agrees_with_cluster(self, refs: Collection[PodRef]) -> bool:
        """The last leader's watch may have been ahead of ours, and an unseen pod is not lost."""
        deadline = time.monotonic() + _SECONDS_TO_AGREE
        while refs:
            try:
                actual = self.informer.loop.submit(
                    asyncio.wait_for(self._read(refs), deadline - time.monotonic())
                ).result()
            except (ClusterError, TimeoutError):
                return False
            self.informer.sync()
            refs = [
                ref
                for ref, pod in actual.items()
                if _stage(pod) != _stage(self.informer.cache.pods.find(ref))
            ]
            time.sleep(0.02 * bool(refs))
        return True

    async def _read(self, refs: Collection[PodRef]) -> dict[PodRef, ObservedPod | None]:
        found: dict[PodRef, ObservedPod | None] = {}
        for some in chunks(refs, 32):
            items = await asyncio.gather(*(self.informer.cluster.find_object("Pod", *ref) for ref in some))
            found |= {
                ref: self.informer.cache.pods.read(item, False) if item else None
                for ref, item in zip(some, items, strict=True)
            }
        return found


def _is_behind(observed: ObservedPod | None, row: PodState) -> bool:
    return observed is None or (observed.uid, observed.report.phase) != (row.uid, row.phase)


def _stage(pod: ObservedPod | None) -> object:
    return pod and (pod.uid, pod.node, pod.terminating, pod.report.phase, pod.report.restarts)
