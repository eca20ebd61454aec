"""Runs the Reserve and Permit hooks on a statement that has found room, and commits it."""

from batchyard_scheduler.framework.plugin import Plugin, Wait
from batchyard_scheduler.framework.statement import Statement
from batchyard_scheduler.model.reason import Change, Reason

_ASK_AGAIN_SECONDS = 1.0


def start(statement: Statement) -> bool:
    """Returns whether the pods start. If not, the reason is recorded in the session."""
    session, job, plugins = statement.session, statement.job, statement.session.plugins
    if len(plugins.at(Plugin.reserve)) + len(plugins.at(Plugin.permit)) == 0:
        statement.commit()
        return True
    placements = statement.placements()
    answer: Reason | Wait | None = None
    with session.guarding(job):
        answer = plugins.first(Plugin.reserve, session, job, placements)
        answer = answer or plugins.first(Plugin.permit, session, job, placements)
    answer = session.faults.get(job.id, answer)
    if answer is None:
        statement.commit()
        return True
    if isinstance(answer, Wait):
        until = session.now + answer.seconds if job.permit_until is None else job.permit_until
        if session.now < until:
            _wait(statement, answer, until)
            return False
        answer = Reason("PermitTimedOut", f"it was not permitted in time: {answer.message}")
    plugins.tell(Plugin.unreserve, job)
    statement.discard()
    if statement.withdraw_nominations():
        statement.commit()
    session.faults[job.id] = answer
    return False


def _wait(statement: Statement, wait: Wait, until: float) -> None:
    session = statement.session
    if statement.job.permit_until is None:
        statement.defer_placements()
        statement.commit(permit_until=until)
    retry_at = min(until, session.now + _ASK_AGAIN_SECONDS)
    session.refuse(
        statement.job, Reason("AwaitingPermit", wait.message, Change.ANY, retry_at, is_demand=True)
    )
