"""The threads of a scheduler process: it stands by, takes the lease when it can, and then leads."""

import logging
import secrets
import threading
import time
from contextlib import ExitStack, closing, suppress

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection

from batchyard.cluster import connect
from batchyard.cluster.back_end import back_end
from batchyard.config.file import load_configuration
from batchyard.controller.clock import Clock
from batchyard.controller.informer.informer import Informer
from batchyard.controller.installation import claim_back_end
from batchyard.controller.leader import Leader
from batchyard.controller.standby import Standby
from batchyard.core.garbage_collection import gc_paused
from batchyard.core.io_loop import IoLoop
from batchyard.leadership import lease
from batchyard.leadership.lease import LeaseRenewer, has_hung
from batchyard_scheduler.scheduler import Scheduler

logger = logging.getLogger(__name__)

_SHORTEST_TICK = 0.005
_STANDBY_SECONDS = 0.2  # between two tries for the lease
_DRAIN_SECONDS = 3.0


class SchedulerService:
    def __init__(self, wake: threading.Event) -> None:
        self.holder = secrets.token_hex(6)
        self._wake = wake
        self._stopping = threading.Event()
        self._installation = claim_back_end()
        self._renewer: LeaseRenewer | None = None
        self._standby: Standby | None = None
        self._cluster = connect(self._leads)
        self._loop = IoLoop()
        self._turned_at = time.monotonic()
        self._thread = threading.Thread(target=self._run, name="control", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def is_alive(self) -> bool:
        """Whether its threads run and its loop turns, as it does through any outage."""
        return not has_hung(self._turned_at) and self._thread.is_alive() and self._loop.is_alive()

    def stop(self) -> None:
        """The cluster closes last, so that local pods that it ends are not stored as failures."""
        if self._stopping.is_set():
            return
        self._stopping.set()
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join()
        self._loop.submit(self._cluster.close()).result()
        self._loop.close()

    def _leads(self) -> bool:
        return self._renewer is not None and self._renewer.is_sure()

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._turned_at = time.monotonic()
            try:
                if epoch := lease.acquire(self.holder):
                    self._lead(epoch)
                elif back_end().has_api_server:  # local pods live in the leader's process
                    self._standby = self._standby or Standby(*self._begin_watching())
                    self._standby.follow()
            except DatabaseError as error:
                logger.warning("the lease cannot be read: %s", error)
                connection.close()
                self._stopping.wait(lease.sure_seconds() / 5)
            except Exception:
                logger.exception("the scheduler failed, and starts afresh")
                self._drop_standby()
                self._stopping.wait(lease.sure_seconds() / 5)
            self._stopping.wait(_STANDBY_SECONDS)
        self._drop_standby()
        connection.close()

    def _begin_watching(self) -> tuple[Scheduler, Informer]:
        scheduler = Scheduler(load_configuration(settings.CONFIG_FILE).scheduler)
        return scheduler, Informer(self._cluster, self._loop, self._installation, scheduler.cache, self._wake)

    def _drop_standby(self) -> None:
        if self._standby:
            self._standby.informer.close()
        self._standby = None

    def _lead(self, epoch: int) -> None:
        logger.debug("scheduler %s leads, in epoch %d", self.holder, epoch)
        with ExitStack() as stack:
            stack.callback(_release, epoch)
            self._renewer = renewer = stack.enter_context(closing(LeaseRenewer(epoch)))
            stack.callback(self._drop_standby)
            with gc_paused():
                warm = self._standby.take_over() if self._standby else None
            if self._standby and warm:
                scheduler, informer, self._standby = self._standby.scheduler, self._standby.informer, None
            else:
                self._drop_standby()
                scheduler, informer = self._begin_watching()
            stack.enter_context(closing(informer))
            leader = Leader(lease.Term(epoch, renewer.is_sure), scheduler, informer, Clock(), warm)
            stack.enter_context(closing(leader))
            with suppress(lease.Deposed):
                while not self._stopping.is_set() and renewer.is_alive():
                    self._turned_at = began = time.monotonic()
                    self._wake.clear()
                    renewer.report(self._tick(leader))
                    self._wake.wait(began + settings.CYCLE_SECONDS - time.monotonic())
                    self._stopping.wait(began + _SHORTEST_TICK - time.monotonic())
            if self._stopping.is_set():
                leader.drain(_DRAIN_SECONDS)
            else:
                logger.warning("the lease is lost; standing by")
        if not self._stopping.is_set():
            # Local pods live in this process, and the new leader will take them for lost.
            self._loop.submit(self._cluster.close()).result()
            self._cluster = connect(self._leads)

    def _tick(self, leader: Leader) -> str:
        """Returns what keeps the leader from scheduling. Nothing is lost with a failed transaction."""
        try:
            leader.tick()
        except DatabaseError as error:
            connection.close()
            self._stopping.wait(0.5)
            self._wake.set()
            return f"the database failed: {str(error).strip()}"
        return leader.problem


def _release(epoch: int) -> None:
    """Gives the lease up, so that a standby need not wait for it to expire."""
    with suppress(DatabaseError):
        lease.release(epoch)
