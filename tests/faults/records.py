"""What a run leaves to be judged. Times are the suite's own."""

from dataclasses import dataclass, field
from enum import StrEnum


class Outcome(StrEnum):
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"  # as its job planned
    STOPPED = "Stopped"  # it was deleted
    LOST = "Lost"  # with its node


@dataclass
class Run:
    """One pod object that a node was given."""

    uid: str
    job: str
    index: int
    attempt: int
    gang: int  # how many pods its job has
    queue: str
    node: str
    gpus: int
    started: float | None = None  # never, if its node had gone
    ended: float | None = None
    outcome: Outcome | None = None


@dataclass
class Window:
    """A time in which a node is kept for one queue or, with none, empty."""

    name: str
    node: str
    queue: str
    start: float
    end: float


@dataclass
class Records:
    runs: list[Run]
    accepted_jobs: dict[str, str | None]  # ids by name; an object's is not known beforehand
    accepted_flows: dict[str, str | None]
    steps: dict[str, list[str]]  # by the name of a step's job, those of the steps that it depends on
    jobs: list[dict]  # as the REST API lists them in the end
    flows: list[dict]
    leftovers: list[str]
    node_gpus: int
    ceilings: dict[tuple[str, ...], int]  # GPUs, by the leaf queues that share them
    windows: list[Window] = field(default_factory=list)
    complaints: list[str] = field(default_factory=list)  # what went wrong on the way
