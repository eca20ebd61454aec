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
    object_faults = models.JSONField(
        db_default=[]
    )  # a line for each object that the leader cannot take as it is
    volcano_problem = models.TextField(
        db_default=""
    )  # why Volcano's objects are not served, although asked for


class Lease(models.Model):
    """One row, which says who schedules. Its times are the database's."""

    holder = models.CharField(max_length=100, default="")
    epoch = models.BigIntegerField(default=0)
    expires_at = models.DateTimeField(null=True)
    problem = models.TextField(default="")  # why the holder decides nothing at present
    watched_at = models.DateTimeField(null=True)  # when a holder last saw the whole cluster


class Query(models.Model):
    """Asks the leader for a job's start estimate, a draft's feasibility or, with neither, a snapshot."""

    job = models.UUIDField(null=True)
    draft = models.JSONField(null=True)
    asked_at = models.DateTimeField(auto_now_add=True)
    answer = models.TextField(default="")

    class Meta:
        db_table = "control_inquiry"


class Totals(models.Model):
    """One row: the counters and histograms of every scheduler that has led."""

    series = models.JSONField(default=dict)
