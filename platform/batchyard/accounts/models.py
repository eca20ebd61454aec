from django.contrib.auth.models import AbstractUser
from django.db import models


class User(AbstractUser):
    """A site admin is a superuser."""


class Token(models.Model):
    """Only a digest is stored. A token is 256 random bits, so a fast hash is enough."""

    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(auto_now_add=True)


class AuditEntry(models.Model):
    """It holds names and no references, so that it outlives what it tells of."""

    at = models.DateTimeField()
    who = models.CharField(max_length=200)
    action = models.CharField(max_length=32)
    kind = models.CharField(max_length=32)
    name = models.CharField(max_length=300)
    queue = models.CharField(max_length=63)
    before = models.JSONField(null=True)
    after = models.JSONField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=[each, "id"], name=f"audit_by_{each}") for each in ("queue", "name", "who")
        ]
