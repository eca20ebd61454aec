"""One task does whatever is due, so a lost or repeated message changes nothing but the timing."""

import logging
from collections.abc import Callable
from datetime import timedelta
from typing import Any
from uuid import UUID

from celery import shared_task
from django.conf import settings
from django.db import InterfaceError, OperationalError
from django.utils import timezone

from batchyard.core.backoff import backoff
from batchyard.jobs.models import OutboxEvent
from batchyard.leadership.wakeups import send_soon
from batchyard_jobflow.flows.engine import advancing
from batchyard_jobflow.flows.retention import delete_old_flows
from batchyard_jobflow.models import Flow, Schedule
from batchyard_jobflow.schedules.firing import advance_schedule

logger = logging.getLogger(__name__)

_PER_RUN = 200
_REQUEUE_SECONDS = 30


def _advance_flow(flow_id: UUID) -> None:
    with advancing(flow_id):
        pass


_KINDS: dict[str, tuple[Any, Callable[[UUID], None]]] = {
    "cronjob": (Schedule, advance_schedule),
    "flow": (Flow, _advance_flow),
}


@shared_task(name=settings.OUTBOX_TASK)
def advance() -> None:
    if advance_due():
        send_soon(settings.OUTBOX_TASK)  # through the broker, so that other tasks have their turn


@shared_task(name="batchyard.expire-flows")
def expire_flows() -> None:
    delete_old_flows()


def advance_due() -> bool:
    """Gives each flow and schedule that has something to do one turn. Says whether any had."""
    now, backing_off, timed = timezone.now(), [], []
    for kind, (model, _) in _KINDS.items():
        ids = model.objects.order_by("due_at").values_list("id", flat=True)
        backing_off += [f"{kind}/{each}" for each in ids.filter(faults__gt=0, due_at__gt=now)]
        timed += [f"{kind}/{each}" for each in ids.filter(due_at__lte=now)[:_PER_RUN]]
    notified = (
        OutboxEvent.objects.exclude(parent__in=backing_off)
        .values_list("parent", flat=True)
        .distinct()[:_PER_RUN]
    )
    had_turn = False
    for parent in dict.fromkeys([*notified, *timed]):
        try:
            had_turn |= _take_turn(parent)
        except (OperationalError, InterfaceError) as error:  # not even its fault could be recorded
            logger.warning("%s waits for the database: %s", parent, error)
    return had_turn


def _take_turn(parent: str) -> bool:
    kind, _, key = parent.partition("/")
    model, take_turn = _KINDS[kind]
    try:
        take_turn(UUID(key))
    except Exception as error:  # an error in one flow or schedule must not stop the others
        if (row := model.objects.filter(id=key).only("faults").first()) is None:
            OutboxEvent.objects.filter(parent=parent).delete()
            return True
        _requeue_with_backoff(row, error)
        return False
    return True


def _requeue_with_backoff(row: Flow | Schedule, error: Exception) -> None:
    """A lock or a lost connection passes quickly, so the wait after a database's error starts short."""
    rows = type(row).objects.filter(id=row.id)
    seconds: float = _REQUEUE_SECONDS
    if isinstance(error, OperationalError | InterfaceError):
        seconds = backoff(row.faults, 1, seconds + 1) - 1  # 0, 1, 3, 7 and so on
        logger.warning("%s waits for the database: %s", row.as_parent, error)
    else:
        logger.error("%s failed, and is requeued for %d s from now", row.as_parent, seconds, exc_info=error)
    rows.update(faults=row.faults + 1, due_at=timezone.now() + timedelta(seconds=seconds))
    if seconds == _REQUEUE_SECONDS:
        rows.filter(message="").update(message=row.REQUEUED_MESSAGE)
