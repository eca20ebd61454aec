"""Stores why jobs wait."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from django.db.models import Exists, OuterRef

from batchyard.jobs import models, store
from batchyard.leadership.lease import Term
from batchyard_scheduler.model.decisions import Diagnosis
from batchyard_scheduler.queueing.queue import SchedulingQueue

_JOBS_PER_TICK = 2000


class DiagnosisWriter:
    """A new leader diagnoses the whole backlog at once. So jobs get theirs over many ticks, newest first."""

    def __init__(self, term: Term, waiting: SchedulingQueue) -> None:
        self._term, self._waiting = term, waiting
        self._unlinked: dict[str, str] = {}  # each job's diagnosis, by id

    @property
    def is_behind(self) -> bool:
        return bool(self._unlinked)

    def store(self, diagnoses: Sequence[Diagnosis]) -> None:
        if not (diagnoses or self._unlinked):
            return
        for each in diagnoses:
            for job in each.jobs:
                self._unlinked.pop(job, None)
                self._unlinked[job] = each.equiv_class
        some, by_class = list(islice(reversed(self._unlinked.items()), _JOBS_PER_TICK)), defaultdict(list)
        for job, name in some:
            if (own := self._waiting.class_of(job)) and own.name == name:
                by_class[name].append(job)
        with self._term.fenced():
            models.Diagnosis.objects.bulk_create(
                [
                    models.Diagnosis(each.equiv_class, each.reason.code, each.reason.redactable)
                    for each in diagnoses
                ],
                update_conflicts=True,
                unique_fields=["id"],
                update_fields=["code", "message"],
                batch_size=300,
            )
            for name, jobs in by_class.items():
                store.set_diagnosis(jobs, name)
        for job, _ in some:
            del self._unlinked[job]

    def drop_unused(self) -> None:
        if not self._unlinked:
            users = models.Job.objects.filter(diagnosis=OuterRef("id"))
            with self._term.fenced():
                models.Diagnosis.objects.filter(~Exists(users)).delete()
