"""What a cycle yields. The caller stores each batch in one transaction and only then acts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from batchyard_scheduler.model.devices import Uses
from batchyard_scheduler.model.reason import Reason
from batchyard_scheduler.model.resources import Resources


class Placement(NamedTuple):
    task: str
    node: str
    request: Resources
    devices: Uses = ()


class Cause(StrEnum):
    MOVED = "Moved"
    RECLAIMED = "Reclaimed"
    PREEMPTED = "Preempted"
    STALE_GANG = "StaleGang"
    RESERVED = "Reserved"
    MAINTENANCE = "Maintenance"
    OVER_BUDGET = "OverBudget"


UNCHARGED = (Cause.RECLAIMED, Cause.RESERVED, Cause.MAINTENANCE)  # a budget gets such a run's hours back


class Eviction(NamedTuple):
    job: str
    pods: tuple[str, ...]
    cause: Cause
    message: str
    redactable: str = ""  # `message` with its `mentions`, if it has any


@dataclass(frozen=True, slots=True)
class Decision:
    """One committed statement, made for `job`: it happens whole or not at all."""

    job: str
    placements: tuple[Placement, ...] = ()
    evictions: tuple[Eviction, ...] = ()
    # All the nominations of each job whose nominations have changed.
    nominations: Mapping[str, tuple[Placement, ...]] = field(default_factory=dict)
    permit_until: float | None = None

    @property
    def jobs(self) -> set[str]:
        return {self.job, *self.nominations, *(each.job for each in self.evictions)}


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """Why the jobs of one equivalence class wait. `jobs` lists only those not yet reported in that class."""

    equiv_class: str
    reason: Reason
    jobs: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Batch:
    decisions: tuple[Decision, ...] = ()
    diagnoses: tuple[Diagnosis, ...] = ()
