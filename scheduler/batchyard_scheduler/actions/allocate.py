from collections.abc import Iterable, Iterator

from batchyard_scheduler.framework.placing import place_need
from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.turns import turns
from batchyard_scheduler.queueing import Lane


def allocate(session: Session, lanes: Iterable[Lane]) -> Iterator[None]:
    """Gives free space to waiting jobs. Yields after each turn, when no statement is open."""
    for turn in turns(session, lanes):
        job = turn.job
        need = session.next_need(job)
        if need is None:
            continue
        with session.statement(job) as statement:
            reason = session.first(Plugin.pre_enqueue, session, job) or place_need(session, statement, need)
            if reason is None:
                statement.commit()
                turn.served = True
                session.budget -= need.total
            else:
                session.refusals[job.id] = reason
                # Asking again is free, or a long line of misfits would hide the jobs behind it.
                session.budget -= turn.lane.reason is None
        yield
