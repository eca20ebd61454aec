"""Admits and stores manifests of any kind, as `POST apply/` and the editor send them."""

from collections.abc import Iterable
from pkgutil import resolve_name

from django.db import transaction

from batchyard.accounts.models import User
from batchyard.core.errors import Problem, TooLarge
from batchyard.jobs.hooks import hooks_for
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import Admitted, Applied, admit_all, warnings_of
from batchyard.manifests.limits import MAX_JOBS
from batchyard.manifests.registry import MANIFEST_KINDS


def admit_request(user: User, origins: list[Field], kinds: Iterable[str]) -> list[Admitted]:
    """Admits the manifests that a user has sent together, by whichever route."""
    jobs = sum(isinstance(each.value, dict) and each.value.get("kind") == "Job" for each in origins)
    if jobs > MAX_JOBS:
        raise TooLarge(f"one request takes at most {MAX_JOBS:,} jobs, not {jobs:,}")
    return admit_all(origins, kinds, hooks_for(user))


def apply_manifests(
    user: User, origins: list[Field], dry_run: bool = False
) -> tuple[list[Applied], list[Problem]]:
    """All or nothing. Kinds are stored in an order that lets a job precede its queue in the file."""
    stores = {name: kind.store for name, kind in MANIFEST_KINDS.items() if kind.store}
    admitted = admit_request(user, origins, stores)
    manifests = [each.manifest for each in admitted]
    admitted = [each._replace(sent_with=manifests) for each in admitted]
    results: dict[int, Applied] = {}
    with transaction.atomic():
        for name, store in stores.items():
            if batch := [each for each in admitted if each.kind == name]:
                results |= zip(map(id, batch), resolve_name(store)(user, batch), strict=True)
        transaction.set_rollback(dry_run)
    applied = [results[id(each)] for each in admitted]
    if dry_run:
        applied = [each._replace(id=None) if each.action == "created" else each for each in applied]
    return applied, warnings_of(admitted)
