"""The states of jobs and pods as people read them. Client commands import this, so it loads no Django."""

# The API keeps Volcano's names for these phases.
_JOB_STATES = {
    "Aborting": "Suspending",
    "Aborted": "Suspended",
    "Terminating": "Cancelling",
    "Terminated": "Cancelled",
}


def job_state(phase: str) -> str:
    return _JOB_STATES.get(phase, phase)
