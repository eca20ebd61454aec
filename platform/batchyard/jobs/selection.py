"""Narrows a list of jobs or flows by labels, and by when they were submitted."""

from datetime import datetime, timedelta
from typing import Any, TypeVar

from django.db.models import F, Func, Q, QuerySet, TextField, Value

from batchyard.core.ids import id_at
from batchyard.manifests.field import Field
from batchyard.manifests.selectors import read_selector

Rows = TypeVar("Rows", bound=QuerySet[Any])

_ID_SLACK = timedelta(minutes=1)


class _Label(Func):
    """Django's own lookup would take a key of digits for an array's index."""

    output_field = TextField()
    arg_joiner, template = " ->> ", "(%(expressions)s)"

    def __init__(self, key: str) -> None:
        super().__init__(F("labels"), Value(key))
        self._key = key

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        path = Value(f'$."{self._key}"')
        extracted = Func(self.source_expressions[0], path, function="json_extract", output_field=TextField())
        return extracted.as_sql(compiler, connection)


def with_labels(rows: Rows, selector: str, field: str = "selector") -> Rows:
    for number, (key, operator, values, *_) in enumerate(read_selector(Field(selector, (field,)))):
        name = f"label_{number}"
        has = Q(**{f"{name}__isnull": False}) & Q(**{f"{name}__in": values} if values else {})
        rows = rows.alias(**{name: _Label(key)}).filter(has if operator in ("In", "Exists") else ~has)
    return rows


def submitted_since(rows: Rows, moment: datetime) -> Rows:
    """Ids follow time, and have the index that the column lacks."""
    if moment.timestamp() <= _ID_SLACK.total_seconds():
        return rows
    return rows.filter(id__gte=id_at(moment - _ID_SLACK), **{f"{rows.model.QUEUED_AT}__gte": moment})


def submitted_before(rows: Rows, moment: datetime) -> Rows:
    return rows.filter(**{f"{rows.model.QUEUED_AT}__lt": moment})
