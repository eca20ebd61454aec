"""What each queue and user holds. A queue's totals include those of the queues below it."""

from collections.abc import Iterable
from copy import copy

from batchyard_scheduler.model.devices import GPU
from batchyard_scheduler.model.job import Job, Pod, SchedulingState
from batchyard_scheduler.model.queue import ROOT, QueueTree
from batchyard_scheduler.model.resources import Resources, add_to, sum_of

_Totals = dict[str, dict[str, int]]
_ACTIVE = SchedulingState.ACTIVE


class QueueUsage:
    def __init__(self, tree: QueueTree) -> None:
        self._lines = tree.lines
        self._unsettled: _Totals = {}  # terminating pods minus nominated pods
        self._allocated: _Totals = {}
        self._non_preemptible: _Totals = {}
        self._remainders: _Totals = {}
        self._by_user: dict[tuple[str, str], dict[str, int]] = {}
        self._running: dict[tuple[str, str | None], int] = {}

    def fork(self) -> "QueueUsage":
        twin = copy(self)
        for name in ("_unsettled", "_allocated", "_non_preemptible", "_remainders", "_by_user"):
            setattr(twin, name, {key: each.copy() for key, each in getattr(self, name).items() if each})
        twin._running = self._running.copy()
        return twin

    def held(self, queue: str) -> Resources:
        """Returns what the queue's pods take on the nodes now, terminating pods included."""
        return sum_of([(self.allocated(queue), 1), (self._unsettled.get(queue, {}), 1)])

    def allocated(self, queue: str) -> Resources:
        """Returns what the queue will use once terminating pods have gone and nominated ones have come."""
        return self._allocated.get(queue, {})

    def in_use(self, queue: str, resource: str, pipelined: bool) -> int:
        """Returns what counts against a ceiling. A pod that starts now must fit both now and later."""
        allocated = self.allocated(queue).get(resource, 0)
        return allocated if pipelined else allocated + max(0, self._unsettled.get(queue, {}).get(resource, 0))

    def non_preemptible(self, queue: str) -> Resources:
        """Returns what is allocated to jobs that are not preemptible or that a disruption budget covers."""
        return self._non_preemptible.get(queue, {})

    def remainders(self, queue: str) -> Resources:
        """Returns what nobody will use of the GPUs on which one leaf's pods alone have shares."""
        return self._remainders.get(queue, {})

    def allocated_to(self, queue: str, user: str) -> Resources:
        return self._by_user.get((queue, user), {})

    def by_user(self) -> Iterable[tuple[tuple[str, str], Resources]]:
        """What is allocated to each leaf queue and user."""
        return self._by_user.items()

    def running_jobs(self, queue: str, user: str | None = None) -> int:
        return self._running.get((queue, user), 0)

    def count_pod(self, job: Job, pod: Pod, times: int) -> None:
        line = self._lines.get(job.queue, (ROOT,))
        if pod.state is not _ACTIVE:
            for queue in line:
                add_to(
                    self._unsettled.setdefault(queue, {}), pod.request, times if pod.occupies_now else -times
                )
            if not pod.is_allocated:
                return
        totals = [self._allocated.setdefault(queue, {}) for queue in line]
        totals.append(self._by_user.setdefault((job.queue, job.user), {}))
        if job.is_unevictable:
            totals += [self._non_preemptible.setdefault(queue, {}) for queue in line]
        for name, amount in pod.request.items():  # `add_to`, spelt out: this is the scheduler's hottest loop
            amount *= times
            for total in totals:
                if result := total.get(name, 0) + amount:
                    total[name] = result
                else:
                    total.pop(name, None)

    def count_remainder(self, leaf: str, amount: int) -> None:
        for queue in self._lines.get(leaf, (ROOT,)):
            add_to(self._remainders.setdefault(queue, {}), {GPU: amount})

    def count_job(self, job: Job, sign: int) -> None:
        for queue in self._lines.get(job.queue, ()):
            for key in ((queue, None), (queue, job.user)):
                self._running[key] = self._running.get(key, 0) + sign
