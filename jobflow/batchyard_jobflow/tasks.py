"""One task does whatever is due, so a lost or repeated message changes nothing but the timing."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any
from uuid import UUID

from celery import shared_task
from django.conf import settings
from django.db import InterfaceError, OperationalError
from django.utils import timezone

from batchyard.core.backoff import backoff
from batchyard.core.bulk import chunks
from batchyard.jobs.dependencies import take_outbox_events
from batchyard.jobs.models import OutboxEvent
from batchyard.jobs.state import AT_ONCE
from batchyard.leadership.wakeups import send_soon
from batchyard_jobflow.flows.cleanup import continue_cleanup
from batchyard_jobflow.flows.engine import advancing
from batchyard_jobflow.flows.retention import delete_old_flows
from batchyard_jobflow.models import Flow, Schedule
from batchyard_jobflow.schedules.firing import advance_schedule

logger = logging.getLogger(__name__)

_REQUEUE_SECONDS = 30
_SMALL_EFFORT = 1 / 60


def _advance_flow(flow_id: UUID) -> float:
    with advancing(flow_id) as engine:
        pass
    return engine.effort


def _advance_schedule(schedule_id: UUID) -> float:
    advance_schedule(schedule_id)
    return _SMALL_EFFORT


# Each function takes one turn, and returns the part of a whole turn's work that it did.
_KINDS: dict[str, tuple[Any, Callable[[UUID], float]]] = {
    "cronjob": (Schedule, _advance_schedule),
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
    """Gives turns to the flows and schedules that have something to do. Says whether any had one.

    Each user's turns stop after about one whole turn's work. So others wait no longer for a user with a
    hundred sweeps than for a user with one.
    """
    efforts: dict[int | None, float] = defaultdict(float)
    for parent, owner in _due():
        try:
            if efforts[owner] < 1:
                efforts[owner] += _take_turn(parent)
        except (OperationalError, InterfaceError) as error:  # not even its fault could be recorded
            logger.warning("%s waits for the database: %s", parent, error)
    return any([take_outbox_events(), continue_cleanup(), *efforts.values()])


def _due() -> Iterator[tuple[str, int | None]]:
    """Each parent with its owner, if it still exists. Flows come in the order of their last turns."""
    now = timezone.now()
    notified = set(OutboxEvent.objects.values_list("parent", flat=True).distinct())
    for kind, (model, _) in _KINDS.items():
        rows = model.objects.values_list(
            "advanced_at" if model is Flow else "due_at", "id", "owner", "faults", "due_at"
        )
        keys = {UUID(each.partition("/")[2]) for each in notified if each.startswith(f"{kind}/")}
        found = {row[1]: row for row in rows.filter(due_at__lte=now)}
        for some in chunks(keys - found.keys(), 900):
            found |= {row[1]: row for row in rows.filter(id__in=some)}
        for _, key, owner, faults, due_at in sorted(
            found.values(), key=lambda row: (row[0] or AT_ONCE, row[1])
        ):
            if not (faults and due_at and due_at > now):
                yield f"{kind}/{key}", owner
        yield from ((f"{kind}/{key}", None) for key in keys - found.keys())


def _take_turn(parent: str) -> float:
    kind, _, key = parent.partition("/")
    model, take_turn = _KINDS[kind]
    try:
        return take_turn(UUID(key))
    except Exception as error:  # an error in one flow or schedule must not stop the others
        if (row := model.objects.filter(id=key).only("faults").first()) is None:
            OutboxEvent.objects.filter(parent=parent).delete()
            return _SMALL_EFFORT
        _requeue_with_backoff(row, error)
        return 0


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
