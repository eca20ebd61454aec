from collections.abc import Iterable

import numpy as np

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn, QuotaRequest
from batchyard_scheduler.framework.preemptor import Preemptor
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.statement import Victim
from batchyard_scheduler.model.decisions import Cause
from batchyard_scheduler.model.mentions import mention_job
from batchyard_scheduler.model.node_table import Mask
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.plugins.quotas import in_use
from batchyard_scheduler.plugins.shortages import Shortage


class NewNodes(BuiltIn):
    """Keeps new nodes for their DaemonSets, and then for the gangs that asked for them.

    It runs last, and only while autoscaling is on.
    """

    name = "new-nodes"

    def admit(self, session: Session, request: QuotaRequest) -> Reason | None:
        """A gang whose nodes are arriving must not lose the quota that it needs to use them."""
        if session.kept_room is None:
            return None
        tree, ahead = session.snapshot.queues, session.kept_room.ahead_of(session, request.job).gangs
        for queue in tree.path(request.job.queue) if ahead else ():
            for name, ceiling in queue.capability.items():
                rivals = [
                    each
                    for each in ahead
                    if name in each.request
                    and each.job.id not in session.just_placed
                    and tree.is_within(each.job.queue, queue.name)
                ]
                used = in_use(session, request, queue.name, name)
                kept = sum(each.request[name] for each in rivals)
                if rivals and (asked := request.resources.get(name)) and used + kept + asked > ceiling:
                    whose = f"kept for {mention_job(rivals[0].job)}" + " and others" * (len(rivals) > 1)
                    figures = ceiling, used, asked, kept
                    return Shortage("QueueCapability", queue.name, name, *figures, whose).reason()
        return None

    def post_filter(self, preemptor: Preemptor, victim: Victim) -> Reason | None:
        """Shares follow the cluster's size, so the first gang to get its nodes seems to borrow them."""
        kept_room = preemptor.session.kept_room
        if (
            kept_room is None
            or preemptor.cause_for(victim.job) is not Cause.RECLAIMED
            or not kept_room.is_asking(preemptor.job)
        ):
            return None
        if any(kept_room.came_after(pod.node, victim.job.submitted_at) for pod in victim.pods):
            message = f"{mention_job(victim.job)} runs on nodes that have just come for it"
            return Reason("Protected", message, Change.NODES)
        return None

    def pre_filter(self, cycle_state: CycleState) -> None:
        session, job = cycle_state.session, cycle_state.job
        if (kept_room := session.kept_room) is None:
            return
        columns, free = kept_room.columns, session.snapshot.future_free.clip(0)
        for_daemons, for_gangs = kept_room.daemons.copy(), np.zeros_like(free)
        if not cycle_state.pipelined:  # or a job would evict others to save a few seconds
            starting = columns[kept_room.is_starting]
            for_daemons[:, starting] = cycle_state.nodes.allocatable[:, starting]
        ahead, for_gangs[:, columns] = kept_room.ahead_of(session, job)
        if (held := cycle_state.withheld) is not None:
            held = held.copy()
            if own := kept_room.kept_for(session, job):  # the hold must not take the nodes of another gang
                held[:, columns] = np.minimum(held[:, columns], (free[:, columns] - own.room).clip(0))
            cycle_state.withheld = for_daemons + np.maximum(for_gangs, held)
        elif ahead or for_daemons.any():
            cycle_state.withheld = for_daemons + for_gangs
        if ahead or for_daemons.any():
            cycle_state.state[self.name] = for_daemons, ahead

    def filter(self, cycle_state: CycleState) -> Mask | None:
        if self.name not in cycle_state.state:
            return None
        return cycle_state.has_enough(cycle_state.usable, cycle_state.shape.node_request)

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        for_daemons, ahead = cycle_state.state[self.name]
        left = cycle_state.session.snapshot.future_free - for_daemons
        enough = cycle_state.has_enough(left, cycle_state.shape.node_request)
        yield int((refused & ~enough).sum()), "are new and left to DaemonSets first"
        if ahead:
            others = " and others" * (len(ahead) > 1)
            yield int((refused & enough).sum()), f"are new and kept for {mention_job(ahead[0].job)}{others}"
