"""A job and its pods as plain values: what the lifecycle works on, and `store` loads and saves."""

from collections import Counter
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from enum import StrEnum
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple, cast
from uuid import UUID

from batchyard.jobs.spec import AdoptedJobSpec, JobSpec, TaskSpec
from batchyard_scheduler.model.resources import Resources

AT_ONCE = datetime(1970, 1, 1, tzinfo=UTC)  # a due time that no clock can disagree with


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    RESTARTING = "Restarting"
    COMPLETING = "Completing"
    COMPLETED = "Completed"
    FAILED = "Failed"
    ABORTING = "Aborting"
    ABORTED = "Aborted"
    TERMINATING = "Terminating"
    TERMINATED = "Terminated"


FINAL_PHASES = (Phase.COMPLETED, Phase.FAILED, Phase.TERMINATED)
LIVE_PHASES = (Phase.PENDING, Phase.RUNNING)
ACTIVE_PHASES = (*LIVE_PHASES, Phase.RESTARTING)
SUSPENDED_PHASES = (Phase.ABORTING, Phase.ABORTED)
# Each leads to the other once the job's pods have stopped.
STOPPING_PHASES = {
    Phase.COMPLETING: Phase.COMPLETED,
    Phase.ABORTING: Phase.ABORTED,
    Phase.TERMINATING: Phase.TERMINATED,
}
# The reason of a local pod that ended with the scheduler, which is no fault of its job.
OWN_STOP = "SchedulerStopped"
# The reason of a pod that its kubelet has evicted, to free memory, disk or process ids.
KUBELET_EVICTION = "Evicted"
# How the message of a pod begins that was lost through the Eviction API, which drains use.
_API_EVICTION = "EvictionByEvictionAPI"
# Under these plugins, the pods that are left would wait for the one that has failed.
FRAMEWORK_PLUGINS = frozenset({"mpi", "pytorch", "ray", "tensorflow"})


class Auxiliary(StrEnum):
    """Which of the objects that go with a job's pods may be in the cluster."""

    NONE = ""
    CLAIMS = "Claims"
    ALL = "All"


class PodPhase(StrEnum):
    BINDING = "Binding"  # placed, and not yet seen in the cluster
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class Disruption(StrEnum):
    """What the cluster did to a pod, through no act of the job's code."""

    REFUSED = "Refused"  # the pod could not be created, or its kubelet rejected it
    INVALID = "Invalid"  # the pod can never be created
    LOST = "Lost"  # deleted from outside, evicted, or gone with its node


class DeletionReason(StrEnum):
    """Why Batchyard deletes a pod."""

    ROLLED_BACK = "TakenBack"
    REPLACED = "Replaced"
    EVICTED = "Evicted"
    RESTARTED = "Restarted"
    SCALED_DOWN = "ScaledDown"
    STOPPED = "Stopped"


class PodStage(StrEnum):
    """Where a pod is on its way from placement to removal. It is derived, and never stored.

    A pod is in the first stage whose condition holds:

    ========= ============================ ==========================================================
    GONE      `gone`                       The cluster has no such pod, and is not to get one.
    ENDED     `phase` Succeeded or Failed  The pod holds no resources, but its object remains.
    STUCK     `dismissal`, `stuck_since`   It has far outlasted its grace period. Nobody waits for it.
    STOPPING  `dismissal`                  The job no longer wants it, and it is being deleted.
    DISRUPTED `fate`                       The cluster refused or lost it. The next step dismisses it.
    EVICTING  `eviction`                   An eviction is requested, and the cluster may yet refuse.
    UNPLACED  no `node`                    It is created first, because it gets scheduling gates.
    HELD      `held`                       It has a node, but waits for the tasks that it depends on.
    BINDING   `phase` Binding              It is being created or bound.
    STARTING  `phase` Pending              It is on its node, and its containers have yet to start.
    RUNNING   `phase` Running              Its containers have started.
    ========= ============================ ==========================================================

    `PodState.check_invariants` states which of these fields go together.
    """

    UNPLACED = "Unplaced"
    HELD = "Held"
    BINDING = "Binding"
    STARTING = "Starting"
    RUNNING = "Running"
    EVICTING = "Evicting"
    DISRUPTED = "Disrupted"
    STOPPING = "Stopping"
    STUCK = "Stuck"
    ENDED = "Ended"
    GONE = "Gone"


_STAGE_BY_PHASE: dict[str, PodStage] = {
    PodPhase.BINDING: PodStage.BINDING,
    PodPhase.PENDING: PodStage.STARTING,
    PodPhase.RUNNING: PodStage.RUNNING,
}


StoredDevices = list[dict[str, Any]] | None  # see `jobs.devices`


def task_of(name: str) -> str:
    """The scheduler may see a task in parts, such as `worker/3`: see `lifecycle.gates`."""
    return name.partition("/")[0]


class PodState(NamedTuple):
    """One attempt at one replica of a task. `stage` sums up the fields that say how far the pod has come."""

    id: UUID
    task: str
    index: int  # type: ignore[assignment]
    attempt: int
    placement: int  # shared by the pods that were placed together
    node: str
    request: Resources
    placed_at: datetime
    phase: str = PodPhase.BINDING
    uid: str = ""
    exit_code: int | None = None
    reason: str = ""
    message: str = ""
    restarts: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None
    fate: str = ""  # a `Disruption`, if there was one
    dismissal: str = ""  # a `DeletionReason`, once the job no longer wants the pod
    gone: bool = False  # the cluster has no such object, and is not to get one
    eviction: UUID | None = None  # the eviction is only requested until `dismissal` is set
    protected_until: datetime | None = None  # set when the cluster refuses to evict the pod
    dismissed_at: datetime | None = None
    stuck_since: datetime | None = None  # the time by which the pod should have stopped
    ready: bool = False
    restarted_at: datetime | None = None
    troubled_since: datetime | None = None  # since when an error has kept the pod from starting
    held: bool = False  # the pod has a node, but its task depends on others that are not ready
    answered: bool = False  # the job's policies have been applied to the pod, and are not applied again
    output: str = ""  # the termination message of a pod that succeeded
    name: str = ""  # set only if another operator created the pod
    stop_cause: str = ""  # why Batchyard stopped the pod, unless it had ended or been lost by then
    ungated_spec: dict[str, Any] | None = None  # its rules for nodes, once its scheduling gates have lifted
    devices: StoredDevices = None

    @property
    def stage(self) -> PodStage:
        if self.gone:
            return PodStage.GONE
        if self.has_ended:
            return PodStage.ENDED
        if self.dismissal:
            return PodStage.STUCK if self.stuck_since else PodStage.STOPPING
        if self.fate:
            return PodStage.DISRUPTED
        if self.eviction:
            return PodStage.EVICTING
        if not self.node:
            return PodStage.UNPLACED
        return PodStage.HELD if self.held else _STAGE_BY_PHASE[self.phase]

    def check_invariants(self) -> None:
        """Asserts that the fields behind `stage` are in a legal combination. For tests."""
        assert bool(self.dismissal) == bool(self.dismissed_at), "a dismissal has a time"
        assert self.dismissal or not self.stuck_since, "only a dismissed pod can be stuck"
        assert self.dismissal or not self.stop_cause, "only a dismissed pod is stopped"
        assert not self.held or self.phase == PodPhase.BINDING, "a held pod has not been created"
        assert self.node or self.phase == PodPhase.BINDING, "a pod without a node has not started"
        if self.dismissal == DeletionReason.EVICTED:
            assert self.eviction, "an evicted pod names its eviction"
            assert not self.fate, "an eviction by Batchyard is no disruption"

    @property
    def has_ended(self) -> bool:
        return self.phase in (PodPhase.SUCCEEDED, PodPhase.FAILED)

    @property
    def has_started(self) -> bool:
        return self.phase not in (PodPhase.BINDING, PodPhase.PENDING)

    @property
    def was_drained(self) -> bool:
        return self.fate == Disruption.LOST and self.message.startswith(_API_EVICTION)

    @property
    def is_stopping(self) -> bool:
        return self.stage is PodStage.STOPPING and bool(self.node)

    @property
    def holds_space(self) -> bool:
        return bool(self.node) and not self.gone and not self.has_ended

    @property
    def is_member(self) -> bool:
        """Whether the pod, running or ended, is the one that counts for its replica."""
        return not self.fate and not self.dismissal

    @property
    def is_staying(self) -> bool:
        return self.is_member and bool(self.node) and not self.eviction

    @property
    def awaits_creation(self) -> bool:
        return self.phase == PodPhase.BINDING and self.is_member and not self.held

    @property
    def label(self) -> str:
        return self.name or f"{self.task}-{self.index}"


class Event(NamedTuple):
    at: datetime
    type: str
    message: str


class EvictionState(NamedTuple):
    id: UUID
    at: datetime
    cause: str
    for_job: UUID | None
    for_name: str
    message: str


@dataclass(slots=True)
class JobState:
    QUEUED_AT: ClassVar[str] = "submitted_at"

    # What was submitted.
    id: UUID
    name: str
    namespace: str
    queue: str
    owner_id: int
    spec: JobSpec  # of an adopted job, only the keys that `AdoptedJobSpec` has too
    priority: int
    submitted_at: datetime
    may_evict: bool = True
    labels: dict[str, str] = field(default_factory=dict)
    parent: str = ""  # what submitted it and follows it, such as `flow/ID`
    source: str = ""  # what makes its pods, if Batchyard does not, such as `PyTorchJob/NAME`
    # What has become of it.
    phase: str = Phase.PENDING
    reason_code: str = ""
    reason: str = ""  # why it waits, unless that is the scheduler's to say
    diagnosis_id: str | None = None
    message: str = ""  # how it ended
    exit_code: int | None = None
    retries: int = 0
    retries_used: dict[str, int] = field(default_factory=dict)  # by the maxRetry that they count against
    unblocked: list[str] = field(default_factory=list)  # tasks whose dependencies have been ready in this run
    auxiliary: str = Auxiliary.NONE
    is_expired: bool = False  # nothing of it is to stay in the cluster
    pods_expired: bool = False  # only its claims are
    claim_stem: str = ""  # how its claims' names begin, if it has taken them over from an earlier job
    evictions: int = 0
    placements: int = 0
    bind_failures: int = 0  # placements that failed in a row
    measured: dict[str, Any] | None = None  # by task: what the cluster makes of its template
    counts: dict[str, int] = field(default_factory=dict)
    nominations: list[list[Any]] = field(default_factory=list)  # for each pod: see `devices.nomination_for`
    permit_until: datetime | None = None
    waiting_since: datetime | None = None  # since when it has been below its minimum
    running_since: datetime | None = None  # when its present run was placed
    awaited: str = ""  # what of its `after` it still waits for, in words
    is_awaited: bool = False  # a job or flow has named it in `after`
    queued_at: datetime | None = None  # when it joined its queue's line, if not at its submission
    not_before: datetime | None = None
    due_at: datetime | None = AT_ONCE  # when the scheduler must next look at it
    started_at: datetime | None = None
    finished_at: datetime | None = None
    deleted_at: datetime | None = None
    revision: int = 0  # `store.save` raises it whenever the job or any of its pods changes
    # What other tables hold.
    user: str = ""
    pods: dict[UUID, PodState] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)  # those not yet saved
    new_evictions: list[EvictionState] = field(default_factory=list)

    def copy(self) -> "JobState":
        twin = JobState(*_all_fields(self))  # a fifth of the time that `dataclasses.replace` takes
        twin.pods, twin.events, twin.new_evictions = dict(self.pods), self.events[:], self.new_evictions[:]
        return twin

    def change_pod(self, pod: PodState, **changes: Any) -> None:
        self.pods[pod.id] = self.pods[pod.id]._replace(**changes)

    def members(self) -> list[PodState]:
        """Without those that have yet to be placed."""
        return [pod for pod in self.pods.values() if pod.is_member and pod.node]

    def first_failure(self) -> PodState:
        """The pod that failed first, which is the likely cause of any later failures."""
        failed = (pod for pod in self.members() if pod.phase == PodPhase.FAILED)
        return min(failed, key=lambda pod: (pod.finished_at is None, pod.finished_at, pod.id))

    @property
    def adopted_spec(self) -> AdoptedJobSpec:
        """The spec of a job that has a `source`."""
        return cast(AdoptedJobSpec, self.spec)

    @adopted_spec.setter
    def adopted_spec(self, spec: AdoptedJobSpec) -> None:
        self.spec = cast(JobSpec, spec)

    @property
    def replicas(self) -> int:
        return sum(task["replicas"] for task in self.spec["tasks"])

    def task(self, name: str) -> TaskSpec:
        name = task_of(name)
        return next(task for task in self.spec["tasks"] if task["name"] == name)

    @property
    def task_minimums_apply(self) -> bool:
        return self.spec["minAvailable"] >= sum(task["minAvailable"] for task in self.spec["tasks"])

    def is_enough(self, by_task: Counter[str]) -> bool:
        """Whether so many pods meet the job's minimum, and its tasks' where those apply."""
        tasks = self.spec["tasks"] if self.task_minimums_apply else ()
        has_total = by_task.total() >= self.spec["minAvailable"]
        return has_total and all(by_task[task["name"]] >= task["minAvailable"] for task in tasks)

    def is_success(self, succeeded: Counter[str]) -> bool:
        wanted = self.spec.get("minSuccess")
        return succeeded.total() >= wanted if wanted else self.is_enough(succeeded)

    def vacancies(self) -> Counter[str]:
        if self.source:  # only pods that exist can be placed
            return +Counter({task["name"]: task["vacancies"] for task in self.adopted_spec["tasks"]})
        replicas = Counter({task["name"]: task["replicas"] for task in self.spec["tasks"]})
        return replicas - Counter(pod.task for pod in self.pods.values() if pod.is_staying)

    @property
    def can_succeed(self) -> bool:
        if self.source:  # that is for its operator to judge
            return True
        failed = Counter(pod.task for pod in self.members() if pod.phase == PodPhase.FAILED)
        return self.is_success(
            Counter({task["name"]: task["replicas"] for task in self.spec["tasks"]}) - failed
        )

    @property
    def wants_pods(self) -> bool:
        if self.phase not in LIVE_PHASES or self.not_before or self.awaited:
            return False
        if not (self.placements or self.source):  # the same, for most of a backlog
            return self.replicas > 0
        return bool(self.vacancies()) and self.can_succeed


_all_fields = attrgetter(*(each.name for each in fields(JobState)))
