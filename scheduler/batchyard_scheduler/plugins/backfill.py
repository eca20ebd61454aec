from collections.abc import Iterable

import numpy as np

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.hold import Hold
from batchyard_scheduler.framework.plugin import BuiltIn, QuotaRequest
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.mentions import mention_job
from batchyard_scheduler.model.node_table import Mask
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.plugins.quotas import in_use
from batchyard_scheduler.plugins.shortages import Shortage


class Backfill(BuiltIn):
    """Keeps other jobs off the nodes and the quota that are held for starving gangs."""

    name = "backfill"
    needs_state = True

    def admit(self, session: Session, request: QuotaRequest) -> Reason | None:
        return next(filter(None, (_held_quota(session, request, hold) for hold in session.holds)), None)

    def pre_filter(self, cycle_state: CycleState) -> None:
        job = cycle_state.job
        for hold in cycle_state.session.holds:
            if not hold.binds(job):
                continue
            withheld, others = hold.withheld_from(job), cycle_state.withheld
            cycle_state.withheld = withheld if others is None else np.maximum(others, withheld)
            cycle_state.state.setdefault(self.name, []).append((hold.job, withheld))
            if hold.job.queue != job.queue or hold.is_overdue:
                cycle_state.helped_by |= Change.SHARES  # the shares decide whether the hold gives way
            if hold.follows_neighbours:
                cycle_state.helped_by |= Change.NEIGHBOURS

    def filter(self, cycle_state: CycleState) -> Mask | None:
        return (
            None
            if self.name not in cycle_state.state
            else cycle_state.has_enough(cycle_state.usable, cycle_state.shape.node_request)
        )

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        *earlier, (last, _) = cycle_state.state[self.name]
        for job, withheld in earlier:
            left = cycle_state.session.snapshot.future_free - withheld
            enough = cycle_state.has_enough(left, cycle_state.shape.node_request)
            yield int((refused & ~enough).sum()), f"are held for {mention_job(job)}"
            refused = refused & enough
        yield int(refused.sum()), f"are held for {mention_job(last)}"


def _held_quota(session: Session, request: QuotaRequest, hold: Hold) -> Reason | None:
    tree = session.snapshot.queues
    for queue in tree.path(hold.job.queue):
        for name, ceiling in queue.capability.items():
            asked, held = request.resources.get(name), hold.request.get(name)
            if not (asked and held and tree.is_within(request.job.queue, queue.name)):
                continue
            used = in_use(session, request, queue.name, name)
            if used + asked + held > ceiling and hold.binds(request.job):
                figures = ceiling, used, asked, held
                kept_for = f"held for {mention_job(hold.job)}"
                return Shortage("QueueCapability", queue.name, name, *figures, kept_for).reason()
    return None
