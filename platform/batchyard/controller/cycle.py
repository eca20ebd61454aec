"""Runs one scheduling cycle, stores its decisions and diagnoses, and answers the waiting queries."""

import json
from dataclasses import replace
from datetime import datetime, timedelta
from functools import reduce

from django.utils import timezone

from batchyard.controller.answers import Estimator, SnapshotWriter, answer
from batchyard.controller.drafts import DraftChecker
from batchyard.controller.extenders.client import ExtenderClient
from batchyard.controller.publishers.diagnoses import DiagnosisWriter
from batchyard.controller.reconciler.jobs import Reconciler
from batchyard.jobs.models import Job
from batchyard.leadership.lease import Term
from batchyard.leadership.models import Query
from batchyard.metrics.recorder import Recorder
from batchyard_scheduler.extenders import questions
from batchyard_scheduler.framework.patience import Turnover
from batchyard_scheduler.model.decisions import Decision
from batchyard_scheduler.scheduler import Scheduler
from batchyard_scheduler.simulation.codec import encode
from batchyard_scheduler.simulation.recording import cycle_result, record


class CycleRunner:
    def __init__(
        self,
        term: Term,
        scheduler: Scheduler,
        reconciler: Reconciler,
        extenders: ExtenderClient,
        drafts: DraftChecker,
        metrics: Recorder,
    ) -> None:
        self.diagnoses = DiagnosisWriter(term, scheduler.cache.waiting)
        self._scheduler = scheduler
        self._reconciler = reconciler
        self._extenders = extenders
        self._drafts = drafts
        self._metrics = metrics
        self._estimator, self._snapshots = Estimator(scheduler), SnapshotWriter()
        scheduler.turnover = _stored_turnover()

    @property
    def has_work_left(self) -> bool:
        return self._scheduler.has_work_left or self._estimator.is_working or self.diagnoses.is_behind

    def run(self, queries: list[Query], moment: datetime) -> None:
        scheduler, recording, now = self._scheduler, None, moment.timestamp()
        scheduler.ask_extender = self._extenders.ask
        if wanted := self._snapshots.untaken(queries):
            recording = record(scheduler, now)
            scheduler.ask_extender = questions.recording(self._extenders.ask, recording.answers)
        if needs_outcome := any(each.kind == Query.SNAPSHOT for each in wanted):
            scheduler.cache.waiting.start_afresh()
        decisions = self._run_cycle(now)
        if recording:
            outcome = cycle_result(scheduler, decisions) if needs_outcome else None
            self._snapshots.write(
                wanted, replace(recording, outcome=outcome, answers=dict(recording.answers))
            )
        self._estimator.work([each.id for each in queries if each.kind == Query.ESTIMATE], moment)
        for each, feasibility in self._drafts.answers([each for each in queries if each.draft], moment):
            answer([each.id], json.dumps(encode(feasibility)))

    def close(self) -> None:
        self._snapshots.close()

    def _run_cycle(self, now: float) -> list[Decision]:
        decisions: list[Decision] = []
        is_behind = self.diagnoses.is_behind
        for batch in self._scheduler.cycle(now):
            self._metrics.mark_dirty()
            if batch.decisions:
                decisions += batch.decisions
                self._reconciler.commit(batch.decisions)
            if batch.diagnoses:
                self.diagnoses.store(batch.diagnoses)
                is_behind = False  # that has taken this tick's part of the arrears
        if is_behind:
            self.diagnoses.store(())
        return decisions


def _stored_turnover() -> Turnover:
    """A new leader that took a busy cluster for a quiet one would evict the runs that were being spared."""
    ended = Job.objects.filter(deleted_at=None, finished_at__gt=timezone.now() - timedelta(days=1))
    times = ended.exclude(started_at=None).order_by("-finished_at").values_list("finished_at", flat=True)
    return reduce(Turnover.with_end, sorted(each.timestamp() for each in times[:1000] if each), Turnover())
