from collections.abc import Mapping
from typing import NamedTuple

# What has ended comes first, so that a bar fills from the left.
_ORDER = ("Completed", "Skipped", "Aborted", "Failed", "Running", "Suspended", "Pending")


class Part(NamedTuple):
    phase: str
    number: int
    left: str  # these two are percentages
    width: str


class Progress:
    """A progress bar for steps or items, from the number in each phase."""

    def __init__(self, counts: Mapping[str, int]) -> None:
        self.total, self.completed = sum(counts.values()), counts.get("Completed", 0)
        self.parts: list[Part] = []
        before = 0
        for phase in _ORDER:
            if number := counts.get(phase, 0):
                self.parts.append(
                    Part(phase, number, f"{before / self.total:.2%}", f"{number / self.total:.2%}")
                )
                before += number

    def __str__(self) -> str:
        return ", ".join(f"{each.number:,} {each.phase.lower()}" for each in self.parts)
