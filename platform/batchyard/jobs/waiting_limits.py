from collections import Counter
from collections.abc import Sequence

from batchyard.accounts.models import User
from batchyard.core.errors import TooMany
from batchyard.jobs.models import Job
from batchyard.jobs.state import Phase
from batchyard.queues.models import Queue
from batchyard_scheduler.model.queue import QueueTree

WAITING_PHASES = (Phase.PENDING, Phase.RESTARTING)


def check_waiting_limits(
    tree: QueueTree, user: User, queues: Sequence[str], leaves_half: bool = False
) -> None:
    """`queues` has one entry for each job that is about to begin waiting in this transaction.

    With `leaves_half`, the jobs are refused once half of a limit is used.
    """
    arriving = Counter(
        queue.name
        for leaf in queues
        for queue in tree.path(leaf)
        if queue.max_waiting_jobs is not None or queue.max_waiting_jobs_per_user is not None
    )
    for name in sorted(arriving):
        Queue.objects.select_for_update().filter(name=name).exists()  # so that two cannot take the last place
        below = [queue.name for queue in tree.top_down if tree.is_within(queue.name, name)]
        waiting = Job.objects.filter(queue__in=below, phase__in=WAITING_PHASES)
        for jobs, limit, whose in (
            (waiting, tree[name].max_waiting_jobs, ""),
            (waiting.filter(owner=user), tree[name].max_waiting_jobs_per_user, " for each user"),
        ):
            if limit is not None and (count := jobs.count()) + arriving[name] > limit // (1 + leaves_half):
                kept = ", and half are kept for other work" if leaves_half else ""
                raise TooMany(
                    f"queue {name} limits waiting jobs to {limit}{whose}{kept}: "
                    f"{count} waiting, {arriving[name]} submitted",
                    code="QueueFull",
                )
