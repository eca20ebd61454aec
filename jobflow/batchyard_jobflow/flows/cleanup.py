"""Cleans up or deletes all the jobs of a flow, a batch at a time, since a sweep may have 100,000."""

import logging
from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from batchyard.jobs.lifecycle import commands
from batchyard.jobs.management import Command, change_all
from batchyard.jobs.models import Job
from batchyard.jobs.state import AT_ONCE
from batchyard.leadership.wakeups import send_on_commit
from batchyard_jobflow.models import Flow, JobCleanup

logger = logging.getLogger(__name__)

_BATCH = 200
_REQUEUE = timedelta(seconds=30)


def begin_cleanup(flow: Flow, by: str, deletes: bool) -> dict[UUID, Command]:
    """Returns the commands for the newest jobs, which the caller runs. A worker does the rest."""
    cleanup = JobCleanup(parent=flow.as_parent, by=by, deletes=deletes, due_at=AT_ONCE)
    if len(batch := _next_batch(cleanup)) == _BATCH:
        cleanup.save()
        send_on_commit(settings.OUTBOX_TASK)
    return batch


def continue_cleanup() -> bool:
    """Does one batch of the oldest cleanup. Says whether it did."""
    due = JobCleanup.objects.filter(due_at__lte=timezone.now())
    if (key := due.order_by("id").values_list("id", flat=True).first()) is None:
        return False
    try:
        with transaction.atomic():
            if (cleanup := due.select_for_update(skip_locked=True).filter(id=key).first()) is None:
                return False
            change_all(batch := _next_batch(cleanup), cleanup.by)
            if len(batch) == _BATCH:
                cleanup.save()
            else:
                cleanup.delete()
    except Exception:  # one must stop neither the others nor any flow
        logger.exception("the jobs of a flow could not be cleaned up, and will be tried again")
        due.filter(id=key).update(due_at=timezone.now() + _REQUEUE)
        return False
    return True


def _next_batch(cleanup: JobCleanup) -> dict[UUID, Command]:
    """It goes from the newest job back, so it never meets a job that a retry of the flow has made since."""
    jobs = Job.objects.filter(parent=cleanup.parent)
    jobs = jobs.filter(id__lt=cleanup.before) if cleanup.before else jobs
    ids = list(jobs.filter(deleted_at=None).order_by("-id").values_list("id", flat=True)[:_BATCH])
    cleanup.before = ids[-1] if ids else None
    return dict.fromkeys(ids, commands.delete if cleanup.deletes else commands.clean_up_pods)
