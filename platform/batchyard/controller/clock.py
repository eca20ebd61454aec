import time
from datetime import datetime

from django.utils import timezone


class Clock:
    """The control thread's time. A test passes a subclass to step the leader without waiting."""

    def now(self) -> datetime:
        return timezone.now()

    def monotonic(self) -> float:
        return time.monotonic()
