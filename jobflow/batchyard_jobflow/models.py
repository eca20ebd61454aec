from enum import StrEnum
from typing import Any, Self, cast

from django.db import models
from django.db.models import Q

from batchyard.accounts.models import User
from batchyard.queues.permissions import Permissions
from batchyard_jobflow.flows.spec import FlowManifest, StepSpec
from batchyard_jobflow.job_templates.spec import JobTemplateManifest
from batchyard_jobflow.schedules.spec import CronJobManifest


class FlowPhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUSPENDED = "Suspended"
    COMPLETED = "Completed"
    FAILED = "Failed"
    ABORTED = "Aborted"


class StepPhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUSPENDED = "Suspended"
    COMPLETED = "Completed"
    FAILED = "Failed"
    ABORTED = "Aborted"
    SKIPPED = "Skipped"


OPEN_PHASES = (StepPhase.PENDING, StepPhase.RUNNING, StepPhase.SUSPENDED)
ABORTED_MESSAGE = "the flow was aborted"


def by_phase(counts: dict[str, int]) -> dict[str, int]:
    """Has every phase, in order. Stored counts may lack some."""
    return {phase.value: counts.get(phase, 0) for phase in StepPhase}


class Halt(StrEnum):
    """Which steps of a flow may no longer run."""

    NONE = ""
    MOST = "Most"  # all but the `always` steps
    ALL = "All"


class OwnedQuerySet(models.QuerySet[Any]):
    def visible_to(self, user: User) -> Self:
        permissions = Permissions(user)
        if self.model is JobTemplate:  # what a site admin publishes is for all who can use its queue
            return permissions.work(self) | permissions.in_queues(
                self.filter(owner__is_superuser=True), "queue"
            )
        return permissions.work(self)


class Owned(models.Model):
    id = models.UUIDField(primary_key=True)
    name = models.CharField(max_length=63)
    namespace = models.CharField(max_length=63)
    owner = models.ForeignKey(User, on_delete=models.PROTECT)
    queue = models.CharField(max_length=63, db_index=True)  # the nearest that holds all its jobs, if one does
    created_at = models.DateTimeField(auto_now_add=True)

    objects = OwnedQuerySet.as_manager()

    class Meta:
        abstract = True

    def may_be_changed_by(self, user: User) -> bool:
        return Permissions(user).may_manage(self)


class Advancing(Owned):
    """A flow or a schedule: a worker advances it, one transaction at a time."""

    REQUEUED_MESSAGE = (
        "an error in Batchyard holds it up, and it will be tried again; the worker's log has the cause"
    )

    message = models.TextField(default="")
    due_at = models.DateTimeField(null=True, db_index=True)
    faults = models.IntegerField(db_default=0)  # turns in a row that raised; the next waits for `due_at`

    class Meta:
        abstract = True

    def forget_faults(self) -> None:
        self.faults, self.message = 0, "" if self.message == self.REQUEUED_MESSAGE else self.message


class JobTemplate(Owned):
    manifest: JobTemplateManifest = models.JSONField()  # type: ignore[assignment]
    author = models.ForeignKey(User, on_delete=models.PROTECT, related_name="+")  # who last applied it

    class Meta:
        verbose_name = "template"
        constraints = [models.UniqueConstraint(fields=["name", "namespace", "owner"], name="template_name")]


class Schedule(Advancing):
    """A CronJob. `message` says what happened at the latest scheduled time, unless a run just started."""

    manifest: CronJobManifest = models.JSONField()  # type: ignore[assignment]
    template_owners = models.JSONField(default=dict)  # user ids by template, as when it was last applied
    handled_until = models.DateTimeField(auto_now_add=True)  # no time up to this one starts anything more
    last_scheduled_at = models.DateTimeField(null=True)
    last_succeeded_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name = "cronjob"
        constraints = [models.UniqueConstraint(fields=["name", "namespace"], name="schedule_name")]

    @property
    def as_parent(self) -> str:
        return f"cronjob/{self.id}"

    @property
    def is_suspended(self) -> bool:
        return self.manifest["spec"]["suspend"]


class Flow(Advancing):
    """One run. Whoever changes it, its steps or their items holds the lock on this row."""

    QUEUED_AT = "created_at"  # tells apart the queues that have had one name
    logged_state: tuple[object, ...]  # see `changes`

    parent = models.CharField(max_length=64, default="", db_index=True)
    labels = models.JSONField(default=dict)
    digest = models.CharField(max_length=64)
    idempotency_key = models.CharField(max_length=255, null=True)
    aborts_on_failure = models.BooleanField()
    deletes_jobs = models.BooleanField()

    phase = models.CharField(max_length=16, default=FlowPhase.PENDING.value)
    halt = models.CharField(max_length=8, default="")
    awaits = models.BooleanField(db_default=False)  # what its `after` names; `message` says what
    counts = models.JSONField()  # of steps, by phase
    item_counts = models.JSONField(null=True)  # a sweep's copy of its step's, for lists
    advanced_at = models.DateTimeField(null=True)  # its last turn
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["name", "namespace", "owner"],
                condition=Q(finished_at__isnull=True),
                name="flow_name_in_use",
            ),
            models.UniqueConstraint(fields=["owner", "idempotency_key"], name="flow_key"),
        ]
        indexes = [
            *(models.Index(fields=[each, "id"], name=f"flow_by_{each}") for each in ("name", "phase")),
            models.Index(
                fields=["finished_at"], condition=Q(finished_at__isnull=False), name="flow_in_history"
            ),
        ]

    @property
    def as_parent(self) -> str:
        return f"flow/{self.id}"

    @property
    def is_paused(self) -> bool:
        return self.phase == FlowPhase.SUSPENDED or self.awaits

    @property
    def is_sweep(self) -> bool:
        """Whether it is just one step, with an array or a grid."""
        return self.item_counts is not None

    @property
    def step_counts(self) -> dict[str, int]:
        return by_phase(self.counts)

    @property
    def manifest(self) -> FlowManifest:
        return cast(FlowManifest, self.inputs.get(key="manifest").content)


class FlowInput(models.Model):
    """A flow's `manifest`, `queue`, `code`, `params.NAME`, `template/NAME`, `templateOwners`, `forEach/STEP`.

    A sweep also has `metadata`, for its jobs. Each has a row of its own, so that a step reads little.
    """

    flow = models.ForeignKey(Flow, on_delete=models.CASCADE, related_name="inputs", db_index=False)
    key = models.CharField(max_length=80)
    content = models.JSONField()
    authors = models.JSONField(default=list)  # the ids of other users than the flow's owner who wrote it

    class Meta:
        db_table = "batchyard_jobflow_paper"
        constraints = [models.UniqueConstraint(fields=["flow", "key"], name="paper_key")]


class Progress(models.Model):
    flow = models.ForeignKey(Flow, on_delete=models.CASCADE, related_name="%(class)ss", db_index=False)
    phase = models.CharField(max_length=16, default=StepPhase.PENDING.value)
    message = models.TextField(default="")
    outputs = models.JSONField(default=dict)
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        abstract = True


class Step(Progress):
    """Ids follow an order in which the steps can run."""

    name = models.CharField(max_length=63)
    # Its `forEach`, which may be large, is only a mark here. The real one is a `FlowInput`.
    definition: StepSpec = models.JSONField()  # type: ignore[assignment]
    dependents = models.JSONField()
    awaited = models.IntegerField(null=True)  # dependencies that have not ended; null once it is decided
    unmet = models.CharField(max_length=63, default="")  # a dependency that did not complete
    culprit = models.CharField(max_length=63, default="")  # a step before it that failed
    is_untaken = models.BooleanField(default=False)  # skipped as a branch, with nothing gone wrong
    resources = models.JSONField(default=dict)  # what a retry has given its jobs

    # `flows.items` keeps these, so that nothing has to count the items.
    axes = models.JSONField(default=list)  # the name and length of each
    parameter_names = models.JSONField(default=list)
    output_names = models.JSONField(default=list)
    total_items = models.IntegerField(null=True)  # null until the step opens
    made_items = models.IntegerField(default=0)  # the first so many have rows
    item_counts = models.JSONField(default=dict)  # by phase, with or without a row
    open_items = models.IntegerField(default=0, db_column="open_count")
    held_items = models.IntegerField(default=0)  # with or without a row
    waiting_items = models.IntegerField(default=0)
    retries = models.IntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["flow", "name"], name="step_name")]
        indexes = [models.Index(fields=["flow", "awaited", "id"], name="step_ready")]

    @property
    def axis_names(self) -> list[str]:
        return [name for name, _ in self.axes]

    @property
    def unmade_items(self) -> int:
        return (self.total_items or 0) - self.made_items

    @property
    def phase_of_unmade(self) -> StepPhase:
        return StepPhase.PENDING if self.held_items else StepPhase.ABORTED


class AxisChunk(models.Model):
    """Some values of one axis of a step's fan-out. An item's value is read without reading all the others."""

    step = models.ForeignKey(Step, on_delete=models.CASCADE, related_name="axis_chunks", db_index=False)
    axis = models.IntegerField()
    number = models.IntegerField()
    content = models.JSONField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["step", "axis", "number"], name="axis_chunk")]


class Item(Progress):
    """One item of a step, with every job that has attempted it. A step without `forEach` has one."""

    step = models.ForeignKey(Step, on_delete=models.CASCADE, related_name="items", db_index=False)
    index = models.IntegerField()  # in an array, as written; otherwise its position
    value = models.JSONField(null=True)
    is_held = models.BooleanField(default=False)  # until its step has room for it
    is_waiting = models.BooleanField(default=False)  # released and open, with no job that runs
    awaits_room = models.BooleanField(default=False)  # its queue has refused it for now
    job = models.UUIDField(null=True, unique=True)  # of the attempt that is under way
    jobs = models.JSONField(default=list)  # the id and name of each attempt
    retries = models.IntegerField(default=0)
    has_timed_out = models.BooleanField(default=False)
    start_at = models.DateTimeField(null=True)
    deadline = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["step", "index"], name="item_index")]
        indexes = [
            models.Index(fields=["flow", "start_at"], name="item_to_start"),
            models.Index(fields=["flow", "deadline"], name="item_deadline"),
            models.Index(fields=["step", "is_held", "index"], name="item_held"),
            models.Index(fields=["step", "is_waiting"], name="item_waiting"),
            models.Index(fields=["step", "phase", "index"], name="item_by_phase"),
        ]


class EarlierJob(models.Model):
    """A job that a step ran before a retry of the flow made the step start afresh, with new items."""

    step = models.ForeignKey(Step, on_delete=models.CASCADE, related_name="earlier_jobs")
    job = models.UUIDField()
    name = models.CharField(max_length=63)


class JobCleanup(models.Model):
    """A flow's jobs that are still to be deleted, or to have their pods removed. It outlives the flow."""

    parent = models.CharField(max_length=64)
    before = models.UUIDField(null=True)  # only jobs with a lower id are left
    deletes = models.BooleanField()
    by = models.TextField()
    due_at = models.DateTimeField()
