"""Writing many rows at a time. Building a model instance for each costs more than the SQL does.

PostgreSQL is given the rows as one JSON value, which is ten times quicker than a parameter for each cell.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any, TypeVar

import orjson
from django.db import connections, models

from batchyard.manifests.json_values import dump_json

T = TypeVar("T")
Rows = Sequence[Sequence[Any]]

_PLAIN = (models.CharField, models.TextField, models.IntegerField, models.BooleanField)


def insert_rows(model: type[models.Model], columns: Sequence[str], rows: Rows) -> None:
    if not rows:
        return
    database, table = connections["default"], model._meta.db_table
    names = ", ".join(f'"{each}"' for each in _column_names(model, tuple(columns)))
    with database.cursor() as cursor:
        if database.vendor == "postgresql":
            query = f"INSERT INTO {table} ({names}) SELECT {names} FROM {_records(table)}"
            cursor.execute(query, [_as_json(model, columns, rows)])
        else:
            query = f"INSERT INTO {table} ({names}) VALUES ({', '.join(['%s'] * len(columns))})"
            cursor.executemany(query, _prepared(model, columns, rows))


def update_rows(model: type[models.Model], changes: Iterable[tuple[Any, Mapping[str, Any]]]) -> None:
    """Takes each row's id with the columns that changed."""
    alike: dict[tuple[str, ...], list[tuple[Any, ...]]] = defaultdict(list)
    for key, values in changes:
        if values:
            alike[tuple(values)].append((*values.values(), key))
    database, table = connections["default"], model._meta.db_table
    for columns, rows in alike.items():
        names = _column_names(model, columns)
        with database.cursor() as cursor:
            if database.vendor == "postgresql":
                assignments = ", ".join(f'"{each}" = given."{each}"' for each in names)
                query = f"UPDATE {table} SET {assignments} FROM {_records(table)} WHERE {table}.id = given.id"
                cursor.execute(query, [_as_json(model, (*columns, "id"), rows)])
            else:
                assignments = ", ".join(f'"{each}" = %s' for each in names)
                query = f"UPDATE {table} SET {assignments} WHERE id = %s"
                cursor.executemany(query, _prepared(model, (*columns, "id"), rows))


def chunks(items: Iterable[T], size: int) -> Iterable[list[T]]:
    iterator = iter(items)
    return iter(lambda: list(islice(iterator, size)), [])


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


def _prepared(model: type[models.Model], columns: Sequence[str], rows: Rows) -> list[Any]:
    connection = connections["default"]
    fields = [(index, _field(model, name)) for index, name in enumerate(columns)]
    special = [(index, field) for index, field in fields if not isinstance(field, _PLAIN)]
    prepared = [list(row) for row in rows]
    for row in prepared:
        for index, field in special:
            if row[index] is not None:
                row[index] = field.get_db_prep_save(row[index], connection)
    return prepared
