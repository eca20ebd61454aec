"""Queues and priority classes as manifests, for `diff`, for pruning and for applying a printout."""

from collections.abc import Collection, Iterator
from functools import partial

from batchyard.accounts.models import User
from batchyard.manifests.kinds import Stored
from batchyard.queues.models import PriorityClass, Queue
from batchyard.queues.permissions import Permissions
from batchyard.teams.queues import delete_priority_class, delete_queue


def stored_queues(user: User, names: Collection[str] | None) -> Iterator[Stored]:
    rows = Queue.objects.all() if names is None else Queue.objects.filter(name__in=names)
    for row in Permissions(user).in_queues(rows, "name"):
        yield Stored(row.manifest, remove=partial(delete_queue, user, row))


def stored_priority_classes(user: User, names: Collection[str] | None) -> Iterator[Stored]:
    for row in PriorityClass.objects.all() if names is None else PriorityClass.objects.filter(name__in=names):
        yield Stored(row.manifest, remove=partial(delete_priority_class, user, row))
