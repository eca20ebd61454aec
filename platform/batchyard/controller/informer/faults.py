"""The cluster's objects that Batchyard cannot take as they are. They are named in the log and in `doctor`."""

import logging

from batchyard.cluster.interface import Kind
from batchyard.leadership import lease
from batchyard.leadership.models import Installation

logger = logging.getLogger(__name__)

_MOST_STORED = 20


class ObjectFaults:
    def __init__(self) -> None:
        self.causes: dict[tuple[Kind, str], str] = {}  # by kind and `namespace/name`
        self._unconfirmed: set[tuple[Kind, str]] = set()
        self._stored: object = None

    def note(self, kind: Kind, name: str, cause: str, error: Exception | None = None) -> None:
        self._unconfirmed.discard((kind, name))
        if self.causes.get((kind, name)) != cause:
            self.causes[kind, name] = cause
            logger.warning("%s %s: %s", kind, name, cause, exc_info=error)

    def clear(self, kind: Kind, name: str) -> None:
        self.causes.pop((kind, name), None)

    def watch_lost(self, kind: Kind) -> None:
        self._unconfirmed.update(each for each in self.causes if each[0] == kind)

    def synced(self, kind: Kind) -> None:
        for key in [each for each in self._unconfirmed if each[0] == kind]:
            self._unconfirmed.remove(key)
            self.clear(*key)

    def store(self, epoch: int) -> None:
        lines = [f"{kind} {name}: {cause}" for (kind, name), cause in sorted(self.causes.items())]
        if len(lines) > _MOST_STORED:
            lines[_MOST_STORED:] = [f"{len(lines) - _MOST_STORED:,} more, which the scheduler's log names"]
        if lines != self._stored:
            with lease.fenced(epoch):
                Installation.objects.update(object_faults=lines)
            self._stored = lines


def cause_of(error: Exception) -> str:
    """In ASCII, since it may quote text that the database would refuse."""
    return f"Batchyard failed on it: {error!a}"[:500]
