"""Columns named after a resource are in the units of `measures`. Times are seconds since 1970."""

from typing import Any

from django.db import models
from django.db.models import Q, Sum

from batchyard.accounts.models import User
from batchyard.jobs.models import Job, Pod
from batchyard.reports.measures import MEASURES

NODE_STATES = ("Ready", "Cordoned", "NotReady")
MINUTE, HOUR, DAY = GRAINS = (60, 3600, 86400)
SUMS: list[Any] = [Sum(each) for each in MEASURES]


class Node(models.Model):
    """A node as the scheduler last saw it."""

    id = models.CharField(primary_key=True, max_length=253)  # its name
    state = models.CharField(max_length=16)
    gpu = models.BigIntegerField()
    cpu = models.BigIntegerField()
    memory = models.BigIntegerField()
    gpu_taken = models.BigIntegerField()  # by any scheduler's pods
    cpu_taken = models.BigIntegerField()
    memory_taken = models.BigIntegerField()
    allocatable = models.JSONField()
    used = models.JSONField()  # by our pods, or promised to them
    others = models.JSONField()  # by other schedulers' pods
    taints = models.JSONField()
    labels = models.JSONField()


class Capacity(models.Model):
    """One row: the sum of the nodes."""

    states = models.JSONField(default=dict)  # how many nodes are in each
    resources = models.JSONField(default=dict)  # for each: allocatable, used, others and free
    groupings = models.JSONField(default=list)  # the labels that divide the nodes into a few groups


class Avoidance(models.Model):
    """A node on which one user's jobs keep failing. The row outlasts `until`, so that the time can double."""

    node = models.CharField(max_length=253)
    owner = models.ForeignKey(User, models.CASCADE, related_name="+")
    failures = models.IntegerField()  # jobs in a row
    times = models.IntegerField()  # that the node has been avoided, with no good run in between
    since = models.DateTimeField()
    until = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["node", "owner"], name="one_avoidance")]


class Charge(models.Model):
    """A charge outlives its queue and its user, so it holds their names."""

    queue = models.CharField(max_length=63)
    owner = models.ForeignKey(User, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+")
    username = models.CharField(max_length=150)
    gpu = models.BigIntegerField()
    cpu = models.BigIntegerField()
    memory = models.BigIntegerField()

    class Meta:
        abstract = True


class Meter(Charge):
    """How much of a pod's time is in the buckets: none, all up to the clock, or all."""

    WAITING, RUNNING, SETTLED = range(3)

    pod = models.OneToOneField(Pod, models.CASCADE, primary_key=True)
    state = models.SmallIntegerField()

    class Meta:
        indexes = [models.Index(fields=["state"], condition=Q(state__lt=2), name="meter_open")]


class Bucket(Charge):
    """Amounts times seconds, in one minute, hour or day. Each grain holds the whole of the use."""

    grain = models.IntegerField()
    start = models.BigIntegerField()
    gpu_lost = models.BigIntegerField(db_default=0)  # the part of `gpu` that went to pods that were evicted
    gpu_measured = models.BigIntegerField(db_default=0)  # the part for which there were readings
    gpu_used = models.BigIntegerField(db_default=0)  # and how much of that part was really used

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["grain", "start", "queue", "owner"], name="one_bucket")
        ]


class IdleHour(models.Model):
    """The GPU-seconds that were free while jobs waited for GPUs."""

    start = models.BigIntegerField(primary_key=True)
    gpu = models.BigIntegerField()


class Clock(models.Model):
    """One row, whose lock is held by whoever writes meters or buckets."""

    at = models.BigIntegerField(default=0)  # running meters are counted up to here
    complete_at = models.BigIntegerField(null=True)  # when no pod was last left to count


class JobUse(models.Model):
    """What a job's pods really use, as Prometheus tells it. See `use` for the lists in it."""

    job = models.OneToOneField(Job, models.CASCADE, primary_key=True, related_name="+")
    at = models.DateTimeField(db_index=True)  # of the last reading
    latest = models.JSONField()
    peaks = models.JSONField()
    start = models.BigIntegerField()  # of the history
    step = models.IntegerField()  # the seconds for which each point of the history stands
    sums = models.JSONField()  # for each figure, the sum and the count of this step's readings
    history = models.JSONField()
    idle_since = models.DateTimeField(null=True)
    warned_at = models.DateTimeField(null=True)  # about the present idle time


class NodeGpus(models.Model):
    """The last readings of a node's GPUs. Each is a `use.GpuReading`."""

    node = models.CharField(primary_key=True, max_length=253)
    gpus = models.JSONField()
