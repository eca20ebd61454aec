"""When a schedule fires."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count, takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from batchyard.manifests.durations import read_seconds
from batchyard.manifests.field import Field, show
from batchyard_jobflow.schedules.volcano_cron import in_debians_terms

_DESCRIPTORS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Timetable:
    def __init__(self, schedule: Field, zone: str, is_volcanos: bool, last_run: datetime = _EPOCH) -> None:
        """Volcano counts `@every` from the last run, in whole seconds."""
        words = schedule.required().text().split()
        self._zone, self._interval = ZoneInfo(zone), timedelta()
        self._origin = last_run.replace(microsecond=0) if is_volcanos else _EPOCH
        self._expression = _DESCRIPTORS.get(" ".join(words), " ".join(words).replace("?", "*"))
        if "TZ=" in self._expression:
            schedule.fail("cannot name a time zone; use timeZone")
        if len(words) == 2 and words[0] == "@every":
            seconds = read_seconds(schedule.holding(words[1]))
            self._interval = timedelta(seconds=int(seconds) if is_volcanos else seconds)
            if self._interval < timedelta(minutes=1):
                schedule.fail("must be at least a minute apart")
        elif len(self._expression.split()) != 5 or len(self._expression) > 1000:
            schedule.fail(f"must be five cron fields, @daily or the like, not {show(schedule.value)}")
        elif is_volcanos:  # with a field for the seconds, CronSim follows real time when the clocks change
            self._expression = " ".join(["0", *in_debians_terms(self._expression.split())])
        try:
            next(self.after(datetime(2000, 1, 1, tzinfo=UTC)))
        except (CronSimError, ValueError, StopIteration) as error:
            schedule.fail(
                f"{show(schedule.value)} is not a schedule: {str(error).lower() or 'it never fires'}"
            )

    def after(self, moment: datetime) -> Iterator[datetime]:
        if self._interval:
            first = (moment - self._origin) // self._interval + 1
            return (self._origin + self._interval * number for number in count(first))
        # Within an hour that is repeated, the next time on the wall clock may have passed already.
        return (each for each in self._cron_times(moment) if each > moment)

    def between(self, after: datetime, until: datetime) -> Iterator[datetime]:
        return takewhile(lambda each: each <= until, self.after(after))

    def latest(self, after: datetime, until: datetime) -> datetime | None:
        """Looks back over ever longer spans, so that a year's outage costs no more than a day's."""
        span = timedelta(minutes=1)
        while True:
            start = max(after, until - span)
            if (found := max(self.between(start, until), default=None)) or start == after:
                return found
            span *= 2

    def _cron_times(self, moment: datetime) -> Iterator[datetime]:
        times = CronSim(self._expression, moment.astimezone(self._zone))
        while local := next(times, None):
            time = local.astimezone(UTC)
            if time.astimezone(self._zone).hour == local.hour:
                yield time
            else:  # CronSim begins a day at midnight, even where the clocks skip that
                times = CronSim(self._expression, (time - timedelta(seconds=1)).astimezone(self._zone))
