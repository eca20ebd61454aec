from django.db import models
from django.db.models import Q


class CustomObject(models.Model):
    """What has been done for one object. The row lasts as long as the object, so nothing runs twice."""

    uid = models.CharField(primary_key=True, max_length=64)
    resource = models.CharField(max_length=100)  # such as batchyard.io/v1/jobs
    kind = models.CharField(max_length=32)
    namespace = models.CharField(max_length=63)  # empty for a cluster-scoped object
    name = models.CharField(max_length=253)
    cluster = models.CharField(max_length=64)
    created_at = models.DateTimeField()  # of the object

    version = models.CharField(max_length=64, default="")  # of the object, when it was last tried
    applied = models.JSONField(null=True)  # the object without metadata and status, as last accepted
    reason = models.CharField(max_length=32, default="")  # why that version was refused, if it was
    message = models.TextField(default="")
    is_final = models.BooleanField(default=False)  # whether only an edit can lift the refusal
    warnings = models.JSONField(default=list)

    target = models.CharField(max_length=253, default="")  # the id of what it made, or a queue's name
    took_over = models.BooleanField(default=False)  # the target was there before, so it outlives the object
    final_phase = models.CharField(max_length=16, default="")  # of a job or flow, which may be deleted first
    is_served = models.BooleanField(default=True)  # false while objects of its kind cannot be read
    is_deleted = models.BooleanField(default=False)  # the object has gone, and its target cannot go yet

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["target", "kind"], condition=~Q(target=""), name="one_object")
        ]
        indexes = [
            models.Index(fields=["resource", "namespace", "name"], name="object_by_name"),
            models.Index(fields=["target"], name="object_by_target"),
        ]

    def __str__(self) -> str:
        return f"{self.kind} object {'/'.join(filter(None, (self.namespace, self.name)))}"

    @property
    def qualified_plural(self) -> str:
        """The name of its CRD, which kubectl takes too."""
        group, _, plural = self.resource.split("/")
        return f"{plural}.{group}"

    @property
    def kubectl_arguments(self) -> str:
        return f"{self.qualified_plural} {self.name}" + (f" -n {self.namespace}" if self.namespace else "")


class TargetChange(models.Model):
    """An object's job, flow or schedule has changed. No row is updated, so no writer waits for another."""

    target = models.CharField(max_length=36)
    final_phase = models.CharField(max_length=16)
