"""How long history is kept."""

from datetime import datetime, timedelta

from django.conf import settings
from django.utils import timezone

RETENTION = "history retention"  # in the audit log; it holds a space, so that no user can have the name


def history_cutoff() -> datetime | None:
    return timezone.now() - timedelta(days=settings.HISTORY_DAYS) if settings.HISTORY_DAYS else None
