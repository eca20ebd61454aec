from collections.abc import Iterable

from batchyard_scheduler.framework.cycle_state import Attempt
from batchyard_scheduler.framework.plugin import Ask, BuiltIn
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.mentions import mention_job
from batchyard_scheduler.model.node_table import Mask
from batchyard_scheduler.model.quantity import describe_amount, format_amount
from batchyard_scheduler.model.reason import Change, Reason, lack_of_room
from batchyard_scheduler.plugins.quotas import in_use


class Backfill(BuiltIn):
    """Keeps other jobs off the nodes and the quota that are held for a starving gang."""

    name = "backfill"

    def admit(self, session: Session, ask: Ask) -> Reason | None:
        reservation, tree = session.reservation, session.snapshot.queues
        if reservation is None:
            return None
        for queue in tree.path(reservation.job.queue):
            for name, ceiling in queue.capability.items():
                asked, held = ask.request.get(name), reservation.request.get(name)
                if not (asked and held and tree.is_within(ask.job.queue, queue.name)):
                    continue
                used = in_use(session, ask, queue.name, name)
                if used + asked + held > ceiling and reservation.binds(ask.job):
                    message = (
                        f"queue {queue.name} allows {describe_amount(name, ceiling)}: "
                        f"{format_amount(name, used)} in use, {format_amount(name, held)} held for "
                        f"{mention_job(reservation.job)}, {format_amount(name, asked)} asked"
                    )
                    return lack_of_room("QueueCapability", message, (queue.name, name))
        return None

    def pre_filter(self, attempt: Attempt) -> None:
        reservation = attempt.session.reservation
        if reservation and reservation.binds(attempt.job):
            attempt.withheld = reservation.withheld_from(attempt.job)
            attempt.state[self.name] = reservation.job
            if reservation.job.queue != attempt.job.queue:
                attempt.helped_by |= Change.SHARES  # they decide whether the hold gives way
            if reservation.follows_neighbours:
                attempt.helped_by |= Change.NEIGHBOURS

    def filter(self, attempt: Attempt) -> Mask | None:
        return None if attempt.withheld is None else attempt.has_enough(attempt.usable, attempt.shape.request)

    def explain(self, attempt: Attempt, refused: Mask) -> Iterable[tuple[int, str]]:
        yield int(refused.sum()), f"are held for {mention_job(attempt.state[self.name])}"
