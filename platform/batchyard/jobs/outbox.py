from collections.abc import Sequence
from uuid import UUID

from django.conf import settings

from batchyard.core.bulk import insert_rows
from batchyard.jobs.models import OutboxEvent
from batchyard.leadership.wakeups import send_on_commit


def notify(changes: Sequence[tuple[str, UUID]]) -> None:
    """Takes each parent with its child that has changed."""
    if changes:
        insert_rows(OutboxEvent, ("parent", "child"), changes)
        send_on_commit(settings.OUTBOX_TASK)
