"""Stores the names of the cluster's faulty objects, for `doctor`."""

from batchyard.controller.informer.faults import ObjectFaults
from batchyard.leadership.lease import Term
from batchyard.leadership.models import Installation

_MOST_STORED = 20


class FaultSync:
    def __init__(self, term: Term, faults: ObjectFaults) -> None:
        self._term = term
        self._faults = faults
        self._stored: list[str] | None = None

    def store(self) -> None:
        lines = [f"{kind} {name}: {cause}" for (kind, name), cause in sorted(self._faults.causes.items())]
        if len(lines) > _MOST_STORED:
            lines[_MOST_STORED:] = [f"{len(lines) - _MOST_STORED:,} more, which the scheduler's log names"]
        if lines != self._stored:
            with self._term.fenced():
                Installation.objects.update(object_faults=lines)
            self._stored = lines
