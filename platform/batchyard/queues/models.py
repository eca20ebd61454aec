from uuid import uuid4

from django.contrib.auth.models import Group
from django.db import models

from batchyard.accounts.models import User

ROLES = ("viewer", "submitter", "admin")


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


class Reservation(Declared):
    end = models.DateTimeField(db_index=True)
    # If a queue's admin made it: the queue out of whose `deserved` it comes.
    within = models.CharField(max_length=63, default="")


class Room(models.Model):
    """Where the scheduler keeps a reservation that has not ended. No edit locks it."""

    reservation = models.CharField(primary_key=True, max_length=253)
    nodes = models.JSONField()  # amounts by node
    risk = models.TextField()  # why it may not be kept whole


class Spending(models.Model):
    """What has been used of a budget in its present period. Times are seconds since 1970."""

    queue = models.CharField(max_length=63)
    username = models.CharField(max_length=150)  # empty for all users together
    resource = models.CharField(max_length=317)
    start = models.FloatField()
    end = models.FloatField()
    seconds = models.FloatField(default=0)  # times the amount
    spent_at = models.FloatField(null=True)
    announced = models.CharField(max_length=16, default="")  # the last event that webhooks were sent

    class Meta:
        constraints = [models.UniqueConstraint(fields=["queue", "username", "resource"], name="one_account")]


class QueueRole(models.Model):
    """A named set of memberships, which a manifest declares. See `teams.queue_roles`."""

    name = models.CharField(max_length=253, unique=True)
    queue = models.ForeignKey(Queue, on_delete=models.CASCADE, related_name="+")
    role = models.CharField(max_length=16)
    metadata = models.JSONField()  # as admitted


class Membership(models.Model):
    """The role of a user or of a group, in a queue and all below it."""

    queue = models.ForeignKey(Queue, on_delete=models.CASCADE, related_name="memberships")
    user = models.ForeignKey(User, on_delete=models.CASCADE, null=True, related_name="memberships")
    group = models.ForeignKey(Group, on_delete=models.CASCADE, null=True, related_name="memberships")
    role = models.CharField(max_length=16)
    queue_role = models.ForeignKey(QueueRole, on_delete=models.SET_NULL, null=True, related_name="+")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["queue", each], name=f"one_role_for_a_{each}")
            for each in ("user", "group")
        ]

    @property
    def holder(self) -> str:
        return f"user {self.user}" if self.user else f"group {self.group}"


class PastQueue(models.Model):
    """Made when a queue is deleted or moved. Its columns are those of `history.QueuePeriod`."""

    name = models.CharField(max_length=63)
    deleted_at = models.DateTimeField(null=True)
    holders = models.JSONField()

    @property
    def key(self) -> str:
        return f"~{self.pk}"  # no queue's name holds a tilde


class Revision(models.Model):
    """One row. Every edit of queues, classes or reservations gives it a new value, which readers poll."""

    value = models.UUIDField(default=uuid4)


class Figures(models.Model):
    """The scheduler's figures for a queue, or under the empty name for the cluster. No edit locks them."""

    queue = models.CharField(primary_key=True, max_length=253)
    status = models.JSONField()
