from collections.abc import Sequence
from uuid import UUID

from django.conf import settings

from batchyard.core.bulk import insert_rows
from batchyard.jobs.models import Dependency, OutboxEvent
from batchyard.leadership.wakeups import send_on_commit

WAITING_JOBS = "after"  # stands for the parent in the events that tell a job of an end that it awaits
DELETED = "Deleted"  # the outcome of what was deleted before it had ended


def tell_waiters(target: UUID, outcome: str) -> None:
    """Call it with the lock on the job or flow that has ended. See `dependencies`."""
    rows = Dependency.objects.filter(target=target, outcome="")
    if waiters := set(rows.values_list("waiter_kind", "waiter")):
        rows.update(outcome=outcome)
        notify([(WAITING_JOBS if kind == "job" else f"{kind}/{key}", key) for kind, key in waiters])


def notify(changes: Sequence[tuple[str, UUID]]) -> None:
    """Takes each parent with its child that has changed."""
    if changes:
        insert_rows(OutboxEvent, ("parent", "child"), changes)
        send_on_commit(settings.OUTBOX_TASK)
