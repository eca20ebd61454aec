"""Keeps an idle guarantee as whole GPUs, since the remainders of other queues' shares are of no use to it."""

from collections.abc import Iterable, Iterator

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.model.devices import GPU
from batchyard_scheduler.model.node_table import Mask
from batchyard_scheduler.model.quantity import ONE_GPU, describe_amount
from batchyard_scheduler.model.reason import Change
from batchyard_scheduler.model.shape import PodShape
from batchyard_scheduler.plugins.node_classes import fleet_of
from batchyard_scheduler.plugins.shortages import idle_guarantees


class GuaranteedGpus(BuiltIn):
    """It filters for whole GPUs. A share may still join others on such a node, so `GpuShares` asks too."""

    name = "guaranteed-gpus"
    needs_state = True

    def pre_filter(self, cycle_state: CycleState) -> None:
        session, job, shape = cycle_state.session, cycle_state.job, cycle_state.shape
        if not (session.snapshot.queues.guaranteed and _taken_by(shape) and GPU in cycle_state.nodes.rows):
            return
        if not (shape.is_share or session.snapshot.devices.users) or session.brings_nodes(job):
            return
        most = sum(task.replicas * _taken_by(task.shape) for task in job.tasks)
        if any(_needed(cycle_state, most)):
            cycle_state.state[self.name], cycle_state.one_pod_per_pass = None, True
            cycle_state.helped_by |= Change.NEIGHBOURS  # a guarantee that is in use is kept no more

    def filter(self, cycle_state: CycleState) -> Mask | None:
        if cycle_state.shape.is_share or self.name not in cycle_state.state:
            return None
        return may_take_gpus(cycle_state)

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        for nodes, phrase in kept_for_guarantees(cycle_state):
            yield int((refused & nodes).sum()), phrase
            refused = refused & ~nodes


def may_take_gpus(cycle_state: CycleState) -> Mask:
    allowed = cycle_state.nodes.everywhere()
    for nodes, _ in kept_for_guarantees(cycle_state):
        allowed &= ~nodes
    return allowed


def kept_for_guarantees(cycle_state: CycleState) -> Iterator[tuple[Mask, str]]:
    """The nodes on which the pod may take no free GPU, and why."""
    if GuaranteedGpus.name in cycle_state.state:
        has_free = cycle_state.free[cycle_state.nodes.rows[GPU]] > 0
        for nodes, kept in _needed(cycle_state, _taken_by(cycle_state.shape)):
            yield nodes & has_free, f"are needed for {describe_amount(GPU, kept)} guaranteed to other queues"


def _taken_by(shape: PodShape) -> int:
    """The whole GPUs that one pod may take. A MIG device is none of them."""
    return ONE_GPU if shape.is_share else shape.node_request.get(GPU, 0)


def _needed(cycle_state: CycleState, taken: int) -> Iterator[tuple[Mask, int]]:
    """Each set of nodes that would have too few whole GPUs left for the idle guarantees there."""
    session, leaf, shape = cycle_state.session, cycle_state.job.queue, cycle_state.shape
    snapshot, tree = session.snapshot, session.snapshot.queues
    idle = idle_guarantees(tree, snapshot.queue_usage, session.shares, GPU, leaf, 0).own
    own = sum(idle.pop(queue.name, 0) for queue in tree.path(leaf))
    if own >= taken and not shape.is_share:
        return  # a queue may always use its own guarantee
    bounds = [(cycle_state.nodes.everywhere(), list(idle))]
    if fleet := fleet_of(cycle_state):
        bounds += [
            (snapshot.classes.mask_of(classes), [each for each in idle if fleet.home(each, GPU) <= classes])
            for classes in fleet.guarantee_bounds(tree, GPU)
        ]
    free = cycle_state.free[cycle_state.nodes.rows[GPU]].clip(0) * cycle_state.nodes.schedulable
    for nodes, queues in bounds:
        kept = sum(idle[each] // ONE_GPU for each in queues) * ONE_GPU
        if kept and free[nodes].sum() - taken < kept:
            yield nodes, kept
