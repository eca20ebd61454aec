"""Stretches of time that the buckets can answer for exactly."""

from datetime import UTC, date, datetime
from typing import NamedTuple

from django.utils import timezone

from batchyard.core.errors import Invalid, Problem
from batchyard.reports.models import DAY, HOUR

_DEFAULT_DAYS = 30
_YEARS = range(1971, 3000)


class Period(NamedTuple):
    """Seconds since 1970. The end is not part of it."""

    start: int
    end: int


def moment(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def latest(length: int, step: int) -> Period:
    """Up to the end of the step that is under way."""
    end = (int(timezone.now().timestamp()) // step + 1) * step
    return Period(end - length, end)


def read_period(first: str, last: str) -> Period:
    """Dates are whole days in UTC, both included. Without them it is the last 30 days."""
    given, problems = {}, []
    for field, text, after_date in (("from", first, 0), ("to", last, DAY)):
        try:
            if text:
                given[field] = _read(text, field, after_date)
        except Invalid as error:
            problems += error.problems
    if problems:
        raise Invalid(*problems)
    end = given.get("to", latest(DAY, DAY).end)
    start = given.get("from", end - _DEFAULT_DAYS * DAY)
    if start >= end:
        raise Invalid(Problem("must not be after the period's end", field="from"))
    return Period(start, end)


def _read(text: str, field: str, after_date: int) -> int:
    try:
        given = datetime.fromisoformat(text)
    except ValueError:
        raise Invalid(Problem("must be like 2025-03-31 or 2025-03-31T14:00Z", field=field)) from None
    if given.year not in _YEARS:
        raise Invalid(Problem(f"must be in the years {_YEARS[0]} to {_YEARS[-1]}", field=field))
    seconds = given.replace(tzinfo=given.tzinfo or UTC).timestamp()
    if seconds % HOUR:
        raise Invalid(Problem("must be a whole hour in UTC", field=field))
    return int(seconds) + (after_date if _is_date(text) else 0)


def _is_date(text: str) -> bool:
    try:
        date.fromisoformat(text)
    except ValueError:
        return False
    return True
