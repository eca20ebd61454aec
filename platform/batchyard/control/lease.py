"""One scheduler at a time. Each term has an epoch, and a write under an old epoch cannot commit."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.conf import settings
from django.db import connection, transaction
from django.db.models import Expression, F, Q, QuerySet
from django.db.models.functions import Now

from batchyard.control.models import Lease


class Deposed(Exception):
    pass


def acquire(holder: str) -> int | None:
    """The new epoch, if the lease was free."""
    free = Lease.objects.filter(Q(expires_at__isnull=True) | Q(expires_at__lt=Now()) | Q(holder=holder))
    if (epoch := free.values_list("epoch", flat=True).first()) is None:
        return None
    _end_transactions_of(epoch)
    with transaction.atomic():
        if free.update(holder=holder, epoch=F("epoch") + 1, expires_at=_expiry(), problem="it is starting"):
            return Lease.objects.get().epoch
    return None


def renew(epoch: int, problem: str) -> bool:
    """A lease that has run out is still ours until another takes it."""
    seen = F("watched_at") if problem else Now()
    return bool(
        Lease.objects.filter(epoch=epoch).update(expires_at=_expiry(), problem=problem, watched_at=seen)
    )


def release(epoch: int) -> None:
    Lease.objects.filter(epoch=epoch, problem="").update(watched_at=Now())
    Lease.objects.filter(epoch=epoch).update(holder="", epoch=epoch + 1, expires_at=None)


def watched_at() -> datetime | None:
    return Lease.objects.get().watched_at


def live() -> QuerySet[Lease]:
    return Lease.objects.filter(expires_at__gte=Now())


@contextmanager
def fenced(epoch: int) -> Iterator[None]:
    """A transaction that commits only under this epoch. The lock comes last, so that it is brief."""
    with transaction.atomic():
        _on_postgres("SELECT set_config('application_name', %s, true)", _mark(epoch))
        yield
        if not Lease.objects.select_for_update().filter(epoch=epoch).exists():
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
