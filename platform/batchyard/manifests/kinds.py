"""Admission: each manifest goes to the reader of its kind, which fills defaults or refuses it."""

import hashlib
from collections.abc import Iterable
from pkgutil import resolve_name
from typing import Any, NamedTuple

import orjson

from batchyard.errors import MAX_PROBLEMS, Invalid, Problem
from batchyard.manifests.field import Field, nearest, show
from batchyard.manifests.hooks import Hooks
from batchyard.manifests.json_values import dump_json
from batchyard.settings import MANIFEST_KINDS

API_VERSION = "batchyard.io/v1"
_KINDS_NOT_READ = ("PodGroup", "Pod")  # these are no typing errors


class Admitted(NamedTuple):
    manifest: dict[str, Any]  # complete, and in Batchyard's own form
    origin: Field  # as it was written, for pointing at in later refusals

    @property
    def kind(self) -> str:
        return str(self.manifest["kind"])

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])

    @property
    def digest(self) -> str:
        return hashlib.sha256(dump_json(self.manifest, option=orjson.OPT_SORT_KEYS)).hexdigest()


class Applied(NamedTuple):
    kind: str
    name: str
    action: str  # created, configured or unchanged
    id: str | None = None


def admit(origin: Field, kinds: Iterable[str] = MANIFEST_KINDS, hooks: Hooks | None = None) -> Admitted:
    admitted = _admit(origin, kinds := list(kinds))
    if hooks:
        admitted = _admit(hooks.with_defaults(origin), kinds)
        hooks.validate(origin, admitted.manifest)
    return admitted


def _admit(origin: Field, kinds: list[str]) -> Admitted:
    if not isinstance(origin.value, dict):
        origin.fail(f"a manifest is a mapping with apiVersion, kind and metadata, not {show(origin.value)}")
    name = origin["kind"].required().text()
    if name not in kinds:
        hint = "" if name in _KINDS_NOT_READ else nearest(name, kinds)
        origin["kind"].fail(f"must be {' or '.join(kinds)}, not {show(name)}{hint}")
    kind = MANIFEST_KINDS[name]
    origin["apiVersion"].required().choice(kind.api_versions)
    return Admitted(resolve_name(kind.admit)(origin), origin)


def admit_all(
    origins: Iterable[Field], kinds: Iterable[str] = MANIFEST_KINDS, hooks: Hooks | None = None
) -> list[Admitted]:
    """Refuses with the first fault of every faulty manifest."""
    admitted: dict[tuple[str, str | None, str], Admitted] = {}
    problems: list[Problem] = []
    for origin in origins:
        try:
            each = admit(origin, kinds, hooks)
            key = each.kind, each.manifest["metadata"].get("namespace"), each.name
            if admitted.setdefault(key, each) is not each:
                origin["metadata"]["name"].fail(f"{each.kind} {each.name} is given twice")
        except Invalid as refusal:
            problems += refusal.problems
            if len(problems) >= MAX_PROBLEMS:
                break
    if problems:
        raise Invalid(*problems)
    return list(admitted.values())


def warnings_of(admitted: Iterable[Admitted]) -> list[Problem]:
    documents = {id(each.origin.document): each.origin.document for each in admitted}
    return list(dict.fromkeys(warning for document in documents.values() for warning in document.warnings))
