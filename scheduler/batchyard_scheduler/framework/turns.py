"""Whose turn it is: the first queue, and in it the first job, as the plugins order them."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.queueing import Lane


@dataclass(slots=True)
class Turn:
    job: Job
    lane: Lane
    behind: Iterator[Job]  # the rest of its lane
    served: bool = False  # set by the action; if not, the rest of the lane is passed over too


def turns(session: Session, lanes: Iterable[Lane]) -> Iterator[Turn]:
    """Keys are taken afresh after each turn, so what one job gets moves its queue back in line."""
    by_queue: dict[str, list[tuple[Any, Turn]]] = {}
    queues: list[tuple[Any, Any, str]] = []

    def line_up(lane: Lane, jobs: Iterator[Job]) -> None:
        if job := next(jobs, None):
            heapq.heappush(by_queue.setdefault(lane.queue, []), (session.job_key(job), Turn(job, lane, jobs)))

    def line_up_queue(name: str) -> None:
        if waiting := by_queue[name]:
            heapq.heappush(queues, (session.queue_key(name), waiting[0][0], name))

    for lane in lanes:
        line_up(lane, lane.in_order(session.job_key))
    for name in by_queue:
        line_up_queue(name)

    while queues:
        *_, name = heapq.heappop(queues)
        _, turn = heapq.heappop(by_queue[name])
        yield turn
        if turn.served:
            line_up(turn.lane, turn.behind)
            if session.next_need(turn.job):
                line_up(turn.lane, iter([turn.job]))
        line_up_queue(name)
