"""Deletes old jobs as their owners would, and removes deleted jobs' rows and old logs."""

from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone

from batchyard.core.retention import RETENTION, history_cutoff
from batchyard.jobs import store
from batchyard.jobs.lifecycle import commands
from batchyard.jobs.log_files import drop_logs
from batchyard.jobs.management import change_all
from batchyard.jobs.models import Job, OutboxEvent, Pod

_BATCH = 200
_JOBS_PER_RUN = 500


def purge_deleted_jobs() -> bool:
    """Removes deleted jobs that the scheduler has done with and that have nothing left in the cluster.

    It takes one batch, and says whether there may be more.
    """
    in_cluster = Exists(Pod.objects.filter(job=OuterRef("id"), gone=False))
    done = Job.objects.filter(~in_cluster, deleted_at__isnull=False, due_at__isnull=True, auxiliary="")
    # A job stays until its parent has learnt how it ended.
    done = done.exclude(id__in=OutboxEvent.objects.values("child"))
    if ids := list(done.values_list("id", flat=True)[:_BATCH]):
        drop_logs(ids)
        store.purge(ids)
    return len(ids) == _BATCH


def expire_logs() -> bool:
    """Removes one batch of old logs, and returns whether there may be more."""
    cutoff = timezone.now() - timedelta(days=settings.LOG_RETENTION_DAYS)
    old = Job.objects.filter(finished_at__lt=cutoff, logs_expired=False)
    if ids := list(old.values_list("id", flat=True)[:_BATCH]):
        drop_logs(ids)
        store.mark_logs_expired(ids)
    return len(ids) == _BATCH


def delete_old_jobs() -> None:
    """A flow's jobs stay for as long as it does, and go with it."""
    if (cutoff := history_cutoff()) is None:
        return
    old = Job.objects.filter(finished_at__lt=cutoff, deleted_at=None).exclude(parent__startswith="flow/")
    if ids := list(old.order_by("finished_at").values_list("id", flat=True)[:_JOBS_PER_RUN]):
        with transaction.atomic():
            change_all(dict.fromkeys(ids, commands.delete), RETENTION)
            store.release_idempotency_keys(ids)
