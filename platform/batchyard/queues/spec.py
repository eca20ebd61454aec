"""The models of an admitted Queue, PriorityClass and Reservation."""

from typing import Annotated, Literal, NotRequired

from batchyard.manifests.model import AnyForm, Model, ObjectMeta, PreemptionPolicy, Quantity, Seconds


class QueueAccess(Model):
    """Who may submit to a queue, and what its jobs may use. What is unset is inherited from the parent."""

    openToAll: NotRequired[bool]
    """Whether every user may submit, without a role in the queue."""
    namespaces: NotRequired[list[str]]
    """The namespaces in which jobs may run. `*` allows any."""
    serviceAccounts: NotRequired[list[str]]
    """The service accounts that pods may use. `*` allows any."""
    secrets: NotRequired[list[str]]
    """The Secrets of the namespace `default` that pods may use. `*` allows any."""
    maxPriority: NotRequired[int]
    """The highest priority that a job may have."""
    maxGracePeriod: NotRequired[Seconds]
    """The longest termination grace period that a pod may have, in seconds."""
    allow: NotRequired[list[str]]
    """The privileges that pods may have, such as `hostPath`."""


class NodeGroups(Model):
    """Values of the node label `volcano.sh/nodegroup-name`."""

    requiredDuringSchedulingIgnoredDuringExecution: NotRequired[list[str]]
    """The groups for which the rule must hold."""
    preferredDuringSchedulingIgnoredDuringExecution: NotRequired[list[str]]
    """The groups for which the rule should hold, if there is room."""


class QueueAffinity(Model):
    """Volcano's way of tying a queue to groups of nodes."""

    nodeGroupAffinity: NotRequired[NodeGroups]
    """The groups to use."""
    nodeGroupAntiAffinity: NotRequired[NodeGroups]
    """The groups to avoid."""


class IdleGpus(Model):
    """What becomes of a job whose GPUs are all idle. It needs readings from Prometheus."""

    warnAfter: Seconds
    """The idle seconds after which the job gets a warning. With 0, nothing is done."""
    suspendAfter: NotRequired[Seconds]
    """The idle seconds after which it is suspended."""


class BudgetSpec(Model):
    """The hours that a queue and all below it may use in each period."""

    period: Annotated[Literal["day", "week", "month"], AnyForm]
    """`day`, `week` or `month`. A week begins on Monday."""
    hours: dict[str, Quantity]
    """By resource name. For memory, `1Gi` is one GiB for an hour."""
    hoursPerUser: NotRequired[dict[str, Quantity]]
    """The same, for each user."""
    timeZone: NotRequired[str]
    """The zone at whose midnight a period begins, such as `Europe/Oslo`. By default, UTC."""
    whenSpent: NotRequired[Literal["Wait", "UseIdle"]]
    """With `UseIdle`, new jobs run on what is idle and are evicted first. By default they wait."""


class QueueSpec(Model):
    """A share of the cluster. Amounts are Kubernetes quantities, by resource name."""

    capability: dict[str, Quantity]
    """A hard ceiling on the queue and all below it."""
    guarantee: dict[str, Quantity]
    """Reserved for the queue, and never lent."""
    deserved: dict[str, Quantity]
    """The queue's entitlement, which is lent while idle and reclaimed on demand. It may be `unlimited`."""
    weight: int | dict[str, int]
    """The queue's part of what is left over: one number, or one for each resource."""
    priority: int
    """A queue with a higher priority is served first from what is left over."""
    reclaimable: bool
    """Whether other queues may reclaim what this one has borrowed."""
    state: Annotated[Literal["Open", "Closed"], AnyForm]
    """`Open` or `Closed`. A closed queue and those below it take no new jobs and start none."""
    parent: NotRequired[str]
    """The queue above this one."""
    access: NotRequired[QueueAccess]
    """Who may submit, and what jobs may use."""
    nodeSelector: NotRequired[dict[str, str]]
    """The labels of the nodes that the queue may use."""
    affinity: NotRequired[QueueAffinity]
    """The node groups that the queue uses or avoids."""
    maxRunningJobs: NotRequired[int]
    """Further jobs of the queue and those below it wait."""
    maxRunningJobsPerUser: NotRequired[int]
    """The same limit, for each user."""
    maxWaitingJobs: NotRequired[int]
    """Further submissions to the queue and those below it are refused."""
    maxWaitingJobsPerUser: NotRequired[int]
    """The same limit, for each user."""
    minRuntime: NotRequired[Seconds]
    """The seconds for which a gang is safe from eviction after it starts. By default, the parent's."""
    preemptMinRuntime: NotRequired[Seconds]
    """Overrides `minRuntime` for preemption within the queue."""
    reclaimMinRuntime: NotRequired[Seconds]
    """Overrides `minRuntime` for reclaim by other queues."""
    idleGpus: NotRequired[IdleGpus]
    """What becomes of jobs whose GPUs idle. By default, as in the parent."""
    budget: NotRequired[BudgetSpec]
    """The hours that it may use in a day, week or month."""


class QueueManifest(Model):
    """A Queue as admitted, with its defaults filled."""

    apiVersion: str
    """Always `batchyard.io/v1`, in whichever form the queue was written."""
    kind: Literal["Queue"]
    """The kind of manifest."""
    metadata: ObjectMeta
    """The name is unique among all queues."""
    spec: QueueSpec
    """The queue's quota and rules."""


class PriorityClassManifest(Model):
    """A PriorityClass as admitted, with its defaults filled."""

    apiVersion: str
    """Always `batchyard.io/v1`, in whichever form the class was written."""
    kind: Literal["PriorityClass"]
    """The kind of manifest."""
    metadata: ObjectMeta
    """The name is what a job gives as its `priorityClassName`."""
    value: int
    """The priority of the class's jobs. Higher goes first."""
    globalDefault: bool
    """Whether jobs that name no class get this one."""
    preemptionPolicy: PreemptionPolicy
    """With `Never`, the class's jobs evict no others."""
    description: str
    """What the class is for."""


class ReservationSpec(Model):
    """Room for a queue from a start to an end. With no queue, the selected nodes are kept empty."""

    start: Annotated[str | float, AnyForm]
    """In RFC 3339, such as `2027-03-02T09:00:00+01:00`. In a simulation, also a length such as `1h`."""
    end: Annotated[str | float, AnyForm]
    """Like `start`."""
    queue: NotRequired[str]
    """The queue that gets the room, with all below it."""
    resources: NotRequired[dict[str, Quantity]]
    """The room, by resource name. A device may name its model, as in `nvidia.com/gpu@NVIDIA-H100-PCIe`."""
    nodeSelector: NotRequired[dict[str, str]]
    """The labels of the nodes that the room may be on, or that are kept empty. By default, any."""
    lend: NotRequired[bool]
    """Whether other queues may borrow what is unused while it lasts. By default they may."""


class ReservationManifest(Model):
    """A Reservation as admitted, with its times in UTC."""

    apiVersion: str
    """Always `batchyard.io/v1`."""
    kind: Literal["Reservation"]
    """The kind of manifest."""
    metadata: ObjectMeta
    """The name is unique among all reservations."""
    spec: ReservationSpec
    """What is reserved, for whom and when."""
