"""Writing many rows at a time. Building a model instance for each costs more than the SQL does.

PostgreSQL is given the rows as one JSON value, which is ten times quicker than a parameter for each cell.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import islice
from typing import Any, TypeVar

import orjson
from django.db import connection, connections, models

from batchyard.core.encoding import dump_json

T = TypeVar("T")
Rows = Sequence[Sequence[Any]]

_PLAIN = (models.CharField, models.TextField, models.IntegerField, models.BooleanField)
_held_back: ContextVar[list[tuple[str, str]] | None] = ContextVar("held_back", default=None)


@contextmanager
def together() -> Iterator[None]:
    """On PostgreSQL, the writes of this module are sent as the block ends, in order, in one round trip."""
    writes: list[tuple[str, str]] = []
    token = _held_back.set(writes)
    try:
        yield
    finally:
        _held_back.reset(token)
    _send(*writes)


def insert_rows(model: type[models.Model], columns: Sequence[str], rows: Rows) -> None:
    if not rows:
        return
    table = model._meta.db_table
    names = ", ".join(f'"{each}"' for each in _column_names(model, tuple(columns)))
    if connection.vendor == "postgresql":
        query = f"INSERT INTO {table} ({names}) SELECT {names} FROM {_records(table)}"
        _send((query, _as_json(model, columns, rows)))
    else:
        _repeat(
            f"INSERT INTO {table} ({names}) VALUES ({', '.join(['%s'] * len(columns))})", model, columns, rows
        )


def update_rows(model: type[models.Model], changes: Iterable[tuple[Any, Mapping[str, Any]]]) -> None:
    """Takes each row's id with the columns that changed."""
    alike: dict[tuple[str, ...], list[tuple[Any, ...]]] = defaultdict(list)
    for key, values in changes:
        if values:
            alike[tuple(values)].append((*values.values(), key))
    table, pk = model._meta.db_table, model._meta.pk.attname
    for columns, rows in alike.items():
        names = _column_names(model, columns)
        if connection.vendor == "postgresql":
            assignments = ", ".join(f'"{each}" = given."{each}"' for each in names)
            query = f"UPDATE {table} SET {assignments} FROM {_records(table)} WHERE {table}.{pk} = given.{pk}"
            _send((query, _as_json(model, (*columns, pk), rows)))
        else:
            assignments = ", ".join(f'"{each}" = %s' for each in names)
            _repeat(f"UPDATE {table} SET {assignments} WHERE {pk} = %s", model, (*columns, pk), rows)


def chunks(items: Iterable[T], size: int) -> Iterable[list[T]]:
    iterator = iter(items)
    return iter(lambda: list(islice(iterator, size)), [])


def _send(*writes: tuple[str, str]) -> None:
    if (held_back := _held_back.get()) is not None:
        held_back += writes
    elif writes:
        with connection.cursor() as cursor:
            cursor.execute("; ".join(query for query, _ in writes), [rows for _, rows in writes])


def _records(table: str) -> str:
    return f"json_populate_recordset(NULL::{table}, %s) AS given"


def _as_json(model: type[models.Model], columns: Sequence[str], rows: Rows) -> str:
    names = _column_names(model, tuple(columns))
    return dump_json([dict(zip(names, row, strict=True)) for row in rows], orjson.OPT_NON_STR_KEYS).decode()


@cache
def _column_names(model: type[models.Model], columns: tuple[str, ...]) -> list[str]:
    return [_field(model, each).column for each in columns]


def _field(model: type[models.Model], name: str) -> Any:
    return model._meta.get_field(name)


def _repeat(query: str, model: type[models.Model], columns: Sequence[str], rows: Rows) -> None:
    database = connections["default"]
    fields = [(index, _field(model, name)) for index, name in enumerate(columns)]
    special = [(index, field) for index, field in fields if not isinstance(field, _PLAIN)]
    prepared = [list(row) for row in rows]
    for row in prepared:
        for index, field in special:
            if row[index] is not None:
                row[index] = field.get_db_prep_save(row[index], database)
    with database.cursor() as cursor:
        cursor.executemany(query, prepared)
