"""Deletes what a label selector matches and a request no longer holds. Jobs and flows are never pruned."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

from django.db import transaction

from batchyard.accounts.models import User
from batchyard.apply.stored import stored_of
from batchyard.core.errors import Conflict, Forbidden, NotFound, Problem
from batchyard.custom_resources.models import CustomObject
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import Applied, Stored
from batchyard.manifests.registry import MANIFEST_KINDS
from batchyard.manifests.selectors import read_selector
from batchyard.queues.permissions import Permissions, Role
from batchyard.queues.policy import current_policy, lock_policy
from batchyard_scheduler.model.selectors import selects

# What depends on another kind goes before it.
_PRUNED = [name for name, kind in reversed(MANIFEST_KINDS.items()) if kind.stored and not kind.is_run]
# The keys, anywhere in a spec, whose text names another object.
_KIND_NAMED_BY = {
    "queue": "Queue", "priorityClassName": "PriorityClass", "groups": "Group", "template": "JobTemplate",
}  # fmt: skip


class Pruner:
    def __init__(self, user: User, selector: Field, sent: Sequence[Mapping[str, Any]]) -> None:
        """Refuses a selector that is too wide, and manifests that are evidently not those of the selector."""
        self._user, self._selector = user, read_selector(selector)
        self._needed_by_request = {named for each in sent for named in _named_in(each.get("spec"))}
        if not any(each.operator in ("In", "Exists") for each in self._selector):
            selector.fail(
                "must ask for a label, as managed-by=git does, or it would match unlabelled objects"
            )
        declared = [each for each in sent if each["kind"] in _PRUNED]
        if not any(map(self._matches, declared)):
            selector.fail(
                f"none of the manifests, apart from jobs and flows, matches {selector.text()}, "
                "so all that does would be pruned"
            )
        self.warnings = [
            Problem(
                f"{each['kind']} {each['metadata']['name']} does not match the selector, "
                "so it will never be pruned"
            )
            for each in declared
            if not self._matches(each)
        ]

    def lock(self) -> None:
        """Call it first: a request that has submitted jobs would deadlock with another on the way up."""
        if Permissions(self._user).queues(Role.ADMIN):
            lock_policy(to_edit=True)

    def remove_all_but(self, applied: Sequence[Applied]) -> list[Applied]:
        """What may not be deleted now is kept with a warning, so that it holds no other change up."""
        wanted, pruned = {each.identity for each in applied}, []
        for kind in _PRUNED:
            matching = (each for each in stored_of(self._user, kind) if self._matches(each.manifest))
            for each in sorted(
                (each for each in matching if each.identity not in wanted), key=_children_first
            ):
                try:
                    self._remove(each)
                except (Conflict, Forbidden, NotFound) as refusal:
                    self.warnings.append(Problem(f"{kind} {each.name} is not pruned: {refusal}"))
                else:
                    pruned.append(Applied(kind, each.name, "pruned", each.id, before=each.manifest))
        return pruned

    @transaction.atomic
    def _remove(self, stored: Stored) -> None:
        assert stored.remove
        named = stored.kind, stored.name
        if named in self._needed_by_request:
            raise Conflict("one of the manifests names it")
        # `remove` allows this while the cluster's objects cannot be read, for an admin who names the target.
        if CustomObject.objects.filter(
            kind=stored.kind, target=stored.id or stored.name, is_deleted=False
        ).exists():
            raise Conflict("a custom resource in Kubernetes manages it")
        stored.remove()  # first, so that only those who may delete it learn what uses it
        if stored.kind in ("Queue", "PriorityClass") and named in self._needed_by_work:
            raise Conflict("a schedule or an unfinished flow uses it")

    @cached_property
    def _needed_by_work(self) -> set[tuple[str, str]]:
        """It is first read after the schedules have been pruned."""
        readers = (resolve_name(kind.future_jobs) for kind in MANIFEST_KINDS.values() if kind.future_jobs)
        return {named for read in readers for each in read() for named in _named_in(each)}

    def _matches(self, manifest: Mapping[str, Any]) -> bool:
        return selects(self._selector, manifest["metadata"].get("labels", {}))


def _children_first(stored: Stored) -> tuple[int, str]:
    return -len(current_policy().tree.path(stored.name)) if stored.kind == "Queue" else 0, stored.name


def _named_in(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str) and key in _KIND_NAMED_BY:
        yield _KIND_NAMED_BY[key], value
    elif isinstance(value, list):
        for item in value:
            yield from _named_in(item, key)
    elif isinstance(value, dict) and key != "configMaps":
        for name, entry in value.items():
            yield from _named_in(entry, name.removeprefix("batchyard.io/"))
