from collections.abc import Sequence
from typing import Any

from batchyard.jobs.models import Job
from batchyard.queues.budgets import burns
from batchyard.queues.models import Figures
from batchyard.queues.policy import current_policy
from batchyard_scheduler.model.resources import parse_resources


def statuses(names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The scheduler's figures, and the state: a closed queue is Closing while it has unfinished jobs."""
    tree, busy = current_policy().tree, set()
    figures = dict(Figures.objects.filter(queue__in=names).values_list("queue", "status"))
    if closed := {name for name in names if tree.closed_by(name)}:
        leaves = Job.objects.unfinished().values_list("queue", flat=True).distinct()
        busy = {queue.name for leaf in leaves for queue in tree.path(leaf)}
    for burn in burns(tree, names):
        status = figures.setdefault(burn.account.queue, {})
        runs_out_at = burn.runs_out_at(parse_resources(status.get("used")))
        status.setdefault("budget", []).append(burn.figures() | {"runsOutAt": runs_out_at})
        status["warnings"] = [*status.get("warnings", ()), *[burn.message] * bool(burn.level)]
    return {
        name: {"state": "Open" if name not in closed else "Closing" if name in busy else "Closed"}
        | figures.get(name, {})
        for name in names
    }
