"""The users that stand for the cluster's objects. Nobody can log in as one: no person's name has a colon."""

from django.contrib.auth.hashers import make_password

from batchyard.accounts.models import User

_PREFIX = "namespace:"
_CLUSTER = "cluster:objects"


def user_for(namespace: str) -> User:
    """Cluster-scoped objects act as a site admin who owns nothing, and so has no row."""
    if not namespace:
        return User(username=_CLUSTER, is_superuser=True)
    defaults = {"is_active": False, "password": make_password(None)}
    return User.objects.get_or_create(username=username_for(namespace), defaults=defaults)[0]


def username_for(namespace: str) -> str:
    return _PREFIX + namespace if namespace else _CLUSTER


def namespace_of(username: str) -> str:
    """Empty for a person."""
    return username.removeprefix(_PREFIX) if username.startswith(_PREFIX) else ""


def is_disabled(user: User) -> bool:
    """A namespace's user is inactive only to keep it from logging in."""
    return not (user.is_active or namespace_of(user.username))
