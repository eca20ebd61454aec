"""Past use, in resource-seconds that fade with a half-life."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.model.resources import Resources

# Shares follow usage in steps, so that they do not change in every cycle.
STEP_SECONDS = 60.0


@dataclass(slots=True)
class UsageHistory:
    """Each queue's past use. The entry for ROOT is the cluster's capacity, which use is measured against."""

    at: float | None = None
    totals: dict[str, dict[str, float]] = field(default_factory=dict)
    rates: Mapping[str, Resources] = field(default_factory=dict)  # what has been held since `at`
    parts: dict[str, dict[str, float]] = field(default_factory=dict)  # as of the last step
    next_step_at: float = 0.0

    def advance(self, now: float, half_life: float) -> None:
        elapsed = 0.0 if self.at is None else max(0.0, now - self.at)
        decay = math.log(2) / half_life
        kept, gained = math.exp(-decay * elapsed), -math.expm1(-decay * elapsed) / decay
        totals = {}
        for queue, rates in (self.rates or dict.fromkeys(self.totals, {})).items():  # noqa: RUF024
            before = self.totals.get(queue, {})
            totals[queue] = {
                name: before.get(name, 0.0) * kept + rates.get(name, 0) * gained
                for name in {**before, **rates}
            }
        self.at, self.totals = now, totals
        if now >= self.next_step_at:
            self.next_step_at = now + STEP_SECONDS
            capacity = totals.get(ROOT, {})
            self.parts = {
                queue: {
                    name: round(used / capacity[name], 4) for name, used in each.items() if capacity.get(name)
                }
                for queue, each in totals.items()
                if queue != ROOT
            }
