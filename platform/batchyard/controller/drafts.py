"""Answers feasibility checks. A draft's pods get a dry run first, as a submitted job's do."""

import logging
from collections.abc import Iterator
from datetime import datetime
from uuid import UUID

from batchyard.cluster.back_end import back_end
from batchyard.cluster.interface import ClusterError
from batchyard.cluster.local.support import missing_program
from batchyard.controller.reconciler.dry_runs import DryRunner
from batchyard.jobs.scheduling import for_scheduler
from batchyard.jobs.state import JobState
from batchyard.leadership.models import Query
from batchyard_scheduler.queries.feasibility import Feasibility, check_feasibility
from batchyard_scheduler.scheduler import Scheduler

logger = logging.getLogger(__name__)


class DraftChecker:
    def __init__(self, scheduler: Scheduler, dry_runner: DryRunner) -> None:
        """The dry runner is not the reconciler's, so that no job waits for a draft's dry run."""
        self._scheduler = scheduler
        self._dry_runner = dry_runner
        self._unanswered: set[UUID] = set()

    def answers(self, queries: list[Query], now: datetime) -> Iterator[tuple[Query, Feasibility]]:
        """Leaves out the queries whose dry run is under way. Its end wakes the leader."""
        self._dry_runner.collect(patience=0)
        unanswered = set()
        for query in queries:
            try:
                job = JobState(UUID(int=query.id), submitted_at=now, **query.draft or {})
                answer = self._check(job, now)
            except Exception:
                logger.exception("a feasibility check failed")
                answer = Feasibility("Waits", "an error in Batchyard prevents the check")
            if answer:
                yield query, answer
            else:
                unanswered.add(job.id)
        for key in self._unanswered - unanswered:  # whoever asked may have given up
            self._dry_runner.forget(key)
        self._unanswered = unanswered

    def _check(self, job: JobState, now: datetime) -> Feasibility | None:
        if (measured := self._dry_runner.measure(job)) is None:
            return None
        if isinstance(measured, ClusterError):
            outcome = "Fails" if measured.is_invalid else "Waits"
            return Feasibility(outcome, f"the cluster refuses its pods: {measured}")
        if back_end().pods_share_host:
            pods = (task["template"]["spec"] for task in job.spec["tasks"] if task["replicas"])
            if problem := next(filter(None, map(missing_program, pods)), None):
                return Feasibility("Fails", problem)
        job.measured = measured
        return check_feasibility(self._scheduler, for_scheduler(job)[0], now.timestamp())
