"""The feasibility check: whether a job would start now, wait, never fit or fail at once."""

from batchyard.accounts.models import User
from batchyard.insights.queries import ask_for_feasibility
from batchyard.jobs.submission import try_submitting
from batchyard.manifests.kinds import Admitted
from batchyard_scheduler.queries.feasibility import Feasibility


def feasibility_of(user: User, job: Admitted) -> Feasibility:
    """Raises whatever submitting the job would raise."""
    row = try_submitting(user, job)
    if row.finished_at:
        return Feasibility("Fails", row.message)
    answer = ask_for_feasibility(row)
    return (
        Feasibility("Waits", row.reason) if row.awaited and answer.outcome in ("Starts", "Waits") else answer
    )
