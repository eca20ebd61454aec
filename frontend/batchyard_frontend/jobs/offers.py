"""Which commands the pages offer for a job, and when the question about one no longer holds."""

from batchyard.jobs.state import ACTIVE_PHASES, STOPPING_PHASES, SUSPENDED_PHASES, Phase

SUITED_PHASES = {
    "suspend": ACTIVE_PHASES,
    "resume": SUSPENDED_PHASES,
    "restart": ACTIVE_PHASES,
    "cancel": (*ACTIVE_PHASES, *SUSPENDED_PHASES),
    "delete": tuple(Phase),
}
# In each of these, a job only gets to where it was already going.
_NEXT_PHASE: dict[str, str] = {Phase.RESTARTING: Phase.PENDING}
_NEXT_PHASE.update(STOPPING_PHASES.items())


def unchanged_from(seen: str) -> tuple[str, str]:
    """The phases in which a job is still what the user saw."""
    return seen, _NEXT_PHASE.get(seen, seen)
