"""Brings jobs up to date: store the facts and what follows from them, then tell the cache, then act."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from uuid import UUID

from batchyard.controller.binder.binder import Binder
from batchyard.controller.binder.operations import Operation
from batchyard.controller.clock import Clock
from batchyard.controller.informer.informer import Informer
from batchyard.controller.reconciler.driver import Drivers
from batchyard.controller.reconciler.requeue import is_isolated_fault, record_failure
from batchyard.core.bulk import chunks
from batchyard.core.ids import new_id
from batchyard.jobs import store
from batchyard.jobs.devices import pass_on_shared_claims
from batchyard.jobs.lifecycle import evictions
from batchyard.jobs.scheduling import for_scheduler
from batchyard.jobs.state import JobState, task_of
from batchyard.leadership import lease
from batchyard.leadership.lease import Term
from batchyard.metrics.recorder import Recorder
from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.model.decisions import Decision, Placement
from batchyard_scheduler.model.reason import Change
from batchyard_scheduler.scheduler import Scheduler

_JOBS_PER_TRANSACTION = 250
# Reconciling takes time for each pod. So a large job's rows are kept, and it rests after each time.
_LARGE_JOB = 500
_REST_PER_SECOND, _LONGEST_REST = 4, 5


class Reconciler:
    def __init__(
        self,
        term: Term,
        scheduler: Scheduler,
        informer: Informer,
        binder: Binder,
        drivers: Drivers,
        metrics: Recorder,
        clock: Clock,
    ) -> None:
        self._term = term
        self._scheduler = scheduler
        self._cache = scheduler.cache
        self._observed = informer.cache
        self._work = informer.work
        self._binder = binder
        self._drivers = drivers
        self._metrics = metrics
        self._clock = clock
        self._large: dict[UUID, JobState] = {}  # as they were last stored
        # These are told of each job that has been reconciled, as it was and as it is.
        self.observers: list[Callable[[JobState, JobState], None]] = []
        # When a gap in the watch began. It is None once what happened in the gap has been stored.
        self.unseen_since = lease.watched_at()

    def load_backlog(self) -> set[UUID]:
        """Caches the jobs that only wait, which need neither the informer nor a lock. Returns their ids."""
        loaded = set()
        for job in store.settled_backlog():
            with suppress(Exception):  # reconciling the job will fail too, and record why
                tell_cache(self._cache, job.id, job)
                loaded.add(job.id)
        return loaded

    def catch_up(self) -> None:
        """Reconciles every queued job."""
        for ids in chunks(self._work.ready(), _JOBS_PER_TRANSACTION):
            self._reconcile_or_narrow(ids)

    def commit(self, decisions: Sequence[Decision]) -> None:
        """Stores the decisions in one transaction or, if one cannot be stored, one by one."""
        ids = {UUID(job) for decision in decisions for job in decision.jobs}
        # If the commit's outcome is unknown, these are read again before the next decision.
        self._work.add_all(ids)
        for key in ids & self._large.keys():
            self._work.rest(key, 0)
        try:
            self._reconcile(sorted(ids), decisions)
        except Exception as error:
            if not is_isolated_fault(error):
                raise
            if len(decisions) == 1:
                self._requeue(UUID(decisions[0].job), error)
                self._cache.waiting.notice(Change.FREED)
            else:
                for decision in decisions:
                    self.commit([decision])

    def _reconcile_or_narrow(self, ids: list[UUID]) -> None:
        try:
            self._reconcile(ids, ())
        except Exception as error:
            if not is_isolated_fault(error):
                raise
            if len(ids) == 1:
                self._requeue(ids[0], error)
            else:
                self._reconcile_or_narrow(ids[: len(ids) // 2])
                self._reconcile_or_narrow(ids[len(ids) // 2 :])

    def _requeue(self, key: UUID, error: Exception) -> None:
        """The job's pods run on and keep their space, and its events are kept for the next try."""
        record_failure(key, error, self._term, self._clock.now())
        self._metrics.observe("set aside")
        self._work.done(key)
        if known := self._cache.state.jobs.get(str(key)):
            pods = list(self._cache.state.allocation_of(known.id).pods.values())
            self._cache.set_job(replace(known, placeable=False), pods)
        else:
            for pod in self._observed.pods.of_job(key).values():
                self._observed.pods.count_as_other(pod)

    def _reconcile(self, ids: list[UUID], decisions: Sequence[Decision]) -> None:
        began = time.monotonic()
        with self._term.fenced():
            stored, now = store.load(ids, known=self._large), self._clock.now()
            last_seen = min(self.unseen_since or now, now)
            jobs = {
                key: pass_on_shared_claims(self._drivers.of(job).observe(job, now, last_seen))
                for key, job in stored.items()
            }
            edited = {key for key, job in stored.items() if job.measured is None and not job.source}
            for decision in _with_spare_pods_joined(decisions, jobs):
                self._carry_out(decision, jobs, now, is_edited=UUID(decision.job) in edited)
            if decisions:
                jobs = {key: self._drivers.of(job).step(job, now) for key, job in jobs.items()}
            store.save((stored[key], job) for key, job in jobs.items())
        operations: list[Operation] = []
        failures: dict[UUID, Exception] = {}
        for key in ids:
            try:
                operations += self._follow_up(key, stored.get(key), jobs.get(key))
            except Exception as error:  # the change is stored, so it must not be tried again
                failures[key] = error
        self._binder.send(operations)
        self._keep_large(ids, jobs, time.monotonic() - began)
        for key, failure in failures.items():
            self._requeue(key, failure)

    def _keep_large(self, ids: list[UUID], jobs: dict[UUID, JobState], seconds: float) -> None:
        for key in ids:
            job = jobs.get(key)
            if job and len(job.pods) >= _LARGE_JOB and not all(pod.gone for pod in job.pods.values()):
                self._large[key] = job
                self._work.rest(key, min(_REST_PER_SECOND * seconds, _LONGEST_REST))
            elif self._large:
                self._large.pop(key, None)

    def _follow_up(self, key: UUID, before: JobState | None, job: JobState | None) -> list[Operation]:
        if before and job:
            self._count(before, job)
            for observer in self.observers:
                observer(before, job)
            if _has_lost_its_place(before, job) and (known := self._cache.state.jobs.get(str(key))):
                self._scheduler.plugins.tell(Plugin.unreserve, known)
        tell_cache(self._cache, key, job)
        return self._drivers.of(job).stored(key, job)

    def _count(self, before: JobState, job: JobState) -> None:
        if job.started_at and not before.started_at:
            self._metrics.observe("start", (), max(0, (job.started_at - job.submitted_at).total_seconds()))
        for eviction in job.new_evictions:
            self._metrics.observe("evictions", (eviction.cause,))

    def _carry_out(
        self, decision: Decision, jobs: dict[UUID, JobState], now: datetime, is_edited: bool
    ) -> None:
        placed = jobs.get(UUID(decision.job))
        if placed is None or _is_outdated(decision, placed, is_edited):
            self._cache.waiting.notice(Change.FREED)  # others were refused the space that it was to have
            if job := self._cache.state.jobs.get(decision.job):
                self._scheduler.plugins.tell(Plugin.unreserve, job)
            return
        for eviction in decision.evictions:
            if victim := jobs.get(UUID(eviction.job)):
                jobs[victim.id] = evictions.request_eviction(victim, eviction, placed, now, new_id)
        for key, places in decision.nominations.items():
            until = decision.permit_until if key == decision.job else None
            if nominee := jobs.get(UUID(key)):
                jobs[nominee.id] = evictions.nominate(
                    nominee, places, datetime.fromtimestamp(until, UTC) if until else None
                )
        if decision.placements:
            jobs[placed.id] = self._drivers.of(placed).place(jobs[placed.id], decision.placements, now)


def tell_cache(cache: Cache, key: UUID, job: JobState | None) -> None:
    if job and (job.wants_pods or any(pod.holds_space for pod in job.pods.values())):
        cache.set_job(*for_scheduler(job))
    else:
        cache.remove_job(str(key))


def _with_spare_pods_joined(decisions: Sequence[Decision], jobs: dict[UUID, JobState]) -> list[Decision]:
    """Each of a job's placements but the first is of spare pods. Carrying one out walks all its pods."""
    joined: list[Decision] = []
    spare: dict[str, list[Placement]] = {}
    others = {key for each in decisions if each.evictions or each.nominations for key in each.jobs}
    for decision in decisions:
        if decision.job in spare:
            spare[decision.job] += decision.placements
            continue
        joined.append(decision)
        if decision.job not in others and (job := jobs.get(UUID(decision.job))) and not job.source:
            spare[decision.job] = []
    return joined + [Decision(key, tuple(each)) for key, each in spare.items() if each]


def _has_lost_its_place(before: JobState, after: JobState) -> bool:
    """Whether the job's gang was rolled back, or the job was stopped while it waited for a permit."""
    return after.bind_failures > before.bind_failures or bool(before.permit_until and after.finished_at)


def _is_outdated(decision: Decision, job: JobState, is_edited: bool) -> bool:
    """A user may have stopped the job, edited it or scaled it down since the snapshot."""
    fits = Counter(task_of(each.task) for each in decision.placements) <= job.vacancies()
    return bool(decision.placements or decision.nominations) and (is_edited or not (job.wants_pods and fits))
