"""Reads stored objects of any kind as manifests, through the function that the registry names."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from pkgutil import resolve_name
from typing import Any

from batchyard.accounts.models import User
from batchyard.core.bulk import chunks
from batchyard.manifests.kinds import Stored
from batchyard.manifests.registry import MANIFEST_KINDS


def stored_of(user: User, kind: str, keys: Collection[str] | None = None) -> list[Stored]:
    """Those that the user may view. The keys are the ids of jobs and flows, and the names of other kinds."""
    return list(resolve_name(MANIFEST_KINDS[kind].stored)(user, keys))


def stored_with(user: User, wanted: Iterable[tuple[str, str]]) -> Iterator[Stored]:
    """`wanted` has a kind and a key for each."""
    by_kind: dict[str, set[str]] = {}
    for kind, key in wanted:
        by_kind.setdefault(kind, set()).add(key)
    for kind, keys in by_kind.items():
        for some in chunks(keys, 900):
            yield from stored_of(user, kind, some)


def manifests_by_identity(
    user: User, wanted: Iterable[tuple[str, str]]
) -> dict[tuple[str, str], Mapping[str, Any]]:
    return {each.identity: each.manifest for each in stored_with(user, wanted)}
