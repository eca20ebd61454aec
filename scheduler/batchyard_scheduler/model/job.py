from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from batchyard_scheduler.model.devices import SHARE, Uses
from batchyard_scheduler.model.pod_info import PodInfo
from batchyard_scheduler.model.quantity import is_gpu
from batchyard_scheduler.model.resources import Resources
from batchyard_scheduler.model.shape import PodShape, Reach
from batchyard_scheduler.model.topology import Topology

OFTEN_EVICTED = 4
USUAL_GRACE_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Task:
    name: str
    shape: PodShape
    replicas: int
    min_available: int
    finished: int = 0  # replicas that have ended: they count towards the gang and never run again
    labels: Mapping[str, str] = field(default_factory=dict)  # the labels of the task's pods
    topology: Topology | None = None


@dataclass(frozen=True, slots=True)
class Job:
    id: str
    name: str
    queue: str
    tasks: tuple[Task, ...]
    min_available: int
    user: str = ""
    priority: int = 0
    submitted_at: float = 0.0
    placeable: bool = True  # if not, the job is here only so that its pods are charged to its queue
    namespace: str = "default"
    labels: Mapping[str, str] = field(default_factory=dict)
    time_limit: float | None = None
    preemptible: bool = True
    critical: bool = False
    may_evict: bool = True  # false under `preemptionPolicy: Never`
    movable: bool = False
    refused_by: tuple[str, ...] = ()  # a node's name for each time that it rejected or failed a pod
    waiting_since: float | None = None  # when the job fell below its minimum; None means at submission
    running_since: float | None = None  # when the current run was placed
    permit_until: float | None = None  # the deadline of a plugin's `Wait`
    topology: Topology | None = None
    budget: str = ""  # a PodDisruptionBudget that covers some of its pods; the cache fills it in
    is_adopted: bool = field(default=False, metadata={"sparse": True})  # its pods exist while it waits
    is_gated: bool = field(default=False, metadata={"sparse": True})  # so do those of a gated job
    # All its pods that use GPUs run on one model that some of these names means. See `gpu_models.means`.
    gpu_models: tuple[str, ...] = field(default=(), metadata={"sparse": True})
    evictions: int = field(default=0, metadata={"sparse": True})  # how often its gang gave way to another job
    grace_seconds: float = field(default=USUAL_GRACE_SECONDS, metadata={"sparse": True})  # its pods' longest

    @property
    def pods_exist(self) -> bool:
        """If so, they cannot be given claims that they do not have."""
        return self.is_adopted or self.is_gated

    @property
    def is_unevictable(self) -> bool:
        """Whether the submitter has shielded the job from eviction, directly or with a disruption budget."""
        return not self.preemptible or bool(self.budget and not self.critical)

    @property
    def task_minimums_apply(self) -> bool:
        """As in Volcano, the tasks' minimums are ignored if the job's minimum is below their sum."""
        return self.min_available >= sum([task.min_available for task in self.tasks])

    @property
    def has_one_minimum(self) -> bool:
        """Whether the job has a single task, with the same minimum as the job."""
        return len(self.tasks) == 1 and self.min_available == self.tasks[0].min_available

    @property
    def short_since(self) -> float:
        return self.submitted_at if self.waiting_since is None else self.waiting_since

    @property
    def expendability(self) -> tuple[float, ...]:
        """Sorts the lowest priority first, and then the one that has least work to lose."""
        return self.priority, -(self.running_since or 0), -self.submitted_at

    @property
    def tasks_on_one_model(self) -> tuple[Task, ...]:
        """The tasks that `gpu_models` binds. A launcher without GPUs may run anywhere."""
        if not self.gpu_models:
            return ()
        return tuple(
            task
            for task in self.tasks
            if task.shape.is_share or any(map(is_gpu, (*task.shape.request, *task.shape.uncounted)))
        )

    def task(self, name: str) -> Task:
        return next(task for task in self.tasks if task.name == name)

    def reach_of(self, task: Task) -> Reach:
        if self.gpu_models and task in self.tasks_on_one_model:
            return task.shape.reach._replace(gpu_models=self.gpu_models)
        return task.shape.reach

    def pod_info_of(self, task: Task) -> PodInfo:
        shape = task.shape
        terms = shape.pod_terms and tuple(
            term.of_pod(self.namespace, task.labels) for term in shape.pod_terms
        )
        return PodInfo(self.namespace, task.labels, terms, shape.ports, shape.volumes)

    def ends_by(self, now: float) -> float | None:
        """Returns when the time limit ends. A job that is not running is taken to start now."""
        if self.time_limit is None:
            return None
        return (now if self.running_since is None else self.running_since) + self.time_limit


class SchedulingState(StrEnum):
    ACTIVE = "Active"
    NOMINATED = "Nominated"  # not created yet: it waits for space that is being freed
    TERMINATING = "Terminating"  # holds its space for now, but is no longer part of its gang
    EVICTED = "Evicted"  # as TERMINATING, but it may still run, so its job starts no new pod
    STUCK = "Stuck"  # should have gone long ago, so no new plan counts on its space


# Looking up an enum's member costs more than comparing with it.
_NOMINATED = SchedulingState.NOMINATED
_LEAVING = (SchedulingState.TERMINATING, SchedulingState.EVICTED)
_ALLOCATED = (SchedulingState.ACTIVE, SchedulingState.NOMINATED)


class Pod(NamedTuple):
    """Something that takes space on a node. Other schedulers' pods have no job."""

    key: str
    node: str
    request: Resources
    job: str | None = None
    task: str = ""
    state: SchedulingState = SchedulingState.ACTIVE
    replica: int = 0
    protected_until: float = 0.0  # set when the Eviction API refuses to evict the pod
    stuck_since: float = 0.0
    traits: PodInfo | None = None  # only for pods with no job; the snapshot format fixes the name
    devices: Uses = ()

    def copies(self, keys: Iterable[str]) -> "list[Pod]":
        """Returns a copy for each key. This is three times as fast as the constructor."""
        rest, new = self[1:], tuple.__new__
        return [new(Pod, (key,) + rest) for key in keys]  # noqa: RUF005

    @property
    def shared_gpu(self) -> str:
        """The device of which it has a share, if it has one."""
        return next((use.device for use in self.devices if use.claim == SHARE), "")

    @property
    def occupies_now(self) -> bool:
        return self.state is not _NOMINATED

    @property
    def occupies_later(self) -> bool:
        return self.state not in _LEAVING

    @property
    def is_allocated(self) -> bool:
        """Whether the pod counts towards its gang and its queue's share."""
        return self.state in _ALLOCATED
