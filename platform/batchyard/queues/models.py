from django.db import models


class Declared(models.Model):
    """An object that an admin declares in a manifest, which is kept as admitted."""

    name = models.CharField(max_length=253, unique=True)
    manifest = models.JSONField()
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        abstract = True


class Queue(Declared):
    status = models.JSONField(default=dict)  # the scheduler's figures


class PriorityClass(Declared):
    pass


class Policy(models.Model):
    """One row. Edits to queues take turns on it, and the scheduler polls it to learn of them."""

    revision = models.BigIntegerField(default=0)
