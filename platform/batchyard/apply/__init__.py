"""Admits and stores manifests of any kind, as `POST apply/` and the editor send them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

from django.db import transaction

from batchyard.accounts.models import User
from batchyard.apply.printouts import Printouts
from batchyard.apply.pruning import Pruner
from batchyard.apply.rounds import in_rounds
from batchyard.apply.stored import manifests_by_identity
from batchyard.core.errors import Invalid, Problem, TooLarge
from batchyard.jobs.hooks import hooks_for
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import Admitted, Applied, admit_all, warnings_of
from batchyard.manifests.limits import MAX_JOBS
from batchyard.manifests.registry import MANIFEST_KINDS

_STORES = {name: kind.store for name, kind in MANIFEST_KINDS.items() if kind.store}


def admit_request(user: User, origins: list[Field], kinds: Iterable[str]) -> list[Admitted]:
    """Admits the manifests that a user has sent together, by whichever route."""
    jobs = sum(isinstance(each.value, dict) and each.value.get("kind") == "Job" for each in origins)
    if jobs > MAX_JOBS:
        raise TooLarge(f"one request takes at most {MAX_JOBS:,} jobs, not {jobs:,}")
    return admit_all(origins, kinds, hooks_for(user))


def give_code(origins: list[Field], code: Mapping[str, Any]) -> None:
    """Writes the code into each manifest that runs jobs and names none."""
    specs = [each["spec"] for each in origins if each["kind"].value in ("Job", "JobTemplate", "JobFlow")]
    for schedule in (each["spec"] for each in origins if each["kind"].value == "CronJob"):
        specs.append((schedule["jobTemplate"] or schedule["flowTemplate"])["spec"])
    if not specs:
        raise Invalid(Problem("has no use, since none of the manifests runs a job", field="code"))
    for spec in specs:
        if spec and not spec["code"]:
            spec.value["code"] = dict(code)


def apply_manifests(
    user: User,
    origins: list[Field],
    dry_run: bool = False,
    prune: Field | None = None,
    with_changes: bool = False,
    before_commit: Callable[[list[Applied], list[Problem]], object] | None = None,
) -> tuple[list[Applied], list[Problem]]:
    """All or nothing. `prune` holds a label selector. `with_changes` fills in `before` and `after`."""
    printouts = Printouts(user, origins)
    admitted = [printouts.addressed(each) for each in admit_request(user, printouts.others, _STORES)]
    sent = [*(each.manifest for each in admitted), *printouts.unchanged_manifests]
    admitted = [each._replace(sent_with=sent) for each in admitted]
    pruner = None if prune is None else Pruner(user, prune, sent)
    with transaction.atomic():
        if pruner:
            pruner.lock()
        applied = _store_and_compare(user, admitted) if with_changes else _store(user, admitted)
        applied = printouts.among(applied)
        if pruner:
            applied += pruner.remove_all_but(applied)
        warnings = [*warnings_of(admitted), *printouts.warnings, *(pruner.warnings if pruner else ())]
        if before_commit:
            before_commit(applied, warnings)
        transaction.set_rollback(dry_run)
    if dry_run:
        applied = [each._replace(id=None) if each.action == "created" else each for each in applied]
    return applied, warnings


def _store(user: User, admitted: Sequence[Admitted]) -> list[Applied]:
    """Kinds are stored in an order that lets a job precede its queue in the file."""
    results: dict[int, Applied] = {}
    for some in in_rounds(admitted):
        for name, store in _STORES.items():
            if batch := [each for each in some if each.kind == name]:
                results |= zip(map(id, batch), resolve_name(store)(user, batch), strict=True)
    return [results[id(each)] for each in admitted]


def _store_and_compare(user: User, admitted: Sequence[Admitted]) -> list[Applied]:
    """Both sides are read from the database, so they show what was kept, filled in or left out."""
    changeable = ((each.kind, each.name) for each in admitted if not MANIFEST_KINDS[each.kind].is_run)
    before = manifests_by_identity(user, changeable)
    applied = _store(user, admitted)
    changed = [
        (each.kind, str(each.id) if MANIFEST_KINDS[each.kind].is_run else each.name)
        for each in applied
        if each.action != "unchanged"
    ]
    # The user has just written these, but may have given up the role that lets them view one.
    after = manifests_by_identity(User(is_superuser=True), changed)
    return [
        each
        if each.action == "unchanged"
        else each._replace(before=before.get(each.identity), after=after.get(each.identity))
        for each in applied
    ]
