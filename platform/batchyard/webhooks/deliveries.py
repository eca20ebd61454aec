"""What becomes of stored deliveries. One is marked as done only after it is, so it may arrive twice."""

import logging
from datetime import timedelta
from typing import Protocol

from django.conf import settings
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import User
from batchyard.config.file import load_configuration
from batchyard.core.retention import history_cutoff
from batchyard.webhooks.mail import MAIL
from batchyard.webhooks.models import Delivery, State

logger = logging.getLogger(__name__)

BACKOFF_SECONDS = (5, 30, 120, 600, 1800, 3600, 7200, 14_400, 28_800, 28_800)  # about a day in all
_TIME_TO_RECORD = timedelta(seconds=30)
_DELIVERED_KEPT_FOR = timedelta(days=7)
_UNCLAIMED_FOR = timedelta(days=1)  # long enough for all workers to have the same configuration


class Destination(Protocol):
    """A webhook, or the mail server."""

    @property
    def name(self) -> str: ...

    @property
    def timeout(self) -> float: ...


def claim(webhook: Destination, most: int) -> list[Delivery]:
    """No other worker tries these until this one has had its time."""
    now = timezone.now()
    due = Delivery.objects.filter(webhook=webhook.name, due_at__lte=now)
    if not due.exists():  # on SQLite, a transaction would hold up every writer
        return []
    with transaction.atomic():
        claimed = list(due.select_for_update(skip_locked=True).order_by("due_at", "id")[:most])
        Delivery.objects.filter(id__in=[each.id for each in claimed]).update(
            attempts=F("attempts") + 1,
            attempted_at=now,
            due_at=now + timedelta(seconds=webhook.timeout) + _TIME_TO_RECORD,
        )
    for each in claimed:
        each.attempts += 1
    return claimed


def record(delivery: Delivery, error: str) -> None:
    row = Delivery.objects.filter(id=delivery.id)
    if not error:
        row.update(state=State.DELIVERED, error="", due_at=None)
        return
    still_ours = row.filter(state=State.PENDING, attempts=delivery.attempts)
    if delivery.attempts <= len(BACKOFF_SECONDS):
        pause = timedelta(seconds=BACKOFF_SECONDS[delivery.attempts - 1])
        still_ours.update(error=error, due_at=timezone.now() + pause)
    elif still_ours.update(state=State.FAILED, error=error, due_at=None):
        logger.error("delivery %s to webhook %s is given up: %s", delivery.id, delivery.webhook, error)


@transaction.atomic
def retry_failed(user: User, webhook: str | None) -> int:
    failed = Delivery.objects.filter(state=State.FAILED, **{"webhook": webhook} if webhook else {})
    if count := failed.update(state=State.PENDING, attempts=0, due_at=timezone.now()):
        audit(user.username, AuditedChange("retry", "Webhook", webhook or "*", after={"deliveries": count}))
    return count


def tidy_deliveries() -> None:
    now, names = timezone.now(), [each.name for each in load_configuration(settings.CONFIG_FILE).webhooks]
    names += [MAIL] if settings.EMAIL_HOST else []
    unclaimed = Delivery.objects.filter(due_at__lt=now - _UNCLAIMED_FOR).exclude(webhook__in=names)
    unclaimed.update(state=State.FAILED, error="no worker has a webhook of this name", due_at=None)
    Delivery.objects.filter(state=State.DELIVERED, attempted_at__lt=now - _DELIVERED_KEPT_FOR).delete()
    if cutoff := history_cutoff():
        Delivery.objects.filter(state=State.FAILED, created_at__lt=cutoff).delete()
