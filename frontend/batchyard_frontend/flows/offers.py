from batchyard.queues.permissions import Rights, Role
from batchyard_jobflow.models import Owned


def offers(rights: Rights, work: Owned) -> dict[str, bool]:
    """Which buttons to show. Work that has no one queue is checked job by job when it is submitted."""
    queues = [each for each in rights.queues(Role.NONE) if rights.policy.tree.is_within(each, work.queue)]
    return {
        "may_steer": rights.may_steer(work),
        "may_run": rights.user.is_superuser or any(map(rights.may_submit, queues)),
        "knows_queue": work.queue in rights.known_queues(),
    }
