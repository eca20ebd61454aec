"""Warns of a schedule that would run at other times in Volcano's CronJob, or in Kubernetes'."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

from batchyard.core.errors import Invalid
from batchyard.manifests.field import Field
from batchyard_jobflow.schedules.timetable import Timetable

# Admission reads no clock. In these years dates fall on every weekday, under the zones' present rules.
_START, _DAYS = datetime(2040, 1, 1, tzinfo=UTC), 12 * 366
_DAY = timedelta(days=1)
_RUNS_COMPARED = 400


def warn_where_volcano_differs(schedule: Field, zone: str) -> None:
    fields = schedule.text().split()
    if fields[0] == "@every":  # an interval means the same to Volcano
        return
    with suppress(Invalid):  # Volcano would not run it at all
        if warning := _other_days(fields) or _other_times(fields, zone):
            schedule.warn(warning)


def _other_days(fields: list[str]) -> str:
    daily = Field(" ".join(["0", "0", *fields[2:]] if len(fields) == 5 else fields))
    days = zip(*(Timetable(daily, "UTC", each).after(_START) for each in (False, True)), strict=False)
    for ours, theirs in islice(days, _RUNS_COMPARED):
        if ours != theirs:
            here, there = ("runs", "would not") if ours < theirs else ("does not run", "would")
            day = min(ours, theirs)
            return (
                f"is read as Debian's cron reads it, so it {here} on a {day:%A} that is day {day.day} of its "
                f"month, when Volcano and Kubernetes {there}; "
                "the apiVersion batch.volcano.sh/v1alpha1 gives it their meaning"
            )
    return ""


def _other_times(fields: list[str], zone: str) -> str:
    if any(each.startswith(("*", "?")) for each in fields[:2]):  # both follow real time
        return ""
    ours, theirs = (Timetable(Field(" ".join(fields)), zone, each) for each in (False, True))
    for start, end in _clock_changes(zone):
        if list(ours.between(start, end)) != list(theirs.between(start, end)):
            return (
                f"names a time that the clocks of {zone} skip or repeat: it runs once on such a day, "
                "where Volcano and Kubernetes would leave it out or run it twice"
            )
    return ""


@cache
def _clock_changes(zone: str) -> list[tuple[datetime, datetime]]:
    """The day of each, with a few hours before and after."""
    days = (_START + _DAY * number for number in range(_DAYS))
    offsets = ((day, day.astimezone(ZoneInfo(zone)).utcoffset()) for day in days)
    return [
        (start - _DAY / 8, end + _DAY / 8) for (start, old), (end, new) in pairwise(offsets) if old != new
    ]
