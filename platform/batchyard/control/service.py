"""The threads of a scheduler process: it stands by, takes the lease when it can, and then leads."""

import logging
import secrets
import threading
import time
from contextlib import suppress

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection

from batchyard.cluster import connect
from batchyard.control import lease
from batchyard.control.installation import claim_back_end
from batchyard.control.io_loop import IoLoop
from batchyard.control.leader import Leader

logger = logging.getLogger(__name__)

_RENEWALS_PER_LEASE = 5
_SHORTEST_TICK = 0.005


class SchedulerService:
    def __init__(self, alarm: threading.Event) -> None:
        self.holder = secrets.token_hex(6)
        self._alarm = alarm
        self._stopping = threading.Event()
        self._installation = claim_back_end()
        self._cluster = connect()
        self._loop = IoLoop()
        self._thread = threading.Thread(target=self._run, name="control", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        """The cluster closes last, so that local pods that it ends are not stored as failures."""
        if self._stopping.is_set():
            return
        self._stopping.set()
        self._alarm.set()
        if self._thread.is_alive():
            self._thread.join()
        self._loop.submit(self._cluster.close()).result()
        self._loop.close()

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                if epoch := lease.acquire(self.holder):
                    self._lead(epoch)
            except DatabaseError as error:
                logger.warning("the lease cannot be read: %s", error)
                connection.close()
            except Exception:
                logger.exception("the scheduler failed, and starts afresh")
            self._stopping.wait(min(1, settings.LEASE_SECONDS / _RENEWALS_PER_LEASE))
        connection.close()

    def _lead(self, epoch: int) -> None:
        logger.debug("scheduler %s leads, in epoch %d", self.holder, epoch)
        leader = Leader(epoch, self._installation, self._cluster, self._loop, self._alarm)
        keeper = _LeaseKeeper(epoch)
        try:
            while not self._stopping.is_set() and keeper.is_alive():
                began = time.monotonic()
                self._alarm.clear()
                keeper.report(self._tick(leader))
                self._alarm.wait(began + settings.CYCLE_SECONDS - time.monotonic())
                self._stopping.wait(began + _SHORTEST_TICK - time.monotonic())
        except lease.Deposed:
            logger.warning("another scheduler has taken the lease; standing by")
        finally:
            leader.close()
            keeper.close()
            with suppress(DatabaseError):
                lease.release(epoch)
        if not self._stopping.is_set():
            # Local pods live in this process, and the new leader will take them for lost.
            self._loop.submit(self._cluster.close()).result()
            self._cluster = connect()

    def _tick(self, leader: Leader) -> str:
        """Returns what keeps it from scheduling. Nothing is lost with a failed transaction."""
        try:
            leader.tick()
        except DatabaseError as error:
            connection.close()
            self._stopping.wait(0.5)
            self._alarm.set()
            return f"the database failed: {str(error).strip()}"
        return leader.problem


class _LeaseKeeper(threading.Thread):
    """Renews beside the cycle, so that a long cycle does not cost the lease. It ends if that is lost."""

    def __init__(self, epoch: int) -> None:
        super().__init__(name="lease", daemon=True)
        self._epoch = epoch
        self._problem = "it is starting"
        self._has_scheduled = False
        self._news = threading.Event()
        self._closed = False
        self.start()

    def report(self, problem: str) -> None:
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
        held = True
        while held and not self._closed:
            self._news.clear()
            try:
                held = lease.renew(self._epoch, self._problem)
            except DatabaseError:
                connection.close()
            if held and not self._closed:
                self._news.wait(settings.LEASE_SECONDS / _RENEWALS_PER_LEASE)
        connection.close()
