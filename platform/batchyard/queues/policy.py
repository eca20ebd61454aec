"""The queues, priority classes and reservations in force, read again only when they have changed."""

from functools import lru_cache

from django.db import connection
from django.utils import timezone

from batchyard.queues.admission import DEFAULT_QUEUE, plain_queue
from batchyard.queues.history import QueuePeriod
from batchyard.queues.models import Figures, PastQueue, PriorityClass, Queue, Reservation, Revision
from batchyard.queues.reservations import for_scheduler
from batchyard.queues.scheduling import Policy
from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.model.resources import Resources, parse_resources

_LOCK = 0x6279_7175  # any number that other users of the database are unlikely to pick


def current_policy() -> Policy:
    return _policy_after("")


def read_policy() -> Policy:
    queues, classes = (
        model.objects.order_by("id").values_list("manifest", flat=True) for model in (Queue, PriorityClass)
    )
    past = PastQueue.objects.order_by("id")
    coming = Reservation.objects.filter(end__gt=timezone.now()).order_by("id")
    return Policy(
        queues,
        classes,
        (QueuePeriod(each.key, each.name, each.deleted_at, each.holders) for each in past),
        (for_scheduler(*each) for each in coming.values_list("manifest", "within")),
    )


def lock_policy(to_edit: bool) -> Policy:
    """Locks the policy until the transaction ends. Submissions share the lock, and SQLite needs none."""
    lock = f"SELECT pg_advisory_xact_lock{'' if to_edit else '_shared'}({_LOCK}); "
    return _policy_after(lock if connection.vendor == "postgresql" else "")


def cluster_total() -> Resources | None:
    """The cluster's total resources as a scheduler last saw them, or None if none has run."""
    figures = Figures.objects.filter(queue=ROOT).first()
    return parse_resources(figures.status["fairShare"]) if figures else None


def _policy_after(statement: str) -> Policy:
    """Most requests ask, so it is one round trip, without the ORM."""
    with connection.cursor() as cursor:
        cursor.execute(f"{statement}SELECT value FROM {Revision._meta.db_table}")
        if statement:
            cursor.nextset()
        return _policy_at(cursor.fetchone()[0])


@lru_cache(maxsize=1)
def _policy_at(revision: object) -> Policy:
    return read_policy()


def ensure_default_queue() -> None:
    Revision.objects.get_or_create(pk=1)
    manifest = plain_queue(DEFAULT_QUEUE)
    manifest["spec"]["access"] = {"openToAll": True}
    Queue.objects.get_or_create(name=DEFAULT_QUEUE, defaults={"manifest": manifest})
