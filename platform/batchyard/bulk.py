"""Writing many rows at a time. Building a model instance for each costs more than the SQL does."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

from django.db import connections, models

T = TypeVar("T")

_PLAIN = (models.CharField, models.TextField, models.IntegerField, models.BooleanField)


def insert_rows(model: type[models.Model], columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    names = ", ".join(_column(model, each) for each in columns)
    values = f"({', '.join(['%s'] * len(columns))})"
    with connections["default"].cursor() as cursor:
        for chunk in chunks(_prepared(model, columns, rows), 200):
            cursor.execute(
                f"INSERT INTO {model._meta.db_table} ({names}) VALUES {', '.join([values] * len(chunk))}",
                [value for row in chunk for value in row],
            )


def update_rows(model: type[models.Model], changes: Iterable[tuple[Any, Mapping[str, Any]]]) -> None:
    """Takes each row's id with the columns that changed."""
    alike: dict[tuple[str, ...], list[tuple[Any, ...]]] = defaultdict(list)
    for key, values in changes:
        if values:
            alike[tuple(values)].append((*values.values(), key))
    for columns, rows in alike.items():
        assignments = ", ".join(f"{_column(model, each)} = %s" for each in columns)
        with connections["default"].cursor() as cursor:
            cursor.executemany(
                f"UPDATE {model._meta.db_table} SET {assignments} WHERE id = %s",
                _prepared(model, (*columns, "id"), rows),
            )


def chunks(items: Iterable[T], size: int) -> Iterable[list[T]]:
    iterator = iter(items)
    return iter(lambda: list(islice(iterator, size)), [])


def _column(model: type[models.Model], name: str) -> str:
    return connections["default"].ops.quote_name(_field(model, name).column)


def _field(model: type[models.Model], name: str) -> Any:
    return model._meta.get_field(name)


def _prepared(model: type[models.Model], columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[Any]:
    connection = connections["default"]
    fields = [(index, _field(model, name)) for index, name in enumerate(columns)]
    special = [(index, field) for index, field in fields if not isinstance(field, _PLAIN)]
    prepared = [list(row) for row in rows]
    for row in prepared:
        for index, field in special:
            if row[index] is not None:
                row[index] = field.get_db_prep_save(row[index], connection)
    return prepared
