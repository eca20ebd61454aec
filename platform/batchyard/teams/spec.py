"""The models of an admitted Group and an admitted QueueRole."""

from typing import Literal

from batchyard.manifests.model import Model, ObjectMeta

RoleName = Literal["viewer", "submitter", "admin"]


class GroupSpec(Model):
    """Who is in a group."""

    members: list[str]
    """All the users in the group, apart from those whom single sign-on has put there."""


class GroupManifest(Model):
    """A Group as admitted, with its defaults filled."""

    apiVersion: str
    """Always `batchyard.io/v1`."""
    kind: Literal["Group"]
    """The kind of manifest."""
    metadata: ObjectMeta
    """The name may hold capitals and spaces, so that it can be that of a sign-on provider's group."""
    spec: GroupSpec
    """The members."""


class QueueRoleSpec(Model):
    """One role in one queue, and who is given it."""

    queue: str
    """The role applies to this queue and to all below it."""
    role: RoleName
    """What the holders may do."""
    users: list[str]
    """The users who are given the role."""
    groups: list[str]
    """The groups whose members are given the role."""


class QueueRoleManifest(Model):
    """A QueueRole as admitted, with its defaults filled."""

    apiVersion: str
    """Always `batchyard.io/v1`."""
    kind: Literal["QueueRole"]
    """The kind of manifest."""
    metadata: ObjectMeta
    """The name is unique. The one named `QUEUE:ROLE` holds the roles that were given without a manifest."""
    spec: QueueRoleSpec
    """The role and its holders."""
