"""Groups as manifests, and deleting a group, which takes its roles away."""

from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

from django.contrib.auth.models import Group
from django.db import transaction
from django.db.models import QuerySet

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.groups import add_member, create_group, groups_for, remove_member
from batchyard.accounts.models import GroupMetadata, User
from batchyard.accounts.services import require_admin
from batchyard.core.bulk import chunks
from batchyard.core.errors import Conflict, NotFound
from batchyard.core.seen import check_seen, state_digest
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import API_VERSION, Admitted, Applied, Stored, action_between
from batchyard.teams import memberships
from batchyard.teams.spec import GroupManifest


def with_manifests(groups: QuerySet[Group]) -> QuerySet[Group]:
    """Loads at once all that `manifest_of` reads."""
    return groups.select_related("metadata").prefetch_related("user_set", "identities")


def manifest_of(group: Group) -> GroupManifest:
    """It leaves out the members whom sign-on has put in the group, who are the provider's to remove."""
    from_sign_on = {each.user_id for each in group.identities.all()}
    members = sorted(each.username for each in group.user_set.all() if each.pk not in from_sign_on)
    metadata: Any = {"name": group.name} | (group.metadata.content if hasattr(group, "metadata") else {})
    return {"apiVersion": API_VERSION, "kind": "Group", "metadata": metadata, "spec": {"members": members}}


def stored_groups(user: User, names: Collection[str] | None) -> Iterator[Stored]:
    if user.is_superuser:
        groups = with_manifests(groups_for(user))
        for group in groups if names is None else groups.filter(name__in=names):
            yield Stored(manifest_of(group), remove=partial(delete_group, user, group))


@transaction.atomic
def apply_groups(user: User, batch: list[Admitted[GroupManifest]]) -> list[Applied]:
    require_admin(user, "manage groups")
    return [_apply_group(user, each) for each in batch]


def existing_users(names: Field) -> list[User]:
    """Warns of the others. To keep rights for a name would give them to whoever first logs in with it."""
    places = {each.text(): each for each in names.items()}
    users = [user for some in chunks(places, 900) for user in User.objects.filter(username__in=some)]
    for name in sorted(places.keys() - {each.username for each in users}):
        places[name].warn(
            f"there is no user {name} yet, so the name is left out; apply this again when there is"
        )
    return users


def _apply_group(user: User, admitted: Admitted[GroupManifest]) -> Applied:
    group = Group.objects.select_for_update(no_key=True).filter(name=admitted.name).first()
    before = manifest_of(group) if group else None
    if group is None:
        try:
            group = create_group(user, Field({"name": admitted.name}))
        except Conflict as refusal:
            raise Conflict(admitted.origin["metadata"]["name"].problem(refusal.problems[0].message)) from None
    had = set(before["spec"]["members"]) if before else set()
    for member in existing_users(admitted.origin["spec"]["members"]):
        if member.username not in had:
            add_member(user, group, Field({"user": member.username}))
    for name in sorted(had - set(admitted.manifest["spec"]["members"])):
        remove_member(user, group, User.objects.get(username=name))
    old, new = (
        {key: value for key, value in each["metadata"].items() if key != "name"} if each else {}
        for each in (before, admitted.manifest)
    )
    if old != new:
        GroupMetadata.objects.update_or_create(group=group, defaults={"content": new})
        audit(user.username, AuditedChange("change", "Group", group.name, "", old, new))
    return Applied("Group", group.name, action_between(before, manifest_of(Group.objects.get(pk=group.pk))))


def group_state(group: Group) -> str:
    """Who would lose which roles with the group."""
    members, roles = group.user_set.values_list("pk", flat=True), group.memberships.values_list("pk", "role")
    return state_digest(sorted(members), sorted(roles))


@transaction.atomic
def delete_group(user: User, group: Group, seen: str | None = None) -> None:
    """`seen` is the `group_state` when the user was asked."""
    require_admin(user, "manage groups")
    if not Group.objects.select_for_update().filter(pk=group.pk).first():
        raise NotFound(f"the group {group.name} has been deleted")
    check_seen(seen, group_state(group), f"the group {group.name}")
    for membership in group.memberships.all():  # one by one, so that each queue's admins can read of it
        memberships.revoke(user, membership)
    members = sorted(group.user_set.values_list("username", flat=True))
    audit(user.username, AuditedChange("delete", "Group", group.name, before={"members": members}))
    group.delete()
