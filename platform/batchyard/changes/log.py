"""Writes and reads the log of changes. A change is stored in the transaction that makes it."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

import orjson
from django.db import connection
from django.db.models import Max, QuerySet
from django.utils import timezone

from batchyard.changes.models import Batch
from batchyard.core.bulk import chunks, insert_rows
from batchyard.core.encoding import dump_json
from batchyard_client.errors import Gone, Invalid, Problem

KEPT = timedelta(hours=24)
_BATCH_SIZE = 100
_LOCK = 0x6279_6368  # any number that other users of the database are unlikely to pick
# Sent as one query, so that a caller who freezes holds no lock. The UPDATE sees what the last holder did.
_NUMBERING = f"""
    SELECT pg_advisory_xact_lock({_LOCK});
    UPDATE changes_batch SET position = numbered.position FROM (
        SELECT id, row_number() OVER (ORDER BY id) + (SELECT coalesce(max(position), 0) FROM changes_batch)
            AS position
        FROM changes_batch WHERE position IS NULL
    ) AS numbered WHERE changes_batch.id = numbered.id
"""


class Change(NamedTuple):
    """A job or a flow, as it was just after a change. Rows hold these as lists, so add fields at the end."""

    type: Literal["created", "changed", "deleted"]
    kind: str
    id: str
    name: str
    namespace: str
    queue: str
    queued_at: str
    owner_id: int
    owner: str
    parent: str
    labels: dict[str, str]
    phase: str
    message: str
    exit_code: int | None
    finished_at: Any  # a datetime, which is read back as text


class Cursor(NamedTuple):
    """Just after a batch's first `offset` changes. `stamp` tells it from a cursor of another history."""

    position: int
    offset: int
    stamp: int

    def __str__(self) -> str:
        return "{:x}-{:x}-{:x}".format(*self)

    @classmethod
    def parse(cls, text: str) -> "Cursor":
        if not re.fullmatch(r"[0-9a-f]{1,15}(-[0-9a-f]{1,15}){2}", text):
            raise Invalid(Problem("is not one that this stream gave out", field="cursor"))
        return cls(*(int(each, 16) for each in text.split("-")))


class Logged(NamedTuple):
    cursor: Cursor
    at: datetime
    change: Change


def record(changes: Iterable[Change]) -> None:
    """Call it with the changed rows locked, so that an object's changes are logged in their order."""
    if batches := [
        dump_json(list(map(tuple, each)), orjson.OPT_UTC_Z) for each in chunks(changes, _BATCH_SIZE)
    ]:
        now = timezone.now()
        insert_rows(Batch, ("at", "entries"), [(now, each.decode()) for each in batches])


def number_batches() -> None:
    """Gives the next positions to the batches that have been committed.

    On PostgreSQL a lower id can commit later, and a reader who went by ids would have passed it by then.
    Readers do the numbering so that writers share no lock. SQLite has one writer, so its ids will do.
    """
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(_NUMBERING)


def newest_cursor() -> Cursor:
    """The cursor after all that has been committed."""
    number_batches()
    if (newest := _numbered().last()) is None:
        Batch.objects.create(at=timezone.now(), entries="[]")  # a cursor names a row
        return newest_cursor()
    position, at, entries = newest
    return Cursor(position, len(orjson.loads(entries)), _stamp(at))


def read_after(cursor: Cursor, most_batches: int) -> tuple[list[Logged], Cursor]:
    """The changes that have been numbered since, and the cursor after them."""
    rows = list(_numbered(cursor.position)[: 1 + most_batches])
    if not rows or (rows[0][0], _stamp(rows[0][1])) != (cursor.position, cursor.stamp):
        raise Gone(
            Problem(
                f"is too old: changes are kept for {KEPT / timedelta(hours=1):g} hours; "
                "take a new cursor, and list what you need again",
                field="cursor",
            )
        )
    logged = []
    for position, at, text in rows:
        entries, stamp = orjson.loads(text), _stamp(at)
        logged += [Logged(Cursor(position, n, stamp), at, Change(*each)) for n, each in enumerate(entries, 1)]
    return [each for each in logged if each.cursor > cursor], Cursor(position, len(entries), stamp)


def expire_changes() -> None:
    """The newest of the old batches stays, since its cursor has missed nothing."""
    number_batches()
    position, old = _position(), Batch.objects.all()
    recent = _numbered().filter(at__gte=timezone.now() - KEPT).first()
    old = old.filter(**{f"{position}__lt": recent[0]}) if recent else old
    if last_old := old.aggregate(last=Max(position))["last"]:
        Batch.objects.filter(**{f"{position}__lt": last_old}).delete()


def _position() -> str:
    return "position" if connection.vendor == "postgresql" else "id"


def _numbered(first: int = 0) -> QuerySet[Batch, tuple[Any, ...]]:
    position = _position()
    rows = Batch.objects.filter(**{f"{position}__gte": first}).order_by(position)
    return rows.values_list(position, "at", "entries")


def _stamp(at: datetime) -> int:
    return int(at.timestamp() * 1000) % 2**32
