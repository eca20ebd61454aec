from uuid import uuid4

from django.db import models


class Declared(models.Model):
    """An object that an admin declares in a manifest, which is kept as admitted."""

    name = models.CharField(max_length=253, unique=True)
    manifest = models.JSONField()
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        abstract = True


class Queue(Declared):
    pass


class PriorityClass(Declared):
    pass


class Revision(models.Model):
    """One row. Every edit of queues or priority classes gives it a new value, which readers poll."""

    value = models.UUIDField(default=uuid4)


class Figures(models.Model):
    """The scheduler's figures for a queue, or under the empty name for the cluster. No edit locks them."""

    queue = models.CharField(primary_key=True, max_length=253)
    status = models.JSONField()
