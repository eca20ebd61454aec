"""Warns of a schedule that would run at other times in Volcano's CronJob, or in Kubernetes'."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

from django.utils import timezone

from batchyard.errors import Invalid
from batchyard.manifests.field import Field
from batchyard_jobflow.schedules.timetable import Timetable

_DAYS_COMPARED = 400
_DAY = timedelta(days=1)


def warn_where_volcano_differs(schedule: Field, zone: str) -> None:
    fields, now = schedule.text().split(), timezone.now()
    if fields[0] == "@every":  # it names no times, and its runs are as far apart in both
        return
    days = schedule.holding(" ".join(["0", "0", *fields[2:]])) if len(fields) == 5 else schedule
    try:
        our_days, their_days = (Timetable(days, "UTC", each).after(now) for each in (False, True))
        ours, theirs = (Timetable(schedule, zone, each) for each in (False, True))
    except Invalid:  # Volcano would not run it at all
        return
    for our_day, their_day in islice(zip(our_days, their_days, strict=False), _DAYS_COMPARED):
        if our_day != their_day:
            here, there = ("runs", "would not") if our_day < their_day else ("does not run", "would")
            schedule.warn(
                f"is read as Debian's cron reads it, so it {here} on {min(our_day, their_day):%a %Y-%m-%d}, "
                f"when Volcano and Kubernetes {there}; "
                "the apiVersion batch.volcano.sh/v1alpha1 gives it their meaning"
            )
            return
    for start, end in _clock_changes(ZoneInfo(zone), now):
        if list(ours.between(start, end)) != list(theirs.between(start, end)):
            schedule.warn(
                f"names a time that the clocks of {zone} skip or repeat: it runs once on such a day, "
                "where Volcano and Kubernetes would leave it out or run it twice"
            )
            return


def _clock_changes(zone: ZoneInfo, now: datetime) -> Iterator[tuple[datetime, datetime]]:
    """A span around each of the coming year's."""
    for start, end in pairwise(now + _DAY * number for number in range(367)):
        if start.astimezone(zone).utcoffset() != end.astimezone(zone).utcoffset():
            yield start - _DAY, end + _DAY
