from batchyard.queues.permissions import Permissions, Role
from batchyard_jobflow.models import Owned


def offers(permissions: Permissions, work: Owned) -> dict[str, bool]:
    """Which buttons to show. A flow with several queues is checked job by job when it is submitted."""
    queues = [
        each for each in permissions.queues(Role.NONE) if permissions.policy.tree.is_within(each, work.queue)
    ]
    return {
        "may_manage": permissions.may_manage(work),
        "may_run": permissions.user.is_superuser or any(map(permissions.may_submit, queues)),
        "knows_queue": work.queue in permissions.known_queues(),
    }
