from django.conf import settings
from django.db import models
from django.utils import timezone


class Receipt(models.Model):
    """Records that a form was sent. See receipts.py."""

    key = models.CharField(primary_key=True, max_length=64)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    answer = models.BinaryField(null=True)  # encrypted, and null until the view has returned
