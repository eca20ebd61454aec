"""One term as the lease holder."""

import json
import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from uuid import UUID

from django.conf import settings
from django.utils import timezone

from batchyard.cluster.interface import Cluster
from batchyard.config.file import load_configuration
from batchyard.controller.adoption.adopter import Adopter
from batchyard.controller.binder.binder import Binder
from batchyard.controller.extenders.client import ExtenderClient
from batchyard.controller.extenders.subjects import Subjects
from batchyard.controller.informer.cache import ClusterView
from batchyard.controller.informer.events import Inbox
from batchyard.controller.installation import claim_cluster
from batchyard.controller.publishers.diagnoses import drop_unused_diagnoses, store_diagnoses
from batchyard.controller.publishers.nodes import NodeSync
from batchyard.controller.publishers.pod_conditions import PodConditionUpdater
from batchyard.controller.publishers.pod_groups import Enqueuer
from batchyard.controller.publishers.queues import QueueSync
from batchyard.controller.reconciler.dry_runs import DryRunner
from batchyard.controller.reconciler.jobs import Reconciler
from batchyard.controller.reconciler.requeue import is_isolated_fault
from batchyard.core.garbage_collection import building_to_last
from batchyard.core.io_loop import IoLoop
from batchyard.insights.queries import drop_abandoned_queries
from batchyard.jobs.models import BindRequest, Job, Pod
from batchyard.jobs.pods.manifest import Target
from batchyard.leadership import lease
from batchyard.leadership.models import Query
from batchyard.leadership.wakeups import send_soon
from batchyard.metrics.recorder import Recorder
from batchyard_scheduler.extenders import questions
from batchyard_scheduler.framework.plugin import Plugins
from batchyard_scheduler.framework.timing import Stopwatch
from batchyard_scheduler.model.decisions import Decision
from batchyard_scheduler.model.job import Job as Draft
from batchyard_scheduler.queries.feasibility import check_feasibility
from batchyard_scheduler.queries.start_estimate import estimate_start
from batchyard_scheduler.scheduler import Scheduler
from batchyard_scheduler.simulation.codec import decode, encode
from batchyard_scheduler.simulation.recording import outcome_of, record

logger = logging.getLogger(__name__)

_DUE_PER_TICK = 5000
_SIZER_PATIENCE = 1.0


class Leader:
    def __init__(
        self,
        epoch: int,
        installation: str,
        cluster: Cluster,
        loop: IoLoop,
        wake: threading.Event,
        still_leads: Callable[[], bool],
    ) -> None:
        self._epoch = epoch
        self._scheduler = Scheduler(load_configuration(settings.CONFIG_FILE).scheduler)
        self._metrics = Recorder(epoch)
        self._scheduler.stopwatch = Stopwatch(time.perf_counter, self._metrics.observe)
        target = Target(installation, is_local=settings.CLUSTER == "local")
        self._inbox = Inbox(installation, wake)
        self._view = ClusterView(self._scheduler.cache)
        self._dry_runner = DryRunner(cluster, loop, self._inbox, target)
        self._adopter = Adopter(
            epoch,
            self._view,
            lambda kind: self._watches.append(loop.submit(cluster.watch_kind(kind, self._inbox))),
        )
        self._enqueuer = Enqueuer(cluster, loop, self._adopter.grouper)
        self._pod_conditions = PodConditionUpdater(
            cluster, loop, self._adopter, self._scheduler.cache.waiting
        )
        subjects = Subjects(cluster, loop, self._scheduler.cache, self._view, self._adopter, target)
        self._extenders = ExtenderClient(self._scheduler.config.extenders, loop, subjects)
        binding_plugins = Plugins([self._extenders, *self._scheduler.plugins.all])
        self._binder = Binder(
            cluster, loop, self._inbox, installation, binding_plugins, self._metrics, still_leads
        )
        self._reconciler = Reconciler(
            epoch,
            target,
            self._scheduler,
            self._view,
            self._dry_runner,
            self._binder,
            self._adopter,
            self._metrics,
        )
        self._reconciler.unseen_since = lease.watched_at()
        self._queues = QueueSync(epoch, self._scheduler)
        self._listings = 0
        self._backlog: set[UUID] | None = None
        self._deferred_due = 0.0
        self._cluster_id = self._wrong_cluster = ""
        self._chores: list[tuple[float, Callable[[], None]]] = [
            (min(settings.CYCLE_SECONDS, 1) / 2, self._queues.store_figures),
            (min(settings.CYCLE_SECONDS, 1), NodeSync(epoch, self._scheduler.cache).store),
            (min(settings.CYCLE_SECONDS, 1), self._pod_conditions.tell),
            (min(settings.CYCLE_SECONDS, 1), self._enqueuer.enqueue),
            (min(settings.CYCLE_SECONDS, 1) * 5, self._count_leftovers),
            (min(settings.CYCLE_SECONDS, 1) * 5, self._metrics.store),
            (min(settings.CYCLE_SECONDS, 1), partial(self._view.faults.store, epoch)),
            (60, self._queues.store_usage),
            (600, self._tidy),
            *((period, partial(send_soon, task)) for task, period in settings.PERIODIC_TASKS.items()),
        ]
        self._chores_done = [-math.inf] * len(self._chores)
        self._watches: list[Future[None]] = [loop.submit(cluster.watch(self._inbox))]

    @property
    def problem(self) -> str:
        return self._view.problem or self._wrong_cluster

    def tick(self) -> None:
        """Takes in what has changed and runs one cycle. It sets the alarm if it leaves work undone."""
        if self._backlog is None:  # while the cluster is being listed
            with building_to_last():
                self._backlog = self._reconciler.load_backlog()
        self._view.take(self._inbox.drain())
        if self._view.cluster_id != self._cluster_id:
            self._wrong_cluster = claim_cluster(self._view.cluster_id)
            self._cluster_id = "" if self._wrong_cluster else self._view.cluster_id
        if self.problem:
            self._reconciler.unseen_since = self._reconciler.unseen_since or timezone.now()
            return
        with nullcontext() if self._listings else building_to_last():
            self._schedule()
        self._reconciler.unseen_since = None

    def drain(self, seconds: float) -> None:
        self._binder.drain(seconds)

    def close(self) -> None:
        for watch in self._watches:
            watch.cancel()
        self._pod_conditions.close()
        self._enqueuer.close()
        self._binder.close()
        self._extenders.close()

    def _schedule(self) -> None:
        # Read first, so that whatever was stored before a question counts in its answer.
        queries = list(Query.objects.filter(answer=""))
        self._find_work()
        self._queues.load_edits()
        self._adopter.catch_up()
        self._reconciler.catch_up()
        self._view.changed |= self._dry_runner.collect(_SIZER_PATIENCE)
        self._reconciler.catch_up()
        self._cycle_and_answer(queries)
        self._do_chores()

    def _find_work(self) -> None:
        if not self._listings:
            unfinished = set(Job.objects.unfinished().values_list("id", flat=True))
            self._view.changed |= unfinished.difference(self._backlog or ())
            self._backlog = set()
            self._view.changed.update(Job.objects.exclude(auxiliary="").values_list("id", flat=True))
            self._view.changed.update(
                Pod.objects.filter(gone=False).values_list("job_id", flat=True).distinct()
            )
        elif self._listings != self._view.listings:
            self._view.changed.update(BindRequest.objects.values_list("pod__job_id", flat=True).distinct())
            self._reconciler.reset_expectations()
        if self._listings != self._view.listings or time.monotonic() >= self._deferred_due:
            self._deferred_due = time.monotonic() + min(settings.CYCLE_SECONDS, 1) * 0.9
            self._view.changed |= self._view.deferred
        self._listings = self._view.listings
        due = Job.objects.filter(due_at__lte=timezone.now()).order_by("due_at", "id")
        ids = list(due.values_list("id", flat=True)[:_DUE_PER_TICK])
        self._view.changed.update(ids)
        if len(ids) == _DUE_PER_TICK:
            self._inbox.wake.set()

    def _cycle_and_answer(self, queries: list[Query]) -> None:
        scheduler, now, recording = self._scheduler, time.time(), None
        scheduler.ask_extender = self._extenders.ask
        if any(not each.job and not each.draft for each in queries):
            scheduler.cache.waiting.start_afresh()
            recording = record(scheduler, now)
            scheduler.ask_extender = questions.recording(self._extenders.ask, recording.answers)
        decisions = self._run_cycle(now)
        for each in queries:
            answer: object
            if each.draft:
                answer = check_feasibility(scheduler, decode(Draft, each.draft), now)
            elif each.job or recording is None:
                answer = estimate_start(scheduler, str(each.job), now)
            else:
                answer = replace(recording, outcome=outcome_of(scheduler, decisions))
            Query.objects.filter(id=each.id).update(answer=json.dumps(encode(answer)))

    def _run_cycle(self, now: float) -> list[Decision]:
        decisions: list[Decision] = []
        for batch in self._scheduler.cycle(now):
            self._metrics.note_news()
            if batch.decisions:
                decisions += batch.decisions
                self._reconciler.commit(batch.decisions)
            if batch.diagnoses:
                with lease.fenced(self._epoch):
                    store_diagnoses(batch.diagnoses)
        if self._scheduler.has_work_left:
            self._inbox.wake.set()
        return decisions

    def _do_chores(self) -> None:
        for index, (period, chore) in enumerate(self._chores):
            if time.monotonic() >= self._chores_done[index] + period:
                self._chores_done[index] = time.monotonic()
                try:
                    chore()
                except Exception as error:
                    if not is_isolated_fault(error):
                        raise
                    logger.exception("a chore failed, and scheduling goes on without it")

    def _count_leftovers(self) -> None:
        self._metrics.set_level("leftovers", sum(self._view.strays.values()))

    def _tidy(self) -> None:
        self._view.changed.update(self._view.strays)  # their time to be swept may have come
        self._view.drop_old_events()
        with lease.fenced(self._epoch):
            drop_unused_diagnoses()
            drop_abandoned_queries()
