from collections.abc import Iterable

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn, QuotaRequest
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.mentions import mention_job
from batchyard_scheduler.model.node_table import Mask
from batchyard_scheduler.model.quantity import describe_amount, format_amount
from batchyard_scheduler.model.reason import Change, Reason, lack_of_room
from batchyard_scheduler.plugins.quotas import in_use


class Backfill(BuiltIn):
    """Keeps other jobs off the nodes and the quota that are held for a starving gang."""

    name = "backfill"

    def admit(self, session: Session, request: QuotaRequest) -> Reason | None:
        hold, tree = session.hold, session.snapshot.queues
        if hold is None:
            return None
        for queue in tree.path(hold.job.queue):
            for name, ceiling in queue.capability.items():
                asked, held = request.resources.get(name), hold.request.get(name)
                if not (asked and held and tree.is_within(request.job.queue, queue.name)):
                    continue
                used = in_use(session, request, queue.name, name)
                if used + asked + held > ceiling and hold.binds(request.job):
                    message = (
                        f"queue {queue.name} allows {describe_amount(name, ceiling)}: "
                        f"{format_amount(name, used)} in use, {format_amount(name, held)} held for "
                        f"{mention_job(hold.job)}, {format_amount(name, asked)} asked"
                    )
                    return lack_of_room("QueueCapability", message, (queue.name, name))
        return None

    def pre_filter(self, cycle_state: CycleState) -> None:
        hold = cycle_state.session.hold
        if hold and hold.binds(cycle_state.job):
            cycle_state.withheld = hold.withheld_from(cycle_state.job)
            cycle_state.state[self.name] = hold.job
            if hold.job.queue != cycle_state.job.queue:
                cycle_state.helped_by |= Change.SHARES  # the shares decide whether the hold gives way
            if hold.follows_neighbours:
                cycle_state.helped_by |= Change.NEIGHBOURS

    def filter(self, cycle_state: CycleState) -> Mask | None:
        return (
            None
            if self.name not in cycle_state.state
            else cycle_state.has_enough(cycle_state.usable, cycle_state.shape.request)
        )

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        yield int(refused.sum()), f"are held for {mention_job(cycle_state.state[self.name])}"
