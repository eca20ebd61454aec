"""Leader election: the lease, its holder's term and renewal, and the status that other processes read.

One scheduler leads at a time. Each term has an epoch, and a write under an old epoch cannot commit.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime, timedelta
from typing import NamedTuple

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection, transaction
from django.db.models import Expression, F, Q, QuerySet
from django.db.models.expressions import RawSQL
from django.db.models.functions import Now

from batchyard.core.disk import disk_problem
from batchyard.leadership.models import Installation, Lease

logger = logging.getLogger(__name__)

_RENEWALS = 5  # in the time for which one makes the holder sure
_LONGEST_SURE_SECONDS = 3
_HUNG_SECONDS = 300  # a turn of the control loop that takes longer will never end


class Deposed(Exception):
    """Another scheduler has taken the lease."""


class Term(NamedTuple):
    """One scheduler's time as the leader. Whatever writes on the leader's behalf takes the term."""

    epoch: int
    is_sure: Callable[[], bool] = lambda: True  # whether no other scheduler can have taken over yet

    def fenced(self) -> AbstractContextManager[None]:
        return fenced(self.epoch)


def sure_seconds() -> float:
    """For how long after a renewal the holder may write to the cluster. Nobody takes over before that."""
    is_postgres = connection.vendor == "postgresql"
    return float(
        min(settings.LEASE_SECONDS, _LONGEST_SURE_SECONDS) if is_postgres else settings.LEASE_SECONDS
    )


def acquire(holder: str) -> int | None:
    """The new epoch, if the lease was free, or its holder has lost its connection and is sure no more."""
    is_free = Q(expires_at__isnull=True) | Q(expires_at__lt=Now()) | Q(holder=holder)
    if connection.vendor == "postgresql":
        is_free |= Q(sure_until__lt=Now()) & ~Q(
            backend_pid__in=RawSQL("SELECT pid FROM pg_stat_activity", ())
        )
    free = Lease.objects.filter(is_free)
    if (epoch := free.values_list("epoch", flat=True).first()) is None:
        return None
    _end_transactions_of(epoch)
    with transaction.atomic():
        if free.update(
            holder=holder,
            epoch=F("epoch") + 1,
            expires_at=_expiry(),
            problem="it is starting",
            sure_until=None,
        ):
            return Lease.objects.get().epoch
    return None


def renew(epoch: int, problem: str) -> bool:
    """A lease that has run out is still ours until another takes it."""
    seen = F("watched_at") if problem else Now()
    changes = {"expires_at": _expiry(), "problem": problem, "watched_at": seen}
    if connection.vendor == "postgresql":
        changes |= {
            "backend_pid": RawSQL("pg_backend_pid()", ()),
            "sure_until": Now() + timedelta(seconds=sure_seconds()),
        }
    return bool(Lease.objects.filter(epoch=epoch).update(**changes))


def release(epoch: int) -> None:
    Lease.objects.filter(epoch=epoch, problem="").update(watched_at=Now())
    Lease.objects.filter(epoch=epoch).update(holder="", epoch=epoch + 1, expires_at=None, sure_until=None)


def watched_at() -> datetime | None:
    return Lease.objects.get().watched_at


def commits() -> int:
    return Lease.objects.get().commits


def live() -> QuerySet[Lease]:
    return Lease.objects.filter(expires_at__gte=Now())


@contextmanager
def fenced(epoch: int) -> Iterator[None]:
    """A transaction that commits only under this epoch. The lock comes last, so that it is brief."""
    with transaction.atomic():
        _on_postgres("SELECT set_config('application_name', %s, true)", _mark(epoch))
        yield
        if not Lease.objects.filter(epoch=epoch).update(commits=F("commits") + 1):
            raise Deposed


def _end_transactions_of(epoch: int) -> None:
    """A leader that is frozen or cut off would keep its locks, on jobs and on the lease itself."""
    _on_postgres(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s "
        "AND datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()",
        _mark(epoch),
    )


def _mark(epoch: int) -> str:
    return f"batchyard leader {epoch}"


def _on_postgres(query: str, value: str) -> None:
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(query, [value])


def _expiry() -> Expression:
    return Now() + timedelta(seconds=settings.LEASE_SECONDS)


def has_hung(turned_at: float) -> bool:
    return time.monotonic() > turned_at + _HUNG_SECONDS + settings.CYCLE_SECONDS


class LeaseRenewer(threading.Thread):
    """Renews the lease until it is lost or the control loop hangs, so that a standby can take over."""

    def __init__(self, epoch: int) -> None:
        super().__init__(name="lease", daemon=True)
        self._epoch = epoch
        self._problem = "it is starting"
        self._has_scheduled = False
        self._changed = threading.Event()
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
        self._changed.set()

    def close(self) -> None:
        self._closed = True
        self._changed.set()
        self.join()

    def run(self) -> None:
        while not self._closed and not has_hung(self._reported_at):
            self._changed.clear()
            asked_at = time.monotonic()
            try:
                if not renew(self._epoch, self._problem):
                    break
                self._sure_until = asked_at + sure_seconds()
            except DatabaseError:
                connection.close()
            if not self._closed:
                self._changed.wait(sure_seconds() / _RENEWALS)
        self._sure_until = 0.0
        connection.close()


class Status(NamedTuple):
    scheduling: bool
    problem: str
    cluster: str
    volcano: str


def scheduler_status() -> Status:
    held = live().first()
    # On a full disk a leader cannot store its problem, or even renew its lease.
    problem = disk_problem() or (held.problem if held else "no scheduler is running")
    installation = Installation.objects.get()
    return Status(not problem, problem, installation.cluster, installation.volcano_problem if held else "")
