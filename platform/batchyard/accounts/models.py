from enum import StrEnum

from django.contrib.auth.models import AbstractUser, Group
from django.db import models
from django.utils import timezone
from django.utils.crypto import salted_hmac


class User(AbstractUser):
    """A site admin is a superuser."""

    # Raising it ends the user's sessions.
    session_epoch = models.PositiveIntegerField(default=0, db_default=0)

    @property
    def uses_sign_on(self) -> bool:
        return hasattr(self, "identity")

    def get_session_auth_hash(self) -> str:
        """Django ends a session whose stored copy of this differs."""
        of_password = super().get_session_auth_hash()
        if not self.session_epoch:
            return of_password
        return salted_hmac(f"session epoch {self.session_epoch}", of_password, algorithm="sha256").hexdigest()


class GroupMetadata(models.Model):
    """The labels and annotations of a group that a manifest has declared."""

    group = models.OneToOneField(Group, on_delete=models.CASCADE, primary_key=True, related_name="metadata")
    content = models.JSONField()


class Scope(StrEnum):
    ALL = "all"  # that the token's user may do
    METRICS = "metrics"


class Token(models.Model):
    """Only a digest is stored. A token is 256 random bits, so a fast hash is enough."""

    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True)
    scope = models.CharField(max_length=16, default=Scope.ALL.value, db_default=Scope.ALL.value)
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField(null=True)
    last_used_at = models.DateTimeField(null=True)

    @property
    def is_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()


class Identity(models.Model):
    """Who a user is at a sign-on provider, and what it has given them: only that may it take away."""

    user = models.OneToOneField(User, on_delete=models.CASCADE, related_name="identity")
    issuer = models.CharField(max_length=500)
    subject = models.CharField(max_length=255)
    groups = models.ManyToManyField(Group, related_name="identities")
    gave_admin = models.BooleanField(default=False)
    groups_known_at = models.DateTimeField(null=True)  # when the provider last told them

    class Meta:
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="one_user_for_a_subject")]


class AuditEntry(models.Model):
    """An entry holds names and no references, so that it outlives the objects that it is about."""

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


class StoredAnswer(models.Model):
    """The answer to a request that had an Idempotency-Key. See `api/idempotency.py`."""

    key = models.CharField(primary_key=True, max_length=64)
    content = models.BinaryField()  # encrypted
    created_at = models.DateTimeField(default=timezone.now, db_index=True)


class DeviceLogin(models.Model):
    """A command line that waits to be logged in through the browser. See `device_logins`."""

    digest = models.CharField(max_length=64, unique=True)  # of the device code
    user_code = models.CharField(max_length=9, unique=True)
    machine = models.CharField(max_length=64)  # as it names itself
    address = models.CharField(max_length=64, db_index=True)
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)
    user = models.ForeignKey(User, on_delete=models.CASCADE, null=True, related_name="+")  # who has decided
    is_approved = models.BooleanField(default=False)


class UserSecret(models.Model):
    """That a user has a secret. Its values are in the cluster: see `cluster.user_secrets`."""

    owner = models.ForeignKey(User, on_delete=models.PROTECT, related_name="secrets", db_index=False)
    name = models.CharField(max_length=63)
    variables = models.JSONField()  # their names
    created_at = models.DateTimeField(auto_now_add=True)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        verbose_name = "secret"
        constraints = [models.UniqueConstraint(fields=["owner", "name"], name="secret_name")]
