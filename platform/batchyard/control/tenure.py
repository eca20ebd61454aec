"""Holding the lease: it is renewed beside the cycle, so that a long cycle does not cost it."""

import logging
import threading
import time

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection

from batchyard.control import lease

logger = logging.getLogger(__name__)

RENEWALS_PER_LEASE = 5
_HUNG_SECONDS = 300  # a turn of the control loop that takes longer will never end


def has_hung(turned_at: float) -> bool:
    return time.monotonic() > turned_at + _HUNG_SECONDS + settings.CYCLE_SECONDS


class Tenure(threading.Thread):
    """It ends when the lease is lost, or when the control loop hangs, so that a standby can take over."""

    def __init__(self, epoch: int) -> None:
        super().__init__(name="lease", daemon=True)
        self._epoch = epoch
        self._problem = "it is starting"
        self._has_scheduled = False
        self._news = threading.Event()
        self._closed = False
        self._reported_at = time.monotonic()
        self._sure_until = 0.0
        self.start()

    def is_sure(self) -> bool:
        """Whether nobody else can lead yet. After a pause it is false until the lease has been renewed."""
        return time.monotonic() < self._sure_until

    def report(self, problem: str) -> None:
        self._reported_at = time.monotonic()
        if problem == self._problem:
            return
        if problem and (self._has_scheduled or "cannot" in problem):
            logger.warning("scheduling is paused: %s", problem)
        elif not problem and self._has_scheduled:
            logger.info("scheduling goes on")
        self._has_scheduled |= not problem
        self._problem = problem
        self._news.set()

    def close(self) -> None:
        self._closed = True
        self._news.set()
        self.join()

    def run(self) -> None:
        while not self._closed and not has_hung(self._reported_at):
            self._news.clear()
            asked_at = time.monotonic()
            try:
                if not lease.renew(self._epoch, self._problem):
                    break
                self._sure_until = asked_at + settings.LEASE_SECONDS
            except DatabaseError:
                connection.close()
            if not self._closed:
                self._news.wait(settings.LEASE_SECONDS / RENEWALS_PER_LEASE)
        self._sure_until = 0.0
        connection.close()
