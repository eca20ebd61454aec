"""The columns that change are described in `state`, and written only through `store`."""

from django.db import models
from django.db.models import Q

from batchyard.accounts.models import User
from batchyard.jobs.spec import JobManifest, JobSpec
from batchyard.jobs.state import Phase, PodPhase
from batchyard.manifests.kinds import API_VERSION
from batchyard.manifests.model import ObjectMeta
from batchyard.queues.permissions import Permissions

_UNFINISHED = Q(finished_at__isnull=True, deleted_at__isnull=True)


class Diagnosis(models.Model):
    """Why the scheduler passed over an equivalence class of jobs. One write serves them all."""

    id = models.CharField(primary_key=True, max_length=32)
    code = models.CharField(max_length=64)
    message = models.TextField()

    class Meta:
        db_table = "jobs_verdict"


class JobQuerySet(models.QuerySet["Job"]):
    def unfinished(self) -> "JobQuerySet":
        return self.filter(_UNFINISHED)

    def visible_to(self, user: User) -> "JobQuerySet":
        return Permissions(user).work(self.filter(deleted_at__isnull=True))


class Job(models.Model):
    QUEUED_AT = "submitted_at"  # tells apart the queues that have had one name

    id = models.UUIDField(primary_key=True)
    name = models.CharField(max_length=63)
    namespace = models.CharField(max_length=63)
    queue = models.CharField(max_length=63)  # by name, so that history outlives the queue
    owner = models.ForeignKey(User, on_delete=models.PROTECT, db_index=False)
    labels = models.JSONField()
    annotations = models.JSONField()
    spec: JobSpec = models.JSONField()  # type: ignore[assignment]
    priority = models.IntegerField()
    may_evict = models.BooleanField()
    submitted_at = models.DateTimeField()
    digest = models.CharField(max_length=64)  # of the admitted manifest
    idempotency_key = models.CharField(max_length=260, null=True)
    parent = models.CharField(max_length=64, db_default="")
    source = models.TextField(db_default="")

    phase = models.CharField(max_length=16, choices=[(each.value, each.value) for each in Phase])
    reason_code = models.CharField(max_length=64)
    reason = models.TextField()
    diagnosis = models.ForeignKey(
        Diagnosis, models.DO_NOTHING, db_column="verdict_id", null=True, db_constraint=False, db_index=False
    )
    message = models.TextField()
    exit_code = models.IntegerField(null=True)
    retries = models.IntegerField()
    retries_used = models.JSONField()
    unblocked = models.JSONField()
    auxiliary = models.CharField(max_length=8, db_column="companions")
    is_expired = models.BooleanField()
    pods_expired = models.BooleanField(db_default=False)
    claim_stem = models.CharField(max_length=80, db_default="")
    logs_expired = models.BooleanField(db_default=False)
    evictions = models.IntegerField()
    placements = models.IntegerField()
    bind_failures = models.IntegerField(db_column="setbacks")
    measured = models.JSONField(null=True)
    counts = models.JSONField()
    nominations = models.JSONField()
    permit_until = models.DateTimeField(null=True)
    waiting_since = models.DateTimeField(null=True)
    running_since = models.DateTimeField(null=True)
    awaited = models.TextField(db_default="")
    is_awaited = models.BooleanField(db_default=False)
    queued_at = models.DateTimeField(null=True)
    not_before = models.DateTimeField(null=True)
    due_at = models.DateTimeField(null=True)
    revision = models.BigIntegerField(db_default=0)
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    deleted_at = models.DateTimeField(null=True)

    objects = JobQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["namespace", "name"], condition=_UNFINISHED, name="job_name_in_use"
            ),
            models.UniqueConstraint(
                fields=["owner", "idempotency_key"],
                condition=Q(idempotency_key__isnull=False),
                name="job_key",
            ),
        ]
        indexes = [
            *(
                models.Index(fields=[each, "id"], name=f"job_by_{each}")
                for each in ("name", "phase", "queue", "owner", "namespace")
            ),
            models.Index(fields=["due_at", "id"], condition=Q(due_at__isnull=False), name="job_due"),
            models.Index(fields=["id"], condition=~Q(auxiliary=""), name="job_with_companions"),
            models.Index(fields=["id"], condition=_UNFINISHED & ~Q(source=""), name="job_adopted"),
            models.Index(fields=["claim_stem"], condition=~Q(claim_stem=""), name="job_by_claim_stem"),
            models.Index(fields=["parent", "id"], name="job_by_parent"),
            models.Index(fields=["diagnosis"], condition=Q(diagnosis__isnull=False), name="job_by_verdict"),
            models.Index(fields=["deleted_at"], condition=Q(deleted_at__isnull=False), name="job_deleted"),
            models.Index(
                fields=["finished_at"],
                condition=Q(finished_at__isnull=False, logs_expired=False),
                name="job_with_logs",
            ),
            models.Index(
                fields=["finished_at"],
                condition=Q(finished_at__isnull=False, deleted_at__isnull=True),
                name="job_in_history",
            ),
        ]

    def manifest(self) -> JobManifest:
        metadata: ObjectMeta = {"name": self.name, "namespace": self.namespace}
        for key in ("labels", "annotations"):
            if value := getattr(self, key):
                metadata[key] = value
        return {"apiVersion": API_VERSION, "kind": "Job", "metadata": metadata, "spec": self.spec}


class Eviction(models.Model):
    """One decision to evict pods of a job. Its pods are those that the cluster did not refuse to evict."""

    id = models.UUIDField(primary_key=True)
    job = models.ForeignKey(Job, on_delete=models.CASCADE)
    at = models.DateTimeField()
    cause = models.CharField(max_length=16)
    for_job = models.UUIDField(null=True)
    for_name = models.CharField(max_length=63)
    message = models.TextField()


class Pod(models.Model):
    id = models.UUIDField(primary_key=True)
    job = models.ForeignKey(Job, on_delete=models.CASCADE, related_name="pods")
    task = models.CharField(max_length=63)
    index = models.IntegerField()
    attempt = models.IntegerField()
    placement = models.IntegerField()
    node = models.CharField(max_length=253)
    request = models.JSONField()
    placed_at = models.DateTimeField()
    phase = models.CharField(max_length=16, choices=[(each.value, each.value) for each in PodPhase])
    uid = models.CharField(max_length=64)
    exit_code = models.IntegerField(null=True)
    reason = models.TextField()
    message = models.TextField()
    restarts = models.IntegerField()
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    fate = models.CharField(max_length=16)
    dismissal = models.CharField(max_length=16)
    gone = models.BooleanField()
    eviction = models.ForeignKey(Eviction, models.DO_NOTHING, null=True, db_constraint=False, db_index=False)
    protected_until = models.DateTimeField(null=True)
    dismissed_at = models.DateTimeField(null=True)
    stuck_since = models.DateTimeField(null=True)
    ready = models.BooleanField()
    restarted_at = models.DateTimeField(null=True)
    troubled_since = models.DateTimeField(null=True)
    held = models.BooleanField()
    answered = models.BooleanField()
    output = models.TextField(db_default="")
    name = models.CharField(max_length=253, db_default="")
    stop_cause = models.TextField(db_default="")
    ungated_spec = models.JSONField(null=True)
    devices = models.JSONField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["job"], condition=Q(gone=False), name="pod_in_cluster"),
            models.Index(fields=["eviction"], condition=Q(eviction__isnull=False), name="pod_by_eviction"),
        ]


class BindRequest(models.Model):
    """A placed pod for the binder to create or bind. It goes once the pod is seen, refused or dismissed."""

    pod = models.OneToOneField(Pod, on_delete=models.CASCADE, primary_key=True)


class Reference(models.Model):
    """A Secret or ConfigMap that a job uses, under a name that Batchyard could give to another job's."""

    job = models.ForeignKey(Job, on_delete=models.CASCADE, related_name="references")
    target = models.CharField(max_length=330, db_index=True)  # NAMESPACE/KIND/NAME
    has_other_authors = models.BooleanField(db_default=False)  # so not even its owner's may be given to it


class Dependency(models.Model):
    """One entry of the `after` of a job or flow. It outlives its target. See `dependencies`."""

    waiter = models.UUIDField(db_index=True)
    waiter_kind = models.CharField(max_length=8)
    target = models.UUIDField()
    kind = models.CharField(max_length=8)  # this and the name are the target's
    name = models.CharField(max_length=63)
    condition = models.CharField(max_length=8)  # the entry's `when`
    outcome = models.CharField(max_length=16)  # the phase in which the target first ended, or `Deleted`

    class Meta:
        indexes = [models.Index(fields=["target"], condition=Q(outcome=""), name="dependency_open")]


class Snapshot(models.Model):
    """A folder of code, stored once for all who have sent it."""

    digest = models.CharField(primary_key=True, max_length=71)  # of the archive
    key = models.CharField(max_length=64)  # the archive's name in the storage
    files = models.IntegerField()
    size = models.BigIntegerField()  # of its files
    archive_size = models.BigIntegerField()
    used_at = models.DateTimeField(db_index=True)


class Upload(models.Model):
    """That a user has sent a snapshot, and so may run it."""

    user = models.ForeignKey(User, on_delete=models.CASCADE, db_index=False)
    snapshot = models.ForeignKey(Snapshot, on_delete=models.CASCADE)
    name = models.CharField(max_length=100)  # of the folder
    sent_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "snapshot"], name="upload_once")]


class Artifacts(models.Model):
    """What has been kept of one pod's files. See `files.artifacts`."""

    pod = models.OneToOneField(Pod, on_delete=models.CASCADE, primary_key=True)
    job = models.ForeignKey(Job, on_delete=models.CASCADE)
    key = models.CharField(max_length=100, default="")  # empty while nothing is stored
    is_final = models.BooleanField(default=False)
    files = models.IntegerField(default=0)
    size = models.BigIntegerField(default=0)
    problem = models.TextField(default="")
    has_loss = models.BooleanField(default=False)  # the problem is more than a path that was never written

    class Meta:
        indexes = [models.Index(fields=["job"], condition=Q(is_final=False), name="artifacts_open")]


class JobEvent(models.Model):
    job = models.ForeignKey(Job, on_delete=models.CASCADE, related_name="events")
    at = models.DateTimeField()
    type = models.CharField(max_length=32)
    message = models.TextField()


class OutboxEvent(models.Model):
    """A child has changed. It is stored with the change, and deleted when the parent has taken it in."""

    parent = models.CharField(max_length=64, db_index=True)
    child = models.UUIDField()

    class Meta:
        db_table = "jobs_notice"
