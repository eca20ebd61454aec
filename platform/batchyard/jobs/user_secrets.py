"""Setting and deleting a user's own secrets. The database has only their names and their variables' names.

The cluster is changed before the database, outside any transaction, so a request that broke off can be
repeated.
"""

import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import User, UserSecret
from batchyard.accounts.services import require_admin
from batchyard.cluster import secret_store
from batchyard.cluster.interface import ClusterError
from batchyard.cluster.labels import INSTALLATION_LABEL, OWNER_ANNOTATION
from batchyard.cluster.user_secrets import copy_name, stored_name
from batchyard.core.errors import Conflict, TooLarge, Unavailable
from batchyard.jobs.admission.secrets import secret_name
from batchyard.jobs.models import Job
from batchyard.leadership.models import Installation
from batchyard.manifests.field import Field
from batchyard.manifests.gpu_shares import GPU_RULE, VISIBLE_DEVICES

MOST_SECRETS = 100
MOST_VARIABLES = 100
MOST_BYTES = 64 * 1024
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")


class Saved(NamedTuple):
    secret: UserSecret
    is_new: bool
    dropped: list[str]  # the variables that it had, and has no more


def secrets_of(user: User) -> QuerySet[UserSecret]:
    """A site admin too sees only their own."""
    return UserSecret.objects.filter(owner=user).order_by("name")


def set_secret(user: User, name_field: Field, variables_field: Field) -> Saved:
    """Creates the secret, or replaces all its variables."""
    name, variables = secret_name(name_field), _read_variables(variables_field)
    if secrets_of(user).exclude(name=name).count() >= MOST_SECRETS:
        raise Conflict(f"a user can keep {MOST_SECRETS} secrets; delete one first")
    installation = _installation()
    metadata = {
        "name": stored_name(installation, user.pk, name),
        "namespace": settings.SECRET_NAMESPACE,
        "labels": {INSTALLATION_LABEL: installation},
        "annotations": {OWNER_ANNOTATION: user.username},
    }
    data = {key: b64encode(value).decode() for key, value in variables.items()}
    with _refusals(f"secret {name} cannot be stored"):
        secret_store().write({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
    with transaction.atomic():
        earlier = secrets_of(user).filter(name=name).values_list("variables", flat=True).first() or []
        secret, is_new = UserSecret.objects.update_or_create(
            owner=user, name=name, defaults={"variables": sorted(variables)}
        )
        audit(user.username, AuditedChange("set", "Secret", user.username, after=_audited(secret)))
    return Saved(secret, is_new, sorted(set(earlier) - variables.keys()))


def delete_secret(user: User, secret: UserSecret) -> None:
    """Deletes the copies that jobs have too. A running container keeps its variables."""
    placed = Job.objects.filter(owner=secret.owner_id).exclude(auxiliary="")
    copies = [
        (namespace, copy_name(key))
        for key, namespace, names in placed.values_list("id", "namespace", "spec__secrets")
        if secret.name in (names or ())
    ]
    stored = settings.SECRET_NAMESPACE, stored_name(_installation(), secret.owner_id, secret.name)
    with _refusals(f"secret {secret.name} cannot be deleted"):
        secret_store().delete([stored, *copies])
    with transaction.atomic():
        audit(
            user.username, AuditedChange("delete", "Secret", secret.owner.username, before=_audited(secret))
        )
        secret.delete()


def delete_secrets_of(user: User, owner: User) -> int:
    require_admin(user, "delete another user's secrets")
    for secret in (found := list(secrets_of(owner))):
        delete_secret(user, secret)
    return len(found)


def _read_variables(field: Field) -> dict[str, bytes]:
    """No error here repeats what was given, since a value may stand where a name should."""
    given = field.value
    if not (isinstance(given, dict) and 0 < len(given) <= MOST_VARIABLES):
        field.fail(f"must be from 1 to {MOST_VARIABLES} variables, each with a name and a value")
    for number, (key, value) in enumerate(given.items(), 1):
        if not (isinstance(key, str) and _VARIABLE.fullmatch(key)):
            rule = "at most 128 letters, digits and '_', and no digit first"
            field.fail(f"the name of variable {number} is not valid: use {rule}")
        if key == VISIBLE_DEVICES:
            field[key].fail(f"cannot be in a secret: {GPU_RULE}")
        if not isinstance(value, str) or "\0" in value:
            field[key].fail("must be text without a NUL character")
    # A value in base64 that is given alone reads as a name and its padding, and names are stored.
    if not any(value.strip("=") for value in given.values()):
        field.fail("has no value; give each variable as NAME=value")
    variables = {key: value.encode() for key, value in given.items()}
    if sum(len(key) + len(value) for key, value in variables.items()) > MOST_BYTES:
        raise TooLarge(field.problem(f"are larger than the limit of {MOST_BYTES // 1024} KiB"))
    return variables


@contextmanager
def _refusals(outcome: str) -> Iterator[None]:
    try:
        yield
    except ClusterError as error:
        if error.is_transient:
            raise Unavailable(f"{outcome} at present: {error}") from None
        raise Conflict(f"{outcome}: {error}. An operator can look into it with `batchyard doctor`") from None


def _installation() -> str:
    return str(Installation.objects.values_list("uid", flat=True).get())


def _audited(secret: UserSecret) -> dict[str, object]:
    return {"name": secret.name, "variables": secret.variables}
