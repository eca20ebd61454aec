"""Orders the waiting jobs: by queue down the tree, then by user, then by job."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.queueing.equivalence import EquivalenceClass

# A place in the line is a queue's name, or a queue's name with a user.
_Place = str | tuple[str, str]


@dataclass(slots=True)
class Turn:
    job: Job
    equiv_class: EquivalenceClass
    behind: Iterator[Job]  # the rest of the job's equivalence class
    is_alone: bool = False  # whether no other job is left in line
    served: bool = False  # set by the action; if false, the rest of the class is skipped


def turns(
    session: Session,
    equiv_classes: Iterable[EquivalenceClass],
    passes: Callable[[Turn], bool] = lambda turn: False,
) -> Iterator[Turn]:
    """Yields the jobs in order. Sort keys are recomputed after each turn, as allocations change.

    A class for whose next turn `passes` is true leaves the line, which costs less than ranking it.
    """
    line = _Line(session, passes)
    for equiv_class in equiv_classes:
        line.add(equiv_class, equiv_class.in_order(session.job_key))
    line.rank_all()
    while taken := line.take():
        turn, places = taken
        turn.is_alone = line.is_empty_but_for(places) and len(turn.equiv_class.jobs) <= 1
        if turn.job.id not in session.faults and not passes(turn):
            yield turn
        if turn.served or turn.job.id in session.faults:
            line.add(turn.equiv_class, turn.behind)
        if turn.served and turn.job.id not in session.faults and line.wants_more(turn.job):
            line.add(turn.equiv_class, iter([turn.job]))
        for place in reversed(places):
            line.rank(place, is_last=True)


class _Line:
    """A heap for each queue and each user. An entry carries the next turn of the subtree below it."""

    def __init__(self, session: Session, passes: Callable[[Turn], bool]) -> None:
        self._session = session
        self._passes = passes
        self._heaps: dict[_Place, list[tuple[Any, int, Turn, _Place | None]]] = {ROOT: []}
        self._serial = count()

    def add(self, equiv_class: EquivalenceClass, jobs: Iterator[Job]) -> None:
        if job := next(jobs, None):
            self._push(
                (equiv_class.queue, equiv_class.user),
                self._session.job_key(job),
                Turn(job, equiv_class, jobs),
                None,
            )

    def wants_more(self, job: Job) -> bool:
        return any(map(self._session.snapshot.allocation_of(job.id).vacant, job.tasks))

    def rank_all(self) -> None:
        for place in [each for each in self._heaps if each != ROOT]:
            self.rank(place)
        tree = self._session.snapshot.queues
        unknown = [
            each for each in self._heaps if isinstance(each, str) and each != ROOT and each not in tree
        ]
        for name in unknown + [queue.name for queue in reversed(tree.top_down)]:
            self.rank(name)

    def rank(self, place: _Place, is_last: bool = False) -> None:
        """Pushes the place onto its parent's heap. The last and only entry there needs no sort key."""
        heap = self._heaps.get(place)
        while heap and is_last and isinstance(place, tuple) and self._passes(heap[0][2]):
            heapq.heappop(heap)
        if not heap:
            return
        turn, tree = heap[0][2], self._session.snapshot.queues
        parent = place[0] if isinstance(place, tuple) else tree[place].parent if place in tree else ROOT
        if is_last and not self._heaps.get(parent):
            key = None
        elif isinstance(place, tuple):
            key = self._session.user_key(turn.job)
        else:
            key = self._session.queue_key(place, turn.job)
        self._push(parent, key, turn, place)

    def is_empty_but_for(self, places: list[_Place]) -> bool:
        return not self._heaps[ROOT] and not any(self._heaps[each] for each in places)

    def take(self) -> tuple[Turn, list[_Place]] | None:
        if not self._heaps[ROOT]:
            return None
        places = []
        _, _, turn, place = heapq.heappop(self._heaps[ROOT])
        while place is not None:
            places.append(place)
            place = heapq.heappop(self._heaps[place])[3]
        return turn, places

    def _push(self, place: _Place, key: Any, turn: Turn, below: _Place | None) -> None:
        heapq.heappush(self._heaps.setdefault(place, []), (key, next(self._serial), turn, below))
