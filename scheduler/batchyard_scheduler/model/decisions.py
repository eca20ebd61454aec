"""What a cycle yields. The caller stores each batch in one transaction and only then acts."""

from dataclasses import dataclass
from typing import NamedTuple

from batchyard_scheduler.model.reason import Reason
from batchyard_scheduler.model.resources import Resources


class Placement(NamedTuple):
    task: str
    node: str
    request: Resources


@dataclass(frozen=True, slots=True)
class Decision:
    """One committed statement: it happens whole or not at all."""

    job: str
    placements: tuple[Placement, ...]


@dataclass(frozen=True, slots=True)
class Verdict:
    """Why the jobs of one lane wait. `jobs` names only those not yet known to be in that lane."""

    lane: str
    reason: Reason
    jobs: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Batch:
    decisions: tuple[Decision, ...] = ()
    verdicts: tuple[Verdict, ...] = ()
