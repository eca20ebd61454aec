from enum import StrEnum

from django.db import models
from django.db.models import Q


class State(StrEnum):
    PENDING = "Pending"
    DELIVERED = "Delivered"
    FAILED = "Failed"


class Delivery(models.Model):
    """Tells a webhook, or by mail the owner, that work has ended. The body is whole, to outlive that work."""

    id = models.UUIDField(primary_key=True)
    webhook = models.CharField(max_length=63)
    event = models.CharField(max_length=32)
    body = models.TextField()
    created_at = models.DateTimeField()
    state = models.CharField(max_length=16, db_default=State.PENDING.value)
    attempts = models.IntegerField(db_default=0)
    error = models.TextField(db_default="")  # of the latest attempt
    attempted_at = models.DateTimeField(null=True)
    due_at = models.DateTimeField(null=True)  # during an attempt: when to take its worker for dead

    class Meta:
        indexes = [
            models.Index(
                fields=["webhook", "due_at", "id"], condition=Q(due_at__isnull=False), name="delivery_due"
            ),
            models.Index(fields=["state", "id"], name="delivery_by_state"),
        ]
