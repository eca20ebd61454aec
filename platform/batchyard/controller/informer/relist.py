from collections.abc import Iterable
from typing import Generic, TypeVar

from batchyard.cluster.interface import Kind

K = TypeVar("K")


class Relist(Generic[K]):
    """Finds what was deleted while a watch was down: whatever the next listing does not confirm."""

    def __init__(self) -> None:
        self._unconfirmed: dict[Kind, set[K]] = {}

    def begin(self, kind: Kind, known: Iterable[K]) -> None:
        self._unconfirmed[kind] = set(known)

    def confirm(self, kind: Kind, key: K) -> None:
        if unconfirmed := self._unconfirmed.get(kind):
            unconfirmed.discard(key)

    def is_unconfirmed(self, kind: Kind, key: K) -> bool:
        return key in self._unconfirmed.get(kind, ())

    def finish(self, kind: Kind) -> set[K]:
        """Returns the keys that the listing did not have."""
        return self._unconfirmed.pop(kind, set())
