from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from typing import Final
from zoneinfo import ZoneInfo

from batchyard_scheduler.model.quantity import format_amount, is_bytes, per_unit
from batchyard_scheduler.model.resources import Resources

PERIODS: Final = ("day", "week", "month")
WARNING_PART = 0.8
HOUR = 3600


@dataclass(frozen=True, slots=True)
class Budget:
    """Amounts times hours, for each period."""

    period: str
    hours: Resources = field(default_factory=dict)
    hours_per_user: Resources = field(default_factory=dict)
    zone: str = "UTC"
    uses_idle: bool = False  # whether new jobs may run on idle room once it is spent
    shift: float = 0.0  # added to the clock, so that a simulation can begin with a period

    def limits(self, user: str | None) -> Resources:
        return self.hours if user is None else self.hours_per_user

    def period_at(self, now: float) -> tuple[float, float]:
        """A period begins at local midnight, a week on Monday. So a day may have 23 or 25 hours."""
        zone = ZoneInfo(self.zone)
        first = datetime.fromtimestamp(now + self.shift, zone).date()
        if self.period == "month":
            first = first.replace(day=1)
            following = (first + timedelta(days=31)).replace(day=1)
        elif self.period == "week":
            first -= timedelta(days=first.weekday())
            following = first + timedelta(days=7)
        else:
            following = first + timedelta(days=1)
        start, end = (datetime.combine(each, time(), zone).timestamp() for each in (first, following))
        return start - self.shift, end - self.shift

    def describe(self, queue: str, user: str | None, resource: str, seconds: float) -> str:
        """Says how much is used, given the amount times the seconds."""
        who = f"queue {queue}" if user is None else f"{user or 'the user'} in queue {queue}"
        used, limit = (
            format_hours(resource, seconds / HOUR),
            format_amount(resource, self.limits(user)[resource]),
        )
        return f"{who} has used {used} of {limit} hours of {resource} for this {self.period}"


def format_hours(resource: str, amount: float) -> str:
    """As a quantity, with no more digits than a reader needs."""
    step = 2**20 if is_bytes(resource) and amount > 2**30 else 10 if 1 < per_unit(resource) < amount else 1
    return format_amount(resource, int(max(0, amount) + 1e-6) // step * step)
