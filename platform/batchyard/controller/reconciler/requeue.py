"""A job on which Batchyard itself fails is set aside, so that the rest go on."""

import logging
from dataclasses import replace
from datetime import timedelta
from uuid import UUID

from django.db import DataError, IntegrityError
from django.db import Error as DatabaseError
from django.utils import timezone

from batchyard.controller.informer.cache import ClusterView
from batchyard.jobs.models import Job, JobEvent
from batchyard.leadership import lease
from batchyard.metrics.recorder import Recorder
from batchyard_scheduler.cache.live import Cache

logger = logging.getLogger(__name__)

CODE = "InternalError"
_FOR = timedelta(seconds=30)


def is_isolated_fault(error: Exception) -> bool:
    """Unlike a lost lease or a database in trouble."""
    is_everyones = isinstance(error, lease.Deposed | DatabaseError)
    return not is_everyones or isinstance(error, DataError | IntegrityError)


def requeue_job(
    key: UUID, error: Exception, epoch: int, cache: Cache, view: ClusterView, metrics: Recorder
) -> None:
    """Its pods run on and keep their space, and its news is kept for the next try."""
    logger.error("job %s is set aside for now", key, exc_info=error)
    reason = f"Batchyard failed on this job, and will try again: {error!a}"[:1000]
    now, row = timezone.now(), Job.objects.filter(id=key)
    with lease.fenced(epoch):
        if row.exclude(reason_code=CODE).exists():
            JobEvent.objects.create(job_id=key, at=now, type="SetAside", message=reason)
        row.update(reason_code=CODE, reason=reason, due_at=now + _FOR)
    metrics.observe("set aside")
    view.put_off(key)
    if known := cache.state.jobs.get(str(key)):
        cache.set_job(replace(known, placeable=False), list(cache.state.holding(known.id).pods.values()))
    else:
        for pod in view.pods_of(key).values():
            view.count_as_other(pod)
