from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

# What has ended comes first, so that a bar fills from the left.
_ORDER = ("Completed", "Skipped", "Aborted", "Failed", "Running", "Suspended", "Pending")
_HEADLINES = ("Failed", "Suspended", "Running", "Pending", "Aborted", "Completed", "Skipped")


class Part(NamedTuple):
    phase: str
    number: int
    left: str  # these two are percentages
    width: str


class Progress:
    """A progress bar for steps or items, from the number in each phase."""

    def __init__(self, counts: Mapping[str, int]) -> None:
        self.total, self._counts = sum(counts.values()), Counter(counts)
        self.parts: list[Part] = []
        before = 0
        for phase in _ORDER:
            if number := counts.get(phase, 0):
                self.parts.append(
                    Part(phase, number, f"{before / self.total:.2%}", f"{number / self.total:.2%}")
                )
                before += number

    @property
    def headline(self) -> str:
        """What matters most, in few words. Each number stands beside the phase that it counts."""
        counts = self._counts
        phase = next(each for each in _HEADLINES if counts[each])
        if phase in ("Running", "Pending") and counts["Completed"]:
            phase = "Completed"
        return f"{counts[phase]:,} of {self.total:,} {phase.lower()}"

    def __str__(self) -> str:
        return ", ".join(f"{each.number:,} {each.phase.lower()}" for each in self.parts)
