"""The states of jobs and pods, and sizes, as people read them."""

from collections.abc import Mapping

# The API keeps Volcano's names for these phases.
_JOB_STATES = {
    "Aborting": "Suspending",
    "Aborted": "Suspended",
    "Terminating": "Cancelling",
    "Terminated": "Cancelled",
}
_PHASES_CALLED = {state: [phase] for phase, state in _JOB_STATES.items()} | {
    "Suspended": ["Aborting", "Aborted"],
    "Cancelled": ["Terminating", "Terminated"],
}


def job_state(phase: str) -> str:
    return _JOB_STATES.get(phase, phase)


def phases_called(name: str) -> list[str]:
    """The phases that a filter selects, given a state or a phase."""
    return _PHASES_CALLED.get(name, [name])


def pod_counts(counts: Mapping[str, int]) -> str:
    """Such as `1 failed, 3 running of 8`. The rest have no node, or were stopped."""
    states = [each for each in ("failed", "running", "starting", "succeeded") if counts.get(each)]
    text = ", ".join(f"{counts[each]} {each}" for each in states)
    is_whole = states and sum(counts[each] for each in states) == counts["total"]
    return text if is_whole else f"{text or 0} of {counts['total']}"


def pod_state(phase: str, fate: str, stop_cause: str, gone: bool) -> str:
    """A pod that was told to stop has neither failed nor succeeded, whatever its exit code."""
    if stop_cause:
        return "Stopped" if gone or phase in ("Succeeded", "Failed") else "Stopping"
    return fate or phase


def byte_size(count: float) -> str:
    """Such as `512 B` or `1.5 MiB`."""
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= size:
            return f"{count / size:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{count:.0f} B"
