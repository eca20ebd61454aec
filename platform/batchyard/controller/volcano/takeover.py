"""Follows, on the control thread, whether Volcano has gone, and moves work between it and Batchyard."""

import logging
from collections import deque
from concurrent.futures import Future
from itertools import islice
from pkgutil import resolve_name
from typing import Any
from uuid import UUID

from django.conf import settings

from batchyard.cluster.interface import Cluster, ClusterError
from batchyard.cluster.kinds import VOLCANO_KINDS
from batchyard.cluster.observed import ObservedPod
from batchyard.cluster.throttle import Retrier
from batchyard.controller.adoption.adopter import Adopter
from batchyard.controller.adoption.tasks import external_of
from batchyard.controller.clock import Clock
from batchyard.controller.informer.informer import Informer
from batchyard.controller.objects.interface import ObjectKind
from batchyard.controller.periodic import sync_period
from batchyard.controller.reconciler.requeue import is_isolated_fault
from batchyard.controller.volcano.handlers import collection_path, job_held
from batchyard.controller.volcano.inheritance import HELD_UNTIL, Inheritance, claim, hold, inherit
from batchyard.controller.volcano.kinds import volcano_kinds
from batchyard.controller.volcano.ordering import RunningFirst
from batchyard.controller.volcano.presence import sign_of_volcano
from batchyard.core.backoff import backoff
from batchyard.core.bulk import chunks
from batchyard.core.ids import new_id
from batchyard.custom_resources.models import CustomObject
from batchyard.jobs import store
from batchyard.jobs.management import change_all
from batchyard.jobs.models import Job
from batchyard.jobs.pods.manifest import Target
from batchyard.jobs.state import ACTIVE_PHASES, AT_ONCE, Event, JobState
from batchyard.leadership.lease import Term
from batchyard.leadership.models import Installation

logger = logging.getLogger(__name__)

_OFF = "BATCHYARD_SERVE_VOLCANO is off"
_AT_A_TIME = 8
_LONGEST_DELAY = 30.0


class Takeover:
    def __init__(
        self, term: Term, informer: Informer, adopter: Adopter, target: Target, clock: Clock
    ) -> None:
        self._term, self._informer, self._adopter, self._target, self._clock = (
            term,
            informer,
            adopter,
            target,
            clock,
        )
        # Why Volcano's objects are not served. It is None until the cluster has been asked.
        self._cause: str | None = None if settings.SERVE_VOLCANO else _OFF
        self._acted_on: str | None = None
        self._newly_held: deque[UUID] = deque()
        self._held: dict[UUID, tuple[float, int]] = {}  # when to try next, and how many tries have failed
        self._claims: dict[UUID, Future[Inheritance]] = {}
        self._retrier = Retrier(informer.cluster.throttle, _AT_A_TIME, term.is_sure)
        self._order = RunningFirst()
        if settings.SERVE_VOLCANO:
            adopter.leaves_alone = self._is_not_for_the_adopter
            job_held.connect(self._note_held)

    @property
    def is_serving(self) -> bool:
        return self._acted_on == ""

    def kinds(self) -> list[ObjectKind]:
        return volcano_kinds(self._why_paused, self._order.must_wait) if settings.SERVE_VOLCANO else []

    def catch_up(self) -> None:
        if (cause := self._cause) is not None and cause != self._acted_on:
            self._switch(cause)
        while self._newly_held:
            self._held[self._newly_held.popleft()] = 0, 0
        for key in [key for key, each in self._claims.items() if each.done()]:
            self._finish(key, self._claims.pop(key))
        if self._held and self.is_serving:
            self._start_claims()
        self._order.catch_up()

    def close(self) -> None:
        job_held.disconnect(self._note_held)
        for each in self._claims.values():
            each.cancel()

    async def _why_paused(self, cluster: Cluster) -> str:
        try:
            if not (cause := await sign_of_volcano(cluster)) and self._cause != "":
                await self._order.begin(cluster)
        except ClusterError as error:
            cause = f"Batchyard cannot tell whether Volcano still runs: {error}"
            if error.is_transient and self._cause is not None:
                cause = self._cause
        if cause != self._cause:
            self._cause = cause
            self._informer.events.wake()
        return cause

    def _note_held(self, job: UUID, **signal: Any) -> None:
        self._newly_held.append(job)

    def _is_not_for_the_adopter(self, pod: ObservedPod) -> bool:
        """The pods of Volcano's Jobs are inherited. Its scheduler's other pods are ours once it has gone."""
        external = external_of(pod)
        is_jobs = bool(external.owner and external.owner.api_version.startswith("batch.volcano.sh/"))
        if self._acted_on is None or self.is_serving:
            return is_jobs or not (self.is_serving or _is_named_as_ours(external.scheduler))
        return not _is_named_as_ours(external.scheduler)

    def _switch(self, cause: str) -> None:
        served = CustomObject.objects.filter(resource=VOLCANO_KINDS["Job"], final_phase="").exclude(target="")
        with self._term.fenced():
            Installation.objects.update(volcano_problem="" if cause == _OFF else cause)
            ids = [UUID(each) for each in served.values_list("target", flat=True)]
            unplaced = {
                key: not_before == HELD_UNTIL
                for chunk in chunks(ids, 900)
                for key, not_before in Job.objects.filter(
                    id__in=chunk, placements=0, phase__in=ACTIVE_PHASES
                ).values_list("id", "not_before")
            }
            if cause:  # Volcano would start these too
                change_all({key: hold for key, is_held in unplaced.items() if not is_held}, "Batchyard")
                resolve_name("batchyard_jobflow.volcano:suspend_schedules")()
        if not cause:
            logger.info("Volcano has stopped, so Batchyard serves its objects")
            self._held |= {key: (0, 0) for key, is_held in unplaced.items() if is_held}
        self._acted_on = cause
        self._adopter.sort_again()

    def _start_claims(self) -> None:
        now, room = self._clock.monotonic(), 4 * _AT_A_TIME - len(self._claims)
        due = list(
            islice(
                (key for key, (at, _) in self._held.items() if at <= now and key not in self._claims), room
            )
        )
        records = CustomObject.objects.filter(kind="Job", target__in=map(str, due)) if due else ()
        uids, jobs = {UUID(each.target): each.uid for each in records}, store.load(due, lock=False)
        for key in due:
            if key in jobs:
                self._claims[key] = self._informer.loop.submit(self._claim(jobs[key], uids.get(key, "")))
            else:
                del self._held[key]

    async def _claim(self, job: JobState, uid: str) -> Inheritance:
        path = f"{collection_path(VOLCANO_KINDS['Job'], job.namespace)}/{job.name}"
        return await self._retrier.retry(
            lambda: claim(self._informer.cluster, self._target, job, path, uid), 0
        )

    def _finish(self, key: UUID, claimed: Future[Inheritance]) -> None:
        try:
            left = claimed.result()
            seen = self._informer.cache.pods.of_job(key)
            # A row whose pod the watch has yet to bring would count as lost, and the pod be made again.
            if all(pod.observed.ref in seen for pod in left.pods):
                self._store(key, left)
        except Exception as error:
            if not (isinstance(error, ClusterError) or is_isolated_fault(error)):
                raise
            tries = self._held[key][1]
            self._held[key] = (
                self._clock.monotonic() + backoff(tries, sync_period(), _LONGEST_DELAY),
                tries + 1,
            )
            message = f"it cannot be taken over from Volcano yet: {error}"
            logger.warning("job %s: %s", key, message, exc_info=not isinstance(error, ClusterError))
            with self._term.fenced():
                store.requeue(key, "TakeoverFailed", Event(self._clock.now(), "Warning", message), AT_ONCE)

    def _store(self, key: UUID, left: Inheritance) -> None:
        with self._term.fenced():
            # If an earlier commit's outcome was unknown, the job may have its rows already.
            if (job := store.load([key]).get(key)) and not job.placements:
                store.save([(job, inherit(job, left, self._clock.now(), new_id))])
        self._informer.work.add(key)
        del self._held[key]


def _is_named_as_ours(scheduler: str) -> bool:
    return scheduler != "volcano" or scheduler in settings.SCHEDULER_NAMES
