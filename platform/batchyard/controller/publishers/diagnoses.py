"""Stores why jobs wait."""

from collections.abc import Sequence

from django.db.models import Exists, OuterRef

from batchyard.core.bulk import chunks
from batchyard.jobs import models
from batchyard_scheduler.model.decisions import Verdict


def store_verdicts(verdicts: Sequence[Verdict]) -> None:
    models.Verdict.objects.bulk_create(
        [models.Verdict(each.lane, each.reason.code, each.reason.redactable) for each in verdicts],
        update_conflicts=True,
        unique_fields=["id"],
        update_fields=["code", "message"],
        batch_size=300,
    )
    for verdict in verdicts:
        for ids in chunks(verdict.jobs, 900):
            models.Job.objects.unfinished().filter(id__in=ids).exclude(verdict=verdict.lane).update(
                verdict=verdict.lane
            )


def drop_unused_verdicts() -> None:
    models.Verdict.objects.filter(~Exists(models.Job.objects.filter(verdict=OuterRef("id")))).delete()
