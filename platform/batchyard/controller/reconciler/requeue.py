"""A job on which Batchyard itself fails is requeued with a delay, so that the rest go on."""

import logging
from datetime import datetime, timedelta
from uuid import UUID

from django.db import DataError, IntegrityError
from django.db import Error as DatabaseError

from batchyard.jobs import store
from batchyard.jobs.state import Event
from batchyard.leadership import lease
from batchyard.leadership.lease import Term

logger = logging.getLogger(__name__)

CODE = "InternalError"
_REQUEUE_AFTER = timedelta(seconds=30)


def is_isolated_fault(error: Exception) -> bool:
    """Whether the error concerns one object, unlike a lost lease or a failing database."""
    is_everyones = isinstance(error, lease.Deposed | DatabaseError)
    return not is_everyones or isinstance(error, DataError | IntegrityError)


def record_failure(key: UUID, error: Exception, term: Term, now: datetime) -> None:
    """Stores the error as the job's reason, and makes the job due again later."""
    logger.error("job %s could not be reconciled, and is requeued", key, exc_info=error)
    reason = f"Batchyard failed on this job, and will try again: {error!a}"[:1000]
    with term.fenced():
        store.requeue(key, CODE, Event(now, "SetAside", reason), now + _REQUEUE_AFTER)
