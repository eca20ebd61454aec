"""Queues go from the database to the cache, and their figures come back."""

from typing import Any

from batchyard.bulk import update_rows
from batchyard.control import lease
from batchyard.queues.models import Policy, Queue
from batchyard.queues.scheduling import for_scheduler
from batchyard_scheduler.cache import Cache
from batchyard_scheduler.model.resources import format_resources


class QueueSync:
    def __init__(self, epoch: int, cache: Cache) -> None:
        self._epoch = epoch
        self._cache = cache
        self._revision: int | None = None
        self._stored: dict[str, tuple[int, Any]] = {}  # each queue's key and status

    def load_edits(self) -> None:
        revision = Policy.objects.values_list("revision", flat=True).get()
        if revision != self._revision:
            queues = list(Queue.objects.order_by("id"))
            self._cache.set_queues(for_scheduler(queue.manifest) for queue in queues)
            self._stored = {queue.name: (queue.pk, queue.status) for queue in queues}
            self._revision = revision

    def store_figures(self) -> None:
        figures = {
            name: (self._stored[name][0], {"used": format_resources(used)})
            for name, used in self._cache.queue_use().items()
        }
        if news := [each for name, each in figures.items() if each != self._stored[name]]:
            with lease.fenced(self._epoch):
                update_rows(Queue, [(key, {"status": status}) for key, status in news])
            self._stored = figures
