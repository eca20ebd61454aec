from collections.abc import Sequence
from uuid import UUID

from django.conf import settings

from batchyard.bulk import insert_rows
from batchyard.control.wakeups import send_on_commit
from batchyard.jobs.models import Notice


def notify(changes: Sequence[tuple[str, UUID]]) -> None:
    """Takes each parent with its child that has changed."""
    if changes:
        insert_rows(Notice, ("parent", "child"), changes)
        send_on_commit(settings.NOTICE_TASK)
