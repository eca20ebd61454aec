"""The cluster's objects that Batchyard cannot take as they are. They are named in the log and in `doctor`."""

import logging

from batchyard.cluster.interface import Kind
from batchyard.controller.informer.relist import Relist

logger = logging.getLogger(__name__)


class ObjectFaults:
    def __init__(self) -> None:
        self.causes: dict[tuple[Kind, str], str] = {}  # by kind and `namespace/name`
        self._relist = Relist[str]()

    def note(self, kind: Kind, name: str, cause: str, error: Exception | None = None) -> None:
        self._relist.confirm(kind, name)
        if self.causes.get((kind, name)) != cause:
            self.causes[kind, name] = cause
            logger.warning("%s %s: %s", kind, name, cause, exc_info=error)

    def clear(self, kind: Kind, name: str) -> None:
        self.causes.pop((kind, name), None)

    def watch_lost(self, kind: Kind) -> None:
        self._relist.begin(kind, (name for its_kind, name in self.causes if its_kind == kind))

    def synced(self, kind: Kind) -> None:
        for name in self._relist.finish(kind):
            self.clear(kind, name)


def cause_of(error: Exception) -> str:
    """Describes the error in ASCII, since it may quote text that the database would refuse."""
    return f"Batchyard failed on it: {error!a}"[:500]
