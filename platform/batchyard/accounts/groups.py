"""Groups and their members."""

from django.contrib.auth.models import Group
from django.db import transaction
from django.db.models import Count, QuerySet

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import Identity, User
from batchyard.accounts.names import look_alike
from batchyard.accounts.services import require_admin
from batchyard.accounts.users import lock_admins
from batchyard.config.login import GROUP_NAME, GROUP_NAME_RULE
from batchyard.core.errors import Conflict
from batchyard.manifests.field import Field


def groups_for(user: User) -> QuerySet[Group]:
    require_admin(user, "manage groups")
    return Group.objects.annotate(size=Count("user"))


@transaction.atomic
def create_group(user: User, arguments: Field) -> Group:
    require_admin(user, "manage groups")
    name = arguments.only("name")["name"].required()
    if not GROUP_NAME.fullmatch(name.text()):
        name.fail(f"must be {GROUP_NAME_RULE}")
    group, is_new = ensure_group(user.username, name.text())
    if not is_new:
        raise Conflict(name.problem(f"there is a group {group.name} already"))
    return group


def ensure_group(who: str, name: str) -> tuple[Group, bool]:
    """A group whose name looks the same is that group."""
    if group := Group.objects.filter(name=name).first():
        return group, False
    lock_admins()  # it keeps two new groups from taking one name
    taken = look_alike(name, Group.objects.order_by("pk").values_list("name", flat=True))
    group, is_new = Group.objects.get_or_create(name=taken or name)
    if is_new:
        audit(who, AuditedChange("create", "Group", name, after={}))
    return group, is_new


@transaction.atomic
def add_member(user: User, group: Group, arguments: Field) -> User:
    """Takes `user`. One whom sign-on had put there stays from now on, whatever the provider says."""
    require_admin(user, "manage groups")
    name = arguments.only("user")["user"].required()
    member = User.objects.select_for_update(no_key=True).filter(username=name.text()).first()
    if member is None:
        name.fail(f"there is no user {name.text()[:150]}")
    if _forget_provider(group, member):
        audit(
            user.username,
            AuditedChange("keep member", "Group", group.name, after={"member": member.username}),
        )
    join(user.username, group, member)
    return member


@transaction.atomic
def remove_member(user: User, group: Group, member: User) -> None:
    require_admin(user, "manage groups")
    _forget_provider(group, member)
    leave(user.username, group, member)


def join(who: str, group: Group, member: User) -> None:
    if User.groups.through.objects.get_or_create(user=member, group=group)[1]:
        audit(who, AuditedChange("add member", "Group", group.name, after={"member": member.username}))


def leave(who: str, group: Group, member: User) -> None:
    if User.groups.through.objects.filter(user=member, group=group).delete()[0]:
        audit(who, AuditedChange("remove member", "Group", group.name, before={"member": member.username}))


def _forget_provider(group: Group, member: User) -> bool:
    return bool(Identity.groups.through.objects.filter(identity__user=member, group=group).delete()[0])
