"""Deleting old jobs as their owners would. The scheduler then removes their pods, and `purge` their rows."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from batchyard.jobs import commands
from batchyard.jobs.actions import change_all
from batchyard.jobs.models import Job

RETENTION = "history retention"  # in the audit log; it holds a space, so that no user can have the name
_JOBS_PER_RUN = 500


def history_cutoff() -> datetime | None:
    return timezone.now() - timedelta(days=settings.HISTORY_DAYS) if settings.HISTORY_DAYS else None


def delete_old_jobs() -> None:
    """A flow's jobs stay for as long as it does, and go with it."""
    if (cutoff := history_cutoff()) is None:
        return
    old = Job.objects.filter(finished_at__lt=cutoff, deleted_at=None).exclude(parent__startswith="flow/")
    if ids := list(old.order_by("finished_at").values_list("id", flat=True)[:_JOBS_PER_RUN]):
        with transaction.atomic():
            change_all(dict.fromkeys(ids, commands.delete), RETENTION)
            Job.objects.filter(id__in=ids).update(idempotency_key=None)
