"""The model of an admitted Job, and of the job that stands for another operator's pods."""

from typing import Annotated, Any, Literal, NotRequired, get_args

from batchyard.manifests.model import AnyForm, JobConfigMap, Model, ObjectMeta, Seconds, WholeSeconds

PolicyEvent = Literal[
    "PodFailed", "PodEvicted", "PodPending", "TaskCompleted", "TaskFailed", "Unknown", "JobUpdated", "*"
]
PolicyAction = Literal[
    "RestartJob", "RestartTask", "RestartPod", "AbortJob", "TerminateJob", "CompleteJob", "ResumeJob",
    "RestartPartition",
]  # fmt: skip
MailWish = Literal["end", "failure"]
MAIL_CHOICES: tuple[MailWish, ...] = get_args(MailWish)  # the first includes the second


class LifecyclePolicy(Model):
    """What to do when something happens to a job's pods. It has either `events` or `exitCode`."""

    events: NotRequired[list[PolicyEvent]]
    """The events that trigger the action. `*` stands for any. A single one may be written as `event`."""
    exitCode: NotRequired[int]
    """The exit code of a failed pod that triggers the action."""
    action: PolicyAction
    """What is done to the job, the task or the pod."""
    timeout: NotRequired[Seconds]
    """The seconds for which the event must hold before the action is taken."""
    maxRetry: NotRequired[int]
    """The most restarts by this policy, in place of the task's or the job's limit."""


class TopologySpec(Model):
    """Keeps pods within one domain of a topology level, such as one rack."""

    required: NotRequired[str]
    """The level of which one domain must hold all the pods."""
    preferred: NotRequired[str]
    """The level of which one domain should hold all the pods, if there is room."""


class TaskDependencies(Model):
    """The tasks that must be ready before this task's pods are created."""

    name: list[str]
    """The names of those tasks."""
    iteration: Literal["all", "any"]
    """Whether all of them must be ready, or any one."""


class JobVolume(Model):
    """A claim that every regular container mounts. It has either `volumeClaimName` or `volumeClaim`."""

    mountPath: str
    """Where the claim is mounted."""
    volumeClaimName: NotRequired[str]
    """The name of an existing claim. The job waits until there is one."""
    volumeClaim: NotRequired[dict[str, Any]]
    """A Kubernetes PersistentVolumeClaimSpec, from which a claim is created for the job."""


AwaitedEnd = Literal["success", "failure", "any"]


class Awaited(Model):
    """A job, sweep or flow that must end first. Its name alone may stand for the whole entry."""

    name: str
    """`NAME`, `job/NAME`, `flow/NAME` or an id. It is looked up once, at submission."""
    when: AwaitedEnd
    """The end to wait for. `failure` is any end but Completed, so a cancellation too."""


After = list[Annotated[Awaited, AnyForm]]


class JobCode(Model):
    """A folder that was sent to Batchyard. `--code` on `batchyard run` or `apply` fills this in."""

    digest: str
    """Identifies the snapshot."""
    commit: NotRequired[str]
    """The git commit that was checked out."""
    dirty: NotRequired[bool]
    """Whether the folder differed from that commit."""


class TaskSpec(Model):
    """A group of identical pods in a job."""

    name: str
    """Unique in the job."""
    replicas: int
    """The number of pods."""
    minAvailable: int
    """How many of the task's pods must start together, and must succeed."""
    policies: list[LifecyclePolicy]
    """These are tried before the job's."""
    template: dict[str, Any]
    """A Kubernetes PodTemplateSpec."""
    topology: NotRequired[TopologySpec]
    """Keeps the task's pods close together."""
    topologyPolicy: NotRequired[str]
    """The policy that a node's topology manager must have, for NUMA alignment."""
    failAfterRestarts: NotRequired[int]
    """The number of container restarts in the task that raises `TaskFailed`."""
    maxRetry: NotRequired[int]
    """The most restarts by the task's policies, in place of the job's limit."""
    dependsOn: NotRequired[TaskDependencies]
    """The tasks that must be ready first."""


class JobSpec(Model):
    """A gang of pods, and the rules by which it runs."""

    queue: str
    """The queue whose quota the job uses."""
    minAvailable: int
    """How many pods must start together, and must succeed. Below the sum of the tasks', it overrides them."""
    maxRetry: int
    """The most restarts by policies, after which the job fails."""
    startTimeoutSeconds: WholeSeconds
    """A pod that is kept from starting for so long, by a mistyped image for example, fails the job."""
    preemptible: bool
    """Whether the job may be evicted to make room for another."""
    movable: bool
    """Whether the job may be evicted and restarted on other nodes, to consolidate free space."""
    policies: list[LifecyclePolicy]
    """What to do when pods fail, complete or are evicted. The first that matches applies."""
    plugins: dict[str, list[str]]
    """The arguments of each job plugin, such as `pytorch`, including the plugins that others imply."""
    volumes: list[JobVolume]
    """The claims that all the job's pods mount."""
    tasks: list[TaskSpec]
    """The groups of pods. There is at least one."""
    topology: NotRequired[TopologySpec]
    """Keeps all the job's pods close together."""
    schedulerName: NotRequired[Annotated[Literal["volcano"], AnyForm]]
    """Set if the job was written for Volcano. Its pods then get Volcano's labels too."""
    priorityClassName: NotRequired[str]
    """One of Batchyard's priority classes. Without one, the default class applies, or priority 0."""
    activeDeadlineSeconds: NotRequired[WholeSeconds]
    """The time limit of each run, counted from the placement of its gang. It may be written as `4h`."""
    ttlSecondsAfterFinished: NotRequired[WholeSeconds]
    """So long after the job ends, its pods and the claims that it created are deleted."""
    after: NotRequired[After]
    """The job is queued once all of these have ended as it says, and is cancelled if one cannot."""
    gpuModels: NotRequired[list[str]]
    """Names such as `A100`. All its pods that use GPUs run on one model that some name means."""
    minSuccess: NotRequired[int]
    """The job completes as soon as so many pods have succeeded."""
    configMaps: NotRequired[list[JobConfigMap]]
    """The job's own ConfigMaps. In its pod templates, their names mean these and not the namespace's."""
    code: NotRequired[JobCode]
    """The snapshot that is unpacked as every pod's working folder."""
    artifacts: NotRequired[list[str]]
    """Files and folders that are kept when a pod ends. A relative path starts in the working folder."""
    secrets: NotRequired[list[str]]
    """Secrets that the job's owner has made with `batchyard secret`. Its containers get their variables."""
    mail: NotRequired[MailWish]
    """Mails the owner when the job ends: in any way, or with `failure` only if it has not completed."""
    suspend: NotRequired[bool]
    """Whether the job is submitted suspended. In a Job object, changing it suspends or resumes the job."""


class JobManifest(Model):
    """A Job as admitted, with its defaults filled."""

    apiVersion: str
    """Always `batchyard.io/v1`, in whichever form the job was written."""
    kind: Literal["Job"]
    """The kind of manifest."""
    metadata: ObjectMeta
    """The name is unique among the unfinished jobs of the namespace."""
    spec: JobSpec
    """What to run."""


class WorkloadReference(Model):
    """The Kubernetes object that an adopted job's pods belong to."""

    kind: str
    """Such as `PyTorchJob`."""
    namespace: str
    """The object's namespace."""
    name: str
    """The object's name."""
    uid: str
    """Tells the object from an earlier one of the same name."""
    watched_as: str
    """The resource under which Batchyard watches the object. Empty if there is none to read."""


class AdoptedTaskSpec(Model):
    """The pods of an adopted job that have one role and one shape."""

    name: str
    """Made from the role, and unique in the job."""
    role: str
    """What the operator calls these pods, such as `worker`."""
    digest: str
    """Identifies the role and the shape."""
    replicas: int
    """The number of such pods that have been seen."""
    minAvailable: int
    """How many of them must run together."""
    vacancies: int
    """How many of them can be placed now."""
    template: dict[str, Any]
    """The part of a Kubernetes PodTemplateSpec that bears on placement."""
    topology: NotRequired[TopologySpec]
    """Keeps the task's pods close together."""
    topologyPolicy: NotRequired[str]
    """The policy that a node's topology manager must have, for NUMA alignment."""


class AdoptedJobSpec(Model):
    """Derived from pods that another operator creates and Batchyard only places. It changes as they do."""

    queue: str
    """The queue whose quota the job uses."""
    source: WorkloadReference
    """What groups the pods."""
    owner: NotRequired[WorkloadReference]
    """The workload that owns the pods, where another object groups them."""
    minAvailable: int
    """How many pods must still run together."""
    gangSize: NotRequired[int]
    """The workload's minimum. It does not grow while the gang runs."""
    preemptible: bool
    """Whether the job may be evicted to make room for another."""
    plugins: dict[str, list[str]]
    """Always empty."""
    volumes: list[JobVolume]
    """Always empty."""
    tasks: list[AdoptedTaskSpec]
    """One for each role and shape of pod."""
    topology: NotRequired[TopologySpec]
    """Keeps all the job's pods close together."""


class AdoptedJobManifest(Model):
    """How the API shows an adopted job. It cannot be submitted."""

    apiVersion: str
    """Always `batchyard.io/v1`."""
    kind: Literal["Job"]
    """The kind of manifest."""
    metadata: ObjectMeta
    """The name is made from the workload's."""
    spec: AdoptedJobSpec
    """What Batchyard knows of the pods."""
