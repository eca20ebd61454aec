"""The feasibility check: whether a job would start now, wait, or never fit."""

from django.utils import timezone

from batchyard.accounts.models import User
from batchyard.core.ids import new_id
from batchyard.insights.queries import ask_for_feasibility
from batchyard.jobs.access import fit_to_queue
from batchyard.jobs.scheduling import for_scheduler
from batchyard.jobs.state import JobState
from batchyard.jobs.submission import check_job
from batchyard.manifests.kinds import Admitted
from batchyard.queues.permissions import Permissions
from batchyard_scheduler.queries.feasibility import Feasibility


def feasibility_of(user: User, job: Admitted) -> Feasibility:
    """Checks the pod templates as written.

    What the cluster's admission adds is known only after submission.
    """
    permissions = Permissions(user)
    job = fit_to_queue(permissions.policy, job)
    rank, metadata, spec = check_job(permissions, job), job.manifest["metadata"], job.manifest["spec"]
    state = JobState(
        new_id(), job.name, metadata["namespace"], spec["queue"], user.pk, spec, rank.priority, timezone.now()
    )
    state.may_evict, state.user, state.labels = rank.may_evict, user.username, metadata.get("labels", {})
    state.measured = {}
    return ask_for_feasibility(for_scheduler(state)[0])
