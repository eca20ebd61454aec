from __future__ import annotations

import logging
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any

from batchyard_scheduler.cache.running import RunningJobs
from batchyard_scheduler.cache.snapshot import Snapshot
from batchyard_scheduler.config import Config
from batchyard_scheduler.extenders.questions import AskExtender, recorded
from batchyard_scheduler.fairness.fleet import Classes, Fleet
from batchyard_scheduler.fairness.reclaim import Entitlement, QueueStatus, entitlement
from batchyard_scheduler.fairness.reserved import SetAside
from batchyard_scheduler.fairness.shares import Share, Shares, Usage
from batchyard_scheduler.fairness.spending import Spending
from batchyard_scheduler.framework.plugin import Plugin, PluginError, Plugins, PodSet
from batchyard_scheduler.framework.ranking import Rankings
from batchyard_scheduler.framework.room_terms import RoomTerms
from batchyard_scheduler.framework.statement import PodChange, Statement
from batchyard_scheduler.framework.timing import UNWATCHED
from batchyard_scheduler.model.decisions import Decision
from batchyard_scheduler.model.devices import GPU
from batchyard_scheduler.model.job import Job, Pod, Task
from batchyard_scheduler.model.quantity import round_up_gpus
from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.model.reason import Reason
from batchyard_scheduler.model.resources import Resources, dominant_resource

if TYPE_CHECKING:
    from batchyard_scheduler.framework.hold import Hold
    from batchyard_scheduler.framework.kept_room import KeptRoom

logger = logging.getLogger(__name__)

ONE_MORE_POD = PodSet({}, any_task=1, is_spare=True)
_NO_SHARE = Share()
_NO_SPENDING = Spending()


class _Guard:
    __slots__ = ("job", "session")

    def __init__(self, session: Session, job: Job) -> None:
        self.session, self.job = session, job

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            self.session.note_fault(self.job, error)
        return isinstance(error, Exception)


class Session:
    """One cycle's view of the world, and what it has decided so far."""

    may_grow = False  # whether jobs are judged as if the cluster had all the nodes that they need
    known_gpu_models: tuple[str, ...] = ()  # if it may grow, the models that new nodes are known to have

    def __init__(
        self, snapshot: Snapshot, plugins: Plugins, config: Config, shares: Shares, now: float
    ) -> None:
        self.snapshot = snapshot
        self.plugins = plugins
        self.config = config
        self.shares = shares
        self.now = now
        self.budget = config.cycle_budget
        self.capacity_version = 0
        self.fleet: Fleet | None = None  # unless all work can use all nodes
        self.past_usage: Usage = {}
        self.share_sizes: Mapping[int, int] = {}  # how many pods ask for each part of a GPU
        self.changes_since_shares: list[PodChange] = []  # the committed ones, if there is a `fleet`
        self.holds: list[Hold] = []  # oldest first
        self.is_planning_hold = False
        self.rooms: RoomTerms | None = None  # while there are reservations
        self.set_aside: Sequence[SetAside] = ()
        self.spending = _NO_SPENDING
        self.busy_until = 0.0  # if no further job ends
        self.is_busy = False  # whether jobs have been ending often enough to be worth waiting for
        self.last_turns: dict[str, float] = {}  # by queue: when its last overdue gang got its turn
        self.is_autoscaled = False
        self.kept_room: KeptRoom | None = None  # while an autoscaled cluster has new nodes
        self.decisions: list[Decision] = []  # not yet yielded to the caller
        self.refusals: dict[str, Reason] = {}  # by job id; each applies to the job's whole class
        self.faults: dict[str, Reason] = {}  # by job id; each applies to that job alone
        self.just_placed: set[str] = set()  # jobs with pods that are not stored yet
        self.replanning: set[str] = set()  # jobs that may trade their nominations for others
        self.evicted: list[Pod] = []
        self.actual = snapshot  # in `emptied`, the cluster as it really is
        self.ask_extender: AskExtender = recorded({})
        self.plugin_state: dict[Hashable, Any] = {}  # plugins' own data for this cycle
        self.running = RunningJobs()
        self.rankings = Rankings()
        self.stopwatch = UNWATCHED
        self.serials = map("trial-{}".format, count())  # the keys of pods that are not stored
        self.first_requests: dict[str, Resources] = {}  # cached for jobs with no pods
        self._entitlements: dict[str, tuple[object, Entitlement]] = {}
        self._first_pod_sets: dict[str, PodSet] = {}  # cached for jobs with no pods

    @property
    def total(self) -> Resources:
        return self.shares[ROOT].fair

    @property
    def compactness(self) -> float:
        """How much a node's fullness counts in its score.

        Where GPUs are shared, far more is lost in remainders, so fullness only decides among equal wastes.
        """
        return 0.125 if self.share_sizes else 1

    @property
    def is_emptied(self) -> bool:
        return self.actual is not self.snapshot

    @cached_property
    def emptied(self) -> Session:
        """A session on the same cluster without our pods, to test whether a job could ever fit."""
        emptied = Session(self.snapshot.emptied(), self.plugins, self.config, self.shares, self.now)
        emptied.actual, emptied.serials = self.snapshot, self.serials
        emptied.plugin_state, emptied.fleet = self.plugin_state, self.fleet
        emptied.share_sizes = self.share_sizes
        emptied.rooms = self.rooms and self.rooms.on(emptied.snapshot)
        return emptied

    @cached_property
    def running_by_queue(self) -> dict[str, list[Job]]:
        """The running jobs at first use in this cycle, with the lowest priority and the newest first."""
        return self.running.by_queue()

    @cached_property
    def elastic_by_queue(self) -> dict[str, list[Job]]:
        """The running jobs that have more pods than their minimum."""
        return self.running.elastic_by_queue()

    @cached_property
    def median_priority(self) -> int:
        """Of the running jobs."""
        return self.running.median_priority()

    def classes_of(self, job: Job) -> Classes | None:
        """The classes of nodes that the job can use, or None for all. A launcher's do not count."""
        if self.fleet is None:
            return None
        classes, pool = self.snapshot.classes, self.snapshot.queues.pool_of(job.queue)
        tasks = [task for task in job.tasks if task.shape.reach.devices] or job.tasks
        usable = frozenset[int]().union(*[classes.usable(pool, job.reach_of(task)) for task in tasks])
        return None if len(usable) == classes.count else usable

    def queue_status(self, queue: str, classes: Classes | None = None) -> QueueStatus:
        share = self.shares.get(queue, _NO_SHARE)
        if classes is None:
            return QueueStatus(share, self.snapshot.queue_usage.allocated(queue))
        return QueueStatus(
            share.on(classes), self.snapshot.usage_on(classes, lambda each: each.allocated(queue))
        )

    def claimant_status(self, queue: str, classes: Classes | None) -> QueueStatus:
        """Like `queue_status`, with whatever the queue is promised on other classes and does not use there.

        So one job that is stuck does not keep its queue from having what it deserves on other nodes.
        """
        status = self.queue_status(queue, classes)
        if classes is None or not status.share.deserved:
            return status
        share, allocated = status
        others = frozenset(range(self.snapshot.classes.count)) - classes
        used = self.snapshot.usage_on(others, lambda each: each.allocated(queue))
        deserved, fair = dict(share.deserved), dict(share.fair)
        for name, whole in self.shares[queue].deserved.items():
            if (unused := whole - deserved[name] - used.get(name, 0)) > 0:
                deserved[name] += unused
                fair[name] = max(fair[name], deserved[name])
        return QueueStatus(replace(share, deserved=deserved, fair=fair), allocated)

    def remainders(self, queue: str, classes: Classes | None) -> int:
        """What the queue's shares leave unused of their GPUs."""
        return self.snapshot.usage_on(classes, lambda each: each.remainders(queue)).get(GPU, 0)

    def status_in_line(self, queue: str, classes: Classes | None) -> QueueStatus:
        """Like `claimant_status`, but a queue whose shares occupy all the GPUs that it is due has had those.

        Otherwise it would be first for each GPU that frees, and that would be reclaimed from it at once.
        """
        share, allocated = status = self.claimant_status(queue, classes)
        if not self.snapshot.queue_usage.remainders(queue):
            return status
        counted = allocated.get(GPU, 0)
        occupied = counted + self.remainders(queue, classes)
        dues = share.deserved.get(GPU, 0), share.allowance(GPU)
        had = max([counted, *(each for each in dues if occupied >= round_up_gpus(each))])
        return QueueStatus(share, {**allocated, GPU: had})

    def entitlement_to(self, job: Job, request: Resources) -> Entitlement:
        if not request:
            return Entitlement.BORROWED
        as_of, known = self._entitlements.get(job.id, (None, Entitlement.BORROWED))
        if as_of != (now := (self.snapshot.version, self.shares, request)):
            status = self.status_in_line(job.queue, self.classes_of(job))
            known = entitlement(status, request, dominant_resource(request, self.total))
            self._entitlements[job.id] = now, known
        return known

    def version_for(self, job: Job) -> Hashable:
        """It changes when the nodes that the job could use on an empty cluster may have."""
        return (self.capacity_version, self.rooms.of(job)) if self.rooms else self.capacity_version

    def is_over_budget(self, job: Job) -> bool:
        return self.spending.is_over_budget(self.snapshot.queues, job)

    def hold_of(self, job: Job) -> Hold | None:
        return next((hold for hold in self.holds if hold.job.id == job.id), None) if self.holds else None

    def brings_nodes(self, job: Job) -> bool:
        """Whether nodes are added for all the job's next pods, so that those take no room from anybody."""
        if self.kept_room and job.id in self.kept_room.whole:
            return len(self.snapshot.allocation_of(job.id).pods) < self.kept_room.whole[job.id]
        return self.may_grow

    def statement(self, job: Job) -> Statement:
        """Opens a statement, for use in `with`. Whatever is not committed when the block ends is undone."""
        for hold in self.holds:
            hold.plan_before(job)
        return Statement(self, job)

    def guarding(self, job: Job) -> _Guard:
        """Returns a context manager in which an exception fails only this job's turn."""
        return _Guard(self, job)

    def note_fault(self, job: Job, error: Exception) -> None:
        message = str(error) if isinstance(error, PluginError) else f"scheduling it failed: {error!r}"
        logger.error("job %s: %s", job.name, message, exc_info=error)
        self.faults.setdefault(job.id, Reason("PluginFailed", message))

    def refuse(self, job: Job, reason: Reason) -> None:
        logger.debug("job %s waits (%s): %s", job.name, reason.code, reason.message)
        self.refusals[job.id] = reason

    def queue_key(self, queue: str, job: Job) -> tuple[Any, ...]:
        try:
            return 0, *self.plugins.answers(Plugin.queue_order, self, queue, job), job.submitted_at, job.id
        except Exception as error:
            self.note_fault(job, error)
            return 1, job.id

    def job_key(self, job: Job) -> tuple[Any, ...]:
        """Returns the sort key among one user's jobs in one queue."""
        try:
            return 0, *self.plugins.answers(Plugin.job_order, self, job), job.submitted_at, job.id
        except Exception as error:
            self.note_fault(job, error)
            return 1, job.id

    def user_key(self, job: Job) -> tuple[Any, ...]:
        """Returns the sort key among the users of a queue. `job` is the user's next job."""
        with self.guarding(job):
            keys = [
                (plugin.user_order(self, job.queue, job.user), plugin.job_order(self, job))
                for plugin in self._ordering_plugins
            ]
            return 0, *keys, job.submitted_at, job.id
        return 1, job.id

    def tasks_in_order(self, job: Job) -> list[Task]:
        if len(job.tasks) == 1:
            return list(job.tasks)
        return sorted(
            job.tasks, key=lambda task: tuple(self.plugins.answers(Plugin.task_order, self, job, task))
        )

    def next_pod_set(self, job: Job) -> PodSet | None:
        """Returns the pods for the job's next turn: first its whole minimum, then one pod per turn."""
        allocation = self.snapshot.allocation_of(job.id)
        if not allocation.pods and (known := self._first_pod_sets.get(job.id)):
            return known
        if not any(map(allocation.vacant, job.tasks)):
            return None
        pod_set = self.plugins.first(Plugin.minimum, self, job) or ONE_MORE_POD
        if not allocation.pods:
            self._first_pod_sets[job.id] = pod_set
        return pod_set

    @cached_property
    def _ordering_plugins(self) -> list[Plugin]:
        ordering = [
            plugin for point in (Plugin.user_order, Plugin.job_order) for plugin, _ in self.plugins.at(point)
        ]
        return [plugin for plugin in self.plugins.all if plugin in ordering]
