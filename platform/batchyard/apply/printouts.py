"""Manifests that `batchyard get -o yaml` has printed. They have a `status`, and most a `metadata.uid`.

One that still says what is stored asks for nothing. So it needs no right but to view the object, and it
neither starts a job again nor makes its sender the author of another user's template.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from batchyard.accounts.models import User
from batchyard.apply.stored import stored_with
from batchyard.core.errors import Conflict, Problem
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import Admitted, Applied, Stored
from batchyard.manifests.registry import MANIFEST_KINDS


class Printouts:
    """Sorts a request's manifests into unchanged printouts and the `others`."""

    def __init__(self, user: User, origins: Sequence[Field]) -> None:
        self.others: list[Field] = []
        self.warnings: list[Problem] = []
        self._unchanged: dict[int, Stored] = {}  # by place in the request
        keys = {place: key for place, each in enumerate(origins) if (key := _key_of(each))}
        self._stored = {each.identity: each for each in stored_with(user, keys.values())}
        for place, origin in enumerate(origins):
            stored = self._original_of(origin) if place in keys else None
            if stored and _as_stored(origin.value) == stored.manifest:
                self._unchanged[place] = stored
            else:
                self.others.append(origin)
            if stored and MANIFEST_KINDS[stored.kind].is_run:
                self._note_run(origin, stored, place in self._unchanged, is_alone=len(origins) == 1)

    @property
    def unchanged_manifests(self) -> list[Mapping[str, Any]]:
        return [each.manifest for each in self._unchanged.values()]

    def addressed(self, admitted: Admitted) -> Admitted:
        """An edited printout changes the template that it came from, among several users' of its name."""
        stored = self._original_of(admitted.origin) if self._stored else None
        if stored and stored.id and stored.is_changeable:
            return admitted._replace(replaces=UUID(stored.id).hex)
        return admitted

    def among(self, results_of_others: Sequence[Applied]) -> list[Applied]:
        """All results, in the order of the request."""
        results = list(results_of_others)
        for place, each in self._unchanged.items():
            results.insert(place, Applied(each.kind, each.name, "unchanged", each.id))
        return results

    def _original_of(self, origin: Field) -> Stored | None:
        """A copy under another name, or in another namespace, has none."""
        kind, metadata = origin["kind"].text(), origin["metadata"]
        name, namespace = metadata["name"].text(), metadata["namespace"].value
        stored = self._stored.get((kind, str(metadata["uid"].value)))
        stored = stored or self._stored.get((kind, name))
        is_same = stored and (stored.name, stored.manifest["metadata"].get("namespace")) == (name, namespace)
        return stored if is_same else None

    def _note_run(self, origin: Field, stored: Stored, is_unchanged: bool, is_alone: bool) -> None:
        uid, remedy = origin["metadata"]["uid"], "To submit it as a new one, remove this field"
        if not is_unchanged:
            message = f"{stored.kind} {stored.name} differs from this text, and cannot be changed by applying"
            raise Conflict(uid.problem(f"{message}. {remedy}"))
        if is_alone:
            self.warnings.append(
                uid.problem(f"{stored.kind} {stored.name} has been submitted already. {remedy}")
            )


def _key_of(origin: Field) -> tuple[str, str] | None:
    """The kind, and what to look a printout up by. Whatever is malformed is left for admission to refuse."""
    manifest = origin.value if isinstance(origin.value, dict) else {}
    kind, metadata = str(manifest.get("kind")), manifest.get("metadata")
    if kind not in MANIFEST_KINDS or not MANIFEST_KINDS[kind].stored or not isinstance(metadata, dict):
        return None
    if not isinstance(metadata.get("name"), str) or not ("status" in manifest or "uid" in metadata):
        return None
    if not MANIFEST_KINDS[kind].is_run:
        return kind, metadata["name"]
    with suppress(ValueError):
        return kind, str(UUID(str(metadata.get("uid"))))
    return None


def _as_stored(printout: dict[str, Any]) -> dict[str, Any]:
    metadata = {key: value for key, value in printout["metadata"].items() if key != "uid"}
    return {key: value for key, value in printout.items() if key != "status"} | {"metadata": metadata}
