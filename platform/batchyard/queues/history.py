"""Whose the past is, once a queue has been deleted or moved. Jobs and usage know their queue only by name."""

from collections.abc import Collection, Iterable
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from django.db.models import Q


class QueuePeriod(NamedTuple):
    """The time that a queue spent at one place in the tree, until it was deleted or moved."""

    key: str  # the name under which its usage is kept
    name: str
    deleted_at: datetime | None
    holders: Collection[str]  # those that still exist of the queues that were above it, and of itself


class History:
    def __init__(self, periods: Iterable[QueuePeriod], present: Collection[str]) -> None:
        """Periods come oldest first. `present` has the names of the queues that exist."""
        self._present = present
        self.periods = {each.key: each for each in periods}
        self._deleted: dict[str, list[tuple[datetime, Collection[str]]]] = {}
        for each in self.periods.values():
            if each.deleted_at:
                self._deleted.setdefault(each.name, []).append((each.deleted_at, each.holders))

    def holders_of(self, name: str, at: datetime | None) -> Collection[str]:
        """The present queues in which a role covers what happened in the queue of that name, at that time."""
        earlier = self._deleted.get(name, ()) if at else ()
        return next((holders for deleted_at, holders in earlier if at and at < deleted_at), (name,))

    def rows_of(self, queues: Collection[str], time_column: str | None) -> Q:
        """Selects what is of these present queues, and of the deleted ones that were below them.

        Rows that have no time name a present queue, or a period by its key.
        """
        wanted = set(queues)
        if time_column is None:
            keys = (key for key, each in self.periods.items() if not wanted.isdisjoint(each.holders))
            return Q(queue__in=[*queues, *keys])
        names, ranges = [name for name in queues if name not in self._deleted], []
        for name, deletions in self._deleted.items():
            ends: list[tuple[bool, datetime | None]] = [
                (not wanted.isdisjoint(them), at) for at, them in deletions
            ]
            # A name that is not in use has no later rows, so it mostly needs no bounds at all.
            ends.append((name in wanted if name in self._present else ends[-1][0], None))
            since = None
            for is_wanted, run in groupby(ends, key=lambda end: end[0]):
                until = list(run)[-1][1]
                bounds = {f"{time_column}__gte": since, f"{time_column}__lt": until}
                if is_wanted and (since or until):
                    ranges.append(Q(queue=name, **{key: at for key, at in bounds.items() if at}))
                elif is_wanted:
                    names.append(name)
                since = until
        return Q(Q(queue__in=names), *ranges, _connector=Q.OR)
