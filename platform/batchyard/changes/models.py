from django.db import models


class Batch(models.Model):
    """The changes of one write. A single row for them all keeps the scheduler's commits cheap."""

    at = models.DateTimeField()
    entries = models.TextField()  # JSON: a list of `Change`
    position = models.BigIntegerField(null=True, unique=True)  # on PostgreSQL; see `log.number_batches`
