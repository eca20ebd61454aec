from collections.abc import Iterable

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn, DependsOn
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.job import Job, Task
from batchyard_scheduler.model.node_table import Mask
from batchyard_scheduler.model.quantity import describe_amount, describe_resource
from batchyard_scheduler.model.reason import Change, Reason, describe_shortfall
from batchyard_scheduler.model.resources import PODS, is_device


class NodeResources(BuiltIn):
    """Checks every resource that a pod requests, and the node's pod limit."""

    name = "resources"
    depends_on = DependsOn.FREE_SPACE

    def pre_enqueue(self, session: Session, job: Job) -> Reason | None:
        """Reports a pod that is too large for any node, since that matters more than a full quota."""
        if session.may_grow or not any(_oversized(session, task) for task in job.tasks):
            return None
        pod_set, allocation = session.next_pod_set(job), session.snapshot.allocation_of(job.id)
        if pod_set is None or not session.snapshot.nodes:
            return None
        oversized, possible = None, 0
        for task in filter(allocation.vacant, job.tasks):
            if (reason := _oversized(session, task)) is None:
                possible += allocation.vacant(task)
            elif pod_set.by_task.get(task.name):
                return reason
            oversized = oversized or reason
        return oversized if possible < pod_set.total else None

    def filter(self, cycle_state: CycleState) -> Mask:
        free, columns = cycle_state.free, cycle_state.columns
        return cycle_state.has_enough(
            free if isinstance(columns, slice) else free.take(columns, 1), cycle_state.shape.node_request
        )

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        # Devices first: a node without GPUs is usually short of CPUs too, which is beside the point.
        for name in sorted(cycle_state.shape.node_request, key=lambda name: not is_device(name)):
            row = cycle_state.nodes.rows.get(name)
            has_none = refused if row is None else refused & (cycle_state.nodes.allocatable[row] == 0)
            if name != PODS:
                yield int(has_none.sum()), f"have no {describe_resource(name)}"
                refused = refused & ~has_none
            enough = cycle_state.has_enough(cycle_state.free, [name])
            if count := int((short := refused & ~enough).sum()):
                yield count, "are at their pod limit" if name == PODS else _lack(cycle_state, name, short)
            refused = refused & enough


def _lack(cycle_state: CycleState, name: str, short: Mask) -> str:
    most = max(0, int(cycle_state.free[cycle_state.nodes.rows[name]][short].max()))
    amounts = describe_shortfall(name, cycle_state.shape.node_request[name], most)
    return f"lack free {describe_resource(name)} {amounts}"


def _oversized(session: Session, task: Task) -> Reason | None:
    most = session.snapshot.nodes.largest
    for name, amount in task.shape.node_request.items():
        if amount > (largest := most.get(name, 0)):
            has = f"the largest node has {describe_amount(name, largest)}" if largest else "no node has any"
            message = f"a pod of task {task.name} asks for {describe_amount(name, amount)}, but {has}"
            return Reason("PodTooLarge", message, Change.NODES)
    return None
