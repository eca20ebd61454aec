"""The driver for jobs that were submitted to Batchyard, whose pods it creates and deletes."""

from collections.abc import Iterable
from datetime import datetime
from uuid import UUID

from batchyard.cluster.interface import ClusterError, PodRef
from batchyard.controller.binder.operations import Expectations, Operation, is_stray, rows_by_ref
from batchyard.controller.informer.informer import Informer
from batchyard.controller.reconciler.dry_runs import DryRunner
from batchyard.controller.reconciler.facts import disruption_of, with_facts
from batchyard.controller.transfers.transfers import Transfers
from batchyard.core.ids import new_id
from batchyard.jobs import lifecycle
from batchyard.jobs.lifecycle.evictions import flag_stuck_pods
from batchyard.jobs.pods.security import RESTRICTED
from batchyard.jobs.state import Auxiliary, Event, JobState
from batchyard_scheduler.model.decisions import Placement


class OwnJobDriver:
    def __init__(
        self,
        informer: Informer,
        dry_runner: DryRunner,
        expectations: Expectations,
        transfers: Transfers,
        stuck_pod_seconds: float,
    ) -> None:
        self._observed = informer.cache
        self._work = informer.work
        self._dry_runner = dry_runner
        self._expectations = expectations
        self._transfers = transfers
        self._stuck_pod_seconds = stuck_pod_seconds

    def observe(self, job: JobState, now: datetime, last_seen: datetime) -> JobState:
        measured_before, observed = job.measured, self._observed
        job = with_facts(job, observed.pods.of_job(job.id), observed.results_for(job.id), now, last_seen)
        job.auxiliary = observed.auxiliary_left.get(job.id, job.auxiliary)
        job = self.step(job, now)
        if job.finished_at and observed.namespaces.has_gone(job.namespace):
            job.auxiliary = Auxiliary.NONE  # they go with the namespace, as do our rights to delete them
        if measured_before not in (None, job.measured):
            self._dry_runner.invalidate(job)
        if job.measured is not None or not job.wants_pods:
            self._dry_runner.forget(job.id)
        elif isinstance(measured := self._dry_runner.measure(job), ClusterError):
            message = f"the cluster refuses its pods: {measured}"
            job = self.step(lifecycle.refuse(job, disruption_of(measured), message, now), now)
        else:
            job.measured = measured
            if not job.placements and any(each.get("restricted") for each in (measured or {}).values()):
                job.events.append(Event(now, "Restricted", RESTRICTED))
        return job

    def place(self, job: JobState, placements: Iterable[Placement], now: datetime) -> JobState:
        return lifecycle.place(job, placements, now, new_id)

    def step(self, job: JobState, now: datetime) -> JobState:
        return flag_stuck_pods(lifecycle.step(job, now), now, self._stuck_pod_seconds)

    def stored(self, key: UUID, job: JobState | None) -> list[Operation]:
        rows, seen = rows_by_ref(job), self._observed.pods.of_job(key)
        operations = self._expectations.new_operations(key, job, rows, seen)
        self._transfers.sync(key, job, rows, seen)
        exists_already = any(ref in rows and rows[ref].awaits_creation and seen[ref].node for ref in seen)
        self._work.done(key)
        self._observed.stored(key, {ref for ref, pod in seen.items() if is_stray(pod, rows)})
        if exists_already:  # the pod dates from before a database restore, so no event will come
            self._work.defer(key)
        return operations

    def waiting_pod(self, job: JobState, task: str) -> PodRef | None:
        return None  # a pod is created only once it has a place
