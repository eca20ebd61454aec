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

from batchyard.control.wakeups import send_soon
from batchyard.errors import Missing
from batchyard.jobs.models import Notice
from batchyard_jobflow.flows.engine import advancing
from batchyard_jobflow.flows.retention import delete_old_flows
from batchyard_jobflow.models import Flow, Schedule
from batchyard_jobflow.schedules.firing import advance_schedule

logger = logging.getLogger(__name__)

_PER_RUN = 200
_SET_ASIDE = timedelta(seconds=30)


def _advance_flow(flow_id: UUID) -> None:
    with advancing(flow_id):
        pass


_KINDS: dict[str, tuple[Any, Callable[[UUID], None]]] = {
    "cronjob": (Schedule, advance_schedule),
    "flow": (Flow, _advance_flow),
}


@shared_task(name=settings.NOTICE_TASK)
def advance() -> None:
    if advance_due():
        send_soon(settings.NOTICE_TASK)  # through the broker, so that other tasks have their turn


@shared_task(name="batchyard.expire-flows")
def expire_flows() -> None:
    delete_old_flows()


def advance_due() -> bool:
    """Gives each flow and schedule that has something to do one turn. Says whether any had."""
    now = timezone.now()
    due = dict.fromkeys(Notice.objects.values_list("parent", flat=True).distinct()[:_PER_RUN])
    for kind, (model, _) in _KINDS.items():
        ids = model.objects.filter(due_at__lte=now).order_by("due_at").values_list("id", flat=True)
        due |= dict.fromkeys(f"{kind}/{each}" for each in ids[:_PER_RUN])
    return sum(map(_take_turn, due)) > 0


def _take_turn(parent: str) -> bool:
    kind, _, key = parent.partition("/")
    model, take_turn = _KINDS[kind]
    try:
        take_turn(UUID(key))
    except Missing:
        if not model.objects.filter(id=key).exists():
            Notice.objects.filter(parent=parent).delete()
    except (OperationalError, InterfaceError) as error:
        logger.warning("%s waits for the database: %s", parent, error)
        return False
    except Exception:  # one must not stop the rest
        logger.exception("%s is set aside for now", parent)
        model.objects.filter(id=key).update(due_at=timezone.now() + _SET_ASIDE)
        return False
    return True
