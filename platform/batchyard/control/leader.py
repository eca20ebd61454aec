"""One term as the lease holder."""

import math
import threading
import time
from collections.abc import Callable
from functools import partial

from django.conf import settings
from django.utils import timezone

from batchyard.cluster.interface import Cluster
from batchyard.control import lease
from batchyard.control.binder import Binder
from batchyard.control.inbox import Inbox
from batchyard.control.io_loop import IoLoop
from batchyard.control.queue_sync import QueueSync
from batchyard.control.reconciler import Reconciler
from batchyard.control.sizer import Sizer
from batchyard.control.verdicts import drop_unused_verdicts, store_verdicts
from batchyard.control.view import ClusterView
from batchyard.control.wakeups import send_soon
from batchyard.jobs.models import BindRequest, Job, Pod
from batchyard_scheduler.scheduler import Scheduler

_DUE_PER_TICK = 5000
_SIZER_PATIENCE = 1.0


class Leader:
    def __init__(
        self, epoch: int, installation: str, cluster: Cluster, loop: IoLoop, alarm: threading.Event
    ) -> None:
        self._epoch = epoch
        self._scheduler = Scheduler()
        cache = self._scheduler.cache
        self._inbox = Inbox(installation, alarm)
        self._view = ClusterView(cache)
        self._sizer = Sizer(cluster, loop, self._inbox, installation)
        self._binder = Binder(cluster, loop, self._inbox, installation)
        self._reconciler = Reconciler(epoch, installation, cache, self._view, self._sizer, self._binder)
        self._queues = QueueSync(epoch, cache)
        self._listings = 0
        self._chores: list[tuple[float, Callable[[], None]]] = [
            (min(settings.CYCLE_SECONDS, 1) / 2, self._queues.store_figures),
            (600, self._drop_unused_verdicts),
            *((period, partial(send_soon, task)) for task, period in settings.PERIODIC_TASKS.items()),
        ]
        self._chores_done = [-math.inf] * len(self._chores)
        self._watch = loop.submit(cluster.watch(self._inbox))

    @property
    def problem(self) -> str:
        return self._view.problem

    def tick(self) -> None:
        """Takes in what has changed and runs one cycle. It sets the alarm if it leaves work undone."""
        self._view.take(self._inbox.drain())
        if self._view.problem:
            return
        self._find_work()
        self._queues.load_edits()
        self._reconciler.catch_up()
        self._view.changed |= self._sizer.collect(_SIZER_PATIENCE)
        self._reconciler.catch_up()
        self._run_cycle()
        self._do_chores()

    def close(self) -> None:
        self._watch.cancel()
        self._binder.close()

    def _find_work(self) -> None:
        if not self._listings:
            self._view.changed.update(Job.objects.unfinished().values_list("id", flat=True))
            self._view.changed.update(
                Pod.objects.filter(gone=False).values_list("job_id", flat=True).distinct()
            )
        elif self._listings != self._view.listings:
            self._view.changed.update(BindRequest.objects.values_list("pod__job_id", flat=True).distinct())
            self._reconciler.order_again()
        self._listings = self._view.listings
        due = Job.objects.filter(due_at__lte=timezone.now()).order_by("due_at", "id")
        ids = list(due.values_list("id", flat=True)[:_DUE_PER_TICK])
        self._view.changed.update(ids)
        if len(ids) == _DUE_PER_TICK:
            self._inbox.alarm.set()

    def _run_cycle(self) -> None:
        for batch in self._scheduler.cycle(time.time()):
            if batch.decisions:
                self._reconciler.commit(batch.decisions)
            if batch.verdicts:
                with lease.fenced(self._epoch):
                    store_verdicts(batch.verdicts)
        if self._scheduler.has_work_left:
            self._inbox.alarm.set()

    def _do_chores(self) -> None:
        for index, (period, chore) in enumerate(self._chores):
            if time.monotonic() >= self._chores_done[index] + period:
                self._chores_done[index] = time.monotonic()
                chore()

    def _drop_unused_verdicts(self) -> None:
        with lease.fenced(self._epoch):
            drop_unused_verdicts()
