"""Creating and changing users. None is ever deleted, since jobs keep their owner."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from axes.utils import reset as forget_failed_logins
from django.contrib.auth import password_validation
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import Identity, Scope, User
from batchyard.accounts.names import look_alike
from batchyard.accounts.services import require_admin
from batchyard.accounts.tokens import revoke_all, revoke_audited
from batchyard.core.errors import Conflict, Problem
from batchyard.manifests.field import Field

SHORTEST_PASSWORD = 10


def users_for(user: User) -> QuerySet[User]:
    require_admin(user, "manage users")
    return User.objects.select_related("identity").prefetch_related("groups")


def create_user(user: User, arguments: Field) -> User:
    """Takes `username`, and perhaps `email`, `admin` and `password`."""
    require_admin(user, "manage users")
    new = User(username=read_username(arguments.only("username", "email", "admin", "password")["username"]))
    new.set_unusable_password()
    with saving(user.username, new):
        _fill(new, arguments)
    return new


def read_username(field: Field) -> str:
    name = _clean(field.holding(User.normalize_username(field.required().text())), "username")
    if not name.strip("."):  # it could not stand in a URL
        field.fail("must hold more than dots")
    return name


@transaction.atomic
def change_user(user: User, target: User, arguments: Field) -> User:
    """Takes any of `email`, `admin`, `active` and `password`."""
    require_admin(user, "manage users")
    arguments.only("email", "admin", "active", "password")
    admins = lock_admins()
    target = User.objects.select_for_update(no_key=True).get(pk=target.pk)
    with saving(user.username, target):
        _fill(target, arguments)
        if admins == [target.pk] and not (target.is_superuser and target.is_active):
            raise Conflict(f"{target.username} is the last active site admin; make another one first")
    if arguments["admin"]:
        Identity.objects.filter(user=target).update(gave_admin=False)
    return target


@transaction.atomic
def change_own_password(user: User, password: Field) -> User:
    """The caller has checked the present one."""
    user = User.objects.select_for_update(no_key=True).get(pk=user.pk)
    with saving(user.username, user):
        _set_password(user, password)
    return user


def lock_admins() -> list[int]:
    """Two admins who remove each other at once must not both succeed."""
    admins = User.objects.select_for_update(no_key=True).filter(is_superuser=True, is_active=True)
    return list(admins.order_by("pk").values_list("pk", flat=True))


def user_named_like(name: str) -> str | None:
    return look_alike(name, User.objects.values_list("username", flat=True))


def require_free_name(name: str) -> None:
    if taken := user_named_like(name):
        raise Conflict(Problem(f"there is a user {taken} already", field="username"))


def end_access(who: str, user: User) -> None:
    """Ends the user's sessions and revokes their tokens. The caller saves the user."""
    user.session_epoch += 1
    revoke_all(who, user)


@contextmanager
def saving(who: str, user: User) -> Iterator[None]:
    """Stores and audits what the block does to the user."""
    before, password = audited(user) if user.pk else None, user.password
    with transaction.atomic():
        yield
        if before is None:
            lock_admins()  # it also keeps two new users from taking one name
            require_free_name(user.username)
        elif before["active"] != user.is_active:  # enabling too, which then revives nothing
            end_access(who, user)
        elif before["admin"] and not user.is_superuser:
            revoke_audited(who, user.tokens.filter(scope=Scope.METRICS))
        user.save()
        audit(
            who,
            AuditedChange("change" if before else "create", "User", user.username, "", before, audited(user)),
        )
        if user.password != password and user.has_usable_password():
            note_new_password(who, user.username)


def note_new_password(who: str, username: str) -> None:
    audit(who, AuditedChange("set password", "User", username, after={}))
    forget_failed_logins(username=username)


def audited(user: User) -> dict[str, Any]:
    return {"email": user.email, "admin": user.is_superuser, "active": user.is_active}


def _fill(user: User, arguments: Field) -> None:
    user.is_superuser = arguments["admin"].boolean(user.is_superuser)
    user.is_active = arguments["active"].boolean(user.is_active)
    if arguments["email"]:
        user.email = _clean(arguments["email"], "email")
    if arguments["password"]:
        _set_password(user, arguments["password"])


def _set_password(user: User, password: Field) -> None:
    if user.uses_sign_on:  # or being removed at the provider would not keep them out
        password.fail(f"{user.username} logs in by single sign-on, and cannot have a password")
    check_password(password, user)
    user.set_password(password.text())


def check_password(password: Field, user: User | None = None) -> None:
    checks: list[Any] = [
        password_validation.MinimumLengthValidator(SHORTEST_PASSWORD),
        password_validation.CommonPasswordValidator(),
        password_validation.UserAttributeSimilarityValidator(),
    ]
    if len(password.text()) > 1000:
        password.fail("must be at most 1,000 characters")
    try:
        password_validation.validate_password(password.text(), user, checks)
    except ValidationError as error:
        password.fail(error.messages[0])


def _clean(field: Field, column: str) -> str:
    described: Any = User._meta.get_field(column)
    try:
        return str(described.clean(field.text(), None))
    except ValidationError as error:
        field.fail(error.messages[0])
