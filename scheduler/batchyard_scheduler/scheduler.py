from collections.abc import Iterator, Sequence

from batchyard_scheduler.actions.allocate import allocate
from batchyard_scheduler.cache import Cache
from batchyard_scheduler.framework.plugin import Plugin, Plugins
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.decisions import Batch
from batchyard_scheduler.plugins import default_plugins

DEFAULT_BUDGET = 5000
BATCH_WORK = 200


class Scheduler:
    def __init__(self, plugins: Sequence[Plugin] | None = None, budget: int = DEFAULT_BUDGET) -> None:
        """`budget` bounds a cycle in work, not time: a pod placed or a lane first refused is one unit."""
        self.cache = Cache()
        self.has_work_left = False
        self._plugins = Plugins(default_plugins() if plugins is None else plugins)
        self._budget = budget

    def cycle(self, now: float) -> Iterator[Batch]:
        """Yields batches of whole statements. Store each and tell the cache before taking the next."""
        waiting = self.cache.waiting
        waiting.wake(now)
        self.has_work_left = False
        if waiting.active:
            session = Session(self.cache.snapshot(), self._plugins, now, self._budget)
            yield from self._run_actions(session)
            for job_id, reason in session.refusals.items():
                waiting.park(job_id, reason)
        for verdicts in waiting.report():
            yield Batch(verdicts=verdicts)

    def _run_actions(self, session: Session) -> Iterator[Batch]:
        batch_ends_at = session.budget - BATCH_WORK
        for _ in allocate(session, list(self.cache.waiting.active.values())):
            if session.budget <= 0:
                self.has_work_left = True
                break
            if session.budget <= batch_ends_at:
                batch_ends_at = session.budget - BATCH_WORK
                yield from _drain(session)
        yield from _drain(session)


def _drain(session: Session) -> Iterator[Batch]:
    if decisions := tuple(session.decisions):
        session.decisions.clear()
        yield Batch(decisions)
