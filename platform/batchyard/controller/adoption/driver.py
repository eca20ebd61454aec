"""The driver for adopted jobs, whose pods another operator creates and deletes."""

from collections.abc import Iterable
from datetime import datetime
from uuid import UUID

from batchyard.cluster.interface import PodRef
from batchyard.controller.adoption import lifecycle, placing
from batchyard.controller.adoption.adopter import Adopter
from batchyard.controller.adoption.facts import with_external_facts
from batchyard.controller.adoption.tasks import external_of, unplaced
from batchyard.controller.binder.operations import Expectations, Operation
from batchyard.controller.informer.informer import Informer
from batchyard.core.ids import new_id
from batchyard.jobs.lifecycle.evictions import flag_stuck_pods
from batchyard.jobs.state import JobState
from batchyard_scheduler.model.decisions import Placement


class AdoptedJobDriver:
    def __init__(
        self, informer: Informer, adopter: Adopter, expectations: Expectations, stuck_pod_seconds: float
    ) -> None:
        self._observed = informer.cache
        self._work = informer.work
        self._adopter = adopter
        self._expectations = expectations
        self._stuck_pod_seconds = stuck_pod_seconds

    def observe(self, job: JobState, now: datetime, last_seen: datetime) -> JobState:
        seen, results = self._adopter.pod_index.pods_of(job.id), self._observed.results_for(job.id)
        return self.step(with_external_facts(job, seen, results, now, last_seen), now)

    def place(self, job: JobState, placements: Iterable[Placement], now: datetime) -> JobState:
        return placing.place(job, self._adopter.group(job), placements, now, new_id)

    def step(self, job: JobState, now: datetime) -> JobState:
        job = lifecycle.step(job, self._adopter.group(job), now, new_id)
        return flag_stuck_pods(job, now, self._stuck_pod_seconds)

    def stored(self, key: UUID, job: JobState | None) -> list[Operation]:
        assert job
        operations = self._expectations.new_external_operations(job, self._adopter.pod_index.pods_of(key))
        self._work.done(key)
        self._observed.stored(key, ())
        self._adopter.stored(job)
        return operations

    def waiting_pod(self, job: JobState, task: str) -> PodRef | None:
        digest = next(each["digest"] for each in job.adopted_spec["tasks"] if each["name"] == task)
        pods = filter(placing.is_free, unplaced(job, self._adopter.group(job)))
        return next((pod.ref for pod in pods if external_of(pod).digest == digest), None)
