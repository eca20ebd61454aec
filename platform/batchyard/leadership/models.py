from typing import TypedDict
from uuid import uuid4

from django.db import models


class GpuModels(TypedDict):
    present: list[str]
    seen: list[str]  # on any node that the cluster has ever had
    is_autoscaled: bool


class Installation(models.Model):
    """One row. Its id marks our pods, so that installations can share a cluster."""

    uid = models.UUIDField(default=uuid4)
    cluster = models.CharField(max_length=16, default="")  # the back end that its jobs run on
    cluster_id = models.CharField(max_length=64, default="")
    usage = models.JSONField(default=dict)  # queues' past usage
    gpu_models = models.JSONField(null=True)  # a `GpuModels`, once a scheduler has seen the nodes
    # A line for each object that the leader cannot take as it is.
    object_faults = models.JSONField(db_default=[])
    # Why Volcano's objects are not served, although asked for.
    volcano_problem = models.TextField(db_default="")


class Lease(models.Model):
    """One row, which says who schedules. Its times are the database's."""

    holder = models.CharField(max_length=100, default="")
    epoch = models.BigIntegerField(default=0)
    expires_at = models.DateTimeField(null=True)
    problem = models.TextField(default="")  # why the holder decides nothing at present
    watched_at = models.DateTimeField(null=True)  # when a holder last saw the whole cluster
    # On PostgreSQL: the process that serves the holder's renewals, and when the holder stops writing to the
    # cluster unless it has renewed.
    backend_pid = models.IntegerField(null=True)
    commits = models.BigIntegerField(db_default=0)  # of all leaders, so a standby knows when to read the jobs
    sure_until = models.DateTimeField(null=True)


class Query(models.Model):
    """Asks the leader for something that only it can see."""

    # A new `Estimate`; a draft's feasibility; the scheduler's state; and that with what one cycle decides.
    ESTIMATE, DRAFT, STATE, SNAPSHOT = "estimate", "draft", "state", "snapshot"

    kind = models.CharField(max_length=16, db_default=SNAPSHOT)
    draft = models.JSONField(null=True)
    asked_at = models.DateTimeField(auto_now_add=True)
    answer = models.TextField(default="")

    class Meta:
        db_table = "control_inquiry"


class Estimate(models.Model):
    """At most one row, for all askers: the waiting jobs' places in line, if those took long to work out."""

    as_of = models.DateTimeField()
    renew_at = models.DateTimeField()
    line = models.TextField()


class Totals(models.Model):
    """One row: the counters and histograms of every scheduler that has led."""

    series = models.JSONField(default=dict)
