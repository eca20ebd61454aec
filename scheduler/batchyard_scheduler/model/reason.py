import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import Flag, auto

from batchyard_scheduler.model.mentions import has_mentions, in_full
from batchyard_scheduler.model.quantity import format_amount, round_amount

_MOST_FREE = re.compile(r" asked, (?:none|at most \S+) free\)")
_SIMULATED_UNTIL = 10**9  # a simulation's clock begins at 0

# The codes of jobs that wait for a known time.
BUDGET_SPENT, RESERVED, MAINTENANCE = AWAITING_A_TIME = "BudgetSpent", "Reserved", "Maintenance"


class Change(Flag):
    """What can happen to the cluster that may let a waiting job start."""

    NODES = auto()  # the nodes, or what other schedulers' pods leave of them
    FREED = auto()
    QUEUES = auto()
    SHARES = auto()
    ANY = NODES | FREED | QUEUES | SHARES
    # These changes are frequent, so a job waits for them only if one of its filters depends on them.
    NEIGHBOURS = auto()  # any pod is added or removed
    SURROUNDINGS = auto()  # an entry of `ClusterObjects` changes, such as a claim or a node's readings
    PARTICULAR = NEIGHBOURS | SURROUNDINGS


@dataclass(frozen=True, slots=True)
class Reason:
    """Why a job cannot start: a code for programs and a sentence with numbers for people."""

    code: str
    message: str
    helped_by: Change = Change.ANY
    retry_at: float | None = None  # when time alone may help
    is_demand: bool = False  # whether what the job asks for counts when shares are worked out
    eviction_helps: bool = False
    short_of: tuple[str, str] | None = None  # the queue, and the resource, whose quota is full
    # The message as it was given, with its `mentions`. `message` itself names everything.
    redactable: str = ""

    def __post_init__(self) -> None:
        if has_mentions(self.message):
            object.__setattr__(self, "redactable", self.message)
            object.__setattr__(self, "message", in_full(self.message))
        elif not has_mentions(self.redactable) or in_full(self.redactable) != self.message:
            object.__setattr__(self, "redactable", self.message)

    def or_when(self, change: Change = Change(0), at: float | None = None) -> "Reason":  # noqa: B008
        """Returns the same reason, with more changes or an earlier time at which to retry."""
        times = [each for each in (self.retry_at, at) if each is not None]
        helped_by, retry_at = self.helped_by | change, min(times, default=None)
        if helped_by is self.helped_by and retry_at == self.retry_at:
            return self
        return replace(self, helped_by=helped_by, retry_at=retry_at)

    def adding(self, words: str) -> "Reason":
        return replace(self, message=self.redactable + words)


def describe_shortfall(resource: str, asked: int, most_free: int) -> str:
    """Returns, say, `(4 asked, at most 2 free)`: what one pod asks for, and the most that one node has."""
    free = f"at most {format_amount(resource, round_amount(resource, most_free))}" if most_free else "none"
    return f"({format_amount(resource, asked)} asked, {free} free)"


def describe_wait(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} minutes"


def describe_time(at: float) -> str:
    """The pages find this form in a message, and show it in the reader's zone."""
    if at >= _SIMULATED_UNTIL:
        return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC"
    minutes, seconds = divmod(max(0, round(at)), 60)
    parts = zip((*divmod(minutes, 60), seconds), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"


def differ_only_in_what_is_free(message: str, other: str) -> bool:
    return _MOST_FREE.sub("", message) == _MOST_FREE.sub("", other)


def lack_of_room(code: str, message: str, short_of: tuple[str, str] | None = None) -> Reason:
    """Returns a reason for a job that other jobs are in the way of, so that eviction may help."""
    helped_by = Change.NODES | Change.FREED | Change.QUEUES
    return Reason(code, message, helped_by, is_demand=True, eviction_helps=True, short_of=short_of)


def is_for_room_alone(reason: Reason) -> bool:
    """Whether only free resources on nodes are lacking, and no quota or other condition is in the way."""
    is_about_nodes = reason.code in ("NoNodeFits", "GangDoesNotFit")
    return is_about_nodes and reason.eviction_helps and not reason.helped_by & Change.PARTICULAR
