"""What a queue may have of particular nodes: its pool, and its quotas on GPU models."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from batchyard_scheduler.cache.snapshot import Snapshot
from batchyard_scheduler.fairness.shares import work_out_shares
from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.hold import Hold
from batchyard_scheduler.framework.plugin import BuiltIn, DependsOn, QuotaRequest
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.devices import Uses
from batchyard_scheduler.model.gpu_models import models_of, nodes_meant, nodes_with, split_name
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.mentions import mention_job
from batchyard_scheduler.model.node_table import Mask, Scores
from batchyard_scheduler.model.reach import matching, selected
from batchyard_scheduler.model.reason import Reason
from batchyard_scheduler.model.resources import Resources
from batchyard_scheduler.plugins.shortages import Shortage, into_guarantees, over_capability


class NodePools(BuiltIn):
    """A node must be in the pool of the job's queue, and of every queue above it."""

    name = "node-pools"
    depends_on = DependsOn.NODE
    score_weight = 2

    def filter(self, cycle_state: CycleState) -> Mask | None:
        pool = cycle_state.session.snapshot.queues.pool_of(cycle_state.job.queue)
        return matching(cycle_state.nodes, (pool,)) if pool else None

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        for queue in reversed(cycle_state.session.snapshot.queues.path(cycle_state.job.queue)):
            if queue.pool:
                inside = matching(cycle_state.nodes, (queue.pool,))
                yield int((refused & ~inside).sum()), f"are outside the pool of queue {queue.name}"
                refused = refused & inside

    def score(self, cycle_state: CycleState) -> Scores | None:
        if not (pools := cycle_state.session.snapshot.queues.pools.get(cycle_state.job.queue)):
            return None
        met = [matching(cycle_state.nodes, ((each,),)) for _, preferences in pools for each in preferences]
        return 100 * np.mean(met, axis=0) if met else None


class GpuModels(BuiltIn):
    """Enforces quotas on GPU models.

    For a job that can run on only one model, the quota is checked in `admit`, so the job may evict to free
    it. For any other job, a model's nodes are filtered out, pod by pod, as its quota runs out.
    """

    name = "gpu-models"
    needs_state = True

    def admit(self, session: Session, request: QuotaRequest) -> Reason | None:
        for name in sorted(session.snapshot.queues.model_quotas):
            asked = request.resources.get(split_name(name)[0])
            if asked and _is_tied(session.snapshot, request.job, name):
                shortage = _shortage(session, request.job, name, asked, request.pipelined)
                if shortage:
                    return shortage.reason()
        return None

    def pre_filter(self, cycle_state: CycleState) -> None:
        snapshot = cycle_state.session.snapshot
        if not snapshot.queues.model_quotas:
            return
        tree = snapshot.queues.by_model
        bounds = {name for queue in tree.path(cycle_state.job.queue) for name in queue.capability}
        bounds.update(name for queue in tree.guaranteed for name in queue.guarantee)
        # `admit` is not called for a moved victim.
        is_moved = cycle_state.job.id != cycle_state.statement.job.id
        if names := [
            name
            for name in sorted(bounds)
            if (split_name(name)[0] in cycle_state.shape.request or cycle_state.shape.varies)
            and (is_moved or not _is_tied(snapshot, cycle_state.job, name))
        ]:
            cycle_state.state[self.name], cycle_state.one_pod_per_pass = names, True
            if cycle_state.shape.varies:
                cycle_state.pickers.append(partial(self._check_devices, cycle_state))

    def _check_devices(self, cycle_state: CycleState, column: int, uses: Uses) -> Uses | None:
        """The pod may count as more than the least, by which the nodes were filtered."""
        exhausted = self._exhausted(cycle_state, cycle_state.shape.request_with(uses))
        return None if any(nodes[column] for _, nodes in exhausted) else uses

    def filter(self, cycle_state: CycleState) -> Mask | None:
        if self.name not in cycle_state.state:
            return None
        allowed = cycle_state.nodes.everywhere()
        for _, nodes in self._exhausted(cycle_state):
            allowed &= ~nodes
        return allowed

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        models = models_of(cycle_state.nodes, cycle_state.session.snapshot.model_label)
        for shortage, nodes in self._exhausted(cycle_state):
            resource, model = split_name(shortage.resource)
            # Report the gang's tentatively placed pods as requested, not as in use.
            placed = cycle_state.statement.placements()
            own = sum(each.request.get(resource, 0) for each in placed if models.get(each.node) == model)
            told = shortage._replace(used=shortage.used - own, asked=shortage.asked + own)
            yield int((refused & nodes).sum()), f"have a model whose quota is full ({told.message})"
            refused = refused & ~nodes

    def _exhausted(
        self, cycle_state: CycleState, request: Resources | None = None
    ) -> Iterable[tuple[Shortage, Mask]]:
        session, request = cycle_state.session, request or cycle_state.shape.request
        for name in cycle_state.state[self.name]:
            resource, model = split_name(name)
            if shortage := _shortage(
                session, cycle_state.job, name, request.get(resource, 0), cycle_state.pipelined
            ):
                yield shortage, nodes_with(cycle_state.nodes, session.snapshot.model_label, model)


def _shortage(session: Session, job: Job, name: str, asked: int, pipelined: bool) -> Shortage | None:
    snapshot, request = session.snapshot, QuotaRequest(job, {name: asked}, pipelined)
    tree, queue_usage = snapshot.queues.by_model, snapshot.model_usage
    shortage = over_capability(tree, queue_usage, request)
    if shortage is None and tree.guaranteed:
        total = snapshot.total_of_model(name)
        shares = snapshot.nodes.memo((tree, name, total), lambda: work_out_shares(tree, {name: total}, {}))
        shortage = into_guarantees(tree, queue_usage, shares, request, session.brings_nodes(job))
    held = (_held_for_another(session, request, name, hold) for hold in session.holds)
    return shortage or next(filter(None, held), None)


def _held_for_another(session: Session, request: QuotaRequest, name: str, hold: Hold) -> Shortage | None:
    """As with other quotas, small jobs must not keep taking what a starving gang waits for."""
    snapshot = session.snapshot
    if not (held := hold.request.get(split_name(name)[0])):
        return None
    if not _is_tied(snapshot, hold.job, name):
        # A gang that may choose among models needs the quota of the one on which its space is held.
        there = nodes_with(snapshot.nodes, snapshot.model_label, split_name(name)[1])
        if not (hold.job.gpu_models and hold.binds(request.job) and hold.plans_for(there)):
            return None
    tree, asked = snapshot.queues.by_model, request.resources[name]
    for queue in tree.path(hold.job.queue):
        if name in queue.capability and tree.is_within(request.job.queue, queue.name):
            used, ceiling = (
                snapshot.model_usage.in_use(queue.name, name, request.pipelined),
                queue.capability[name],
            )
            if used + asked + held > ceiling and hold.binds(request.job):
                kept_for = f"held for {mention_job(hold.job)}"
                return Shortage("QueueCapability", queue.name, name, ceiling, used, asked, held, kept_for)
    return None


def _is_tied(snapshot: Snapshot, job: Job, name: str) -> bool:
    """Whether labels alone keep all the job's devices of this kind to this model."""
    resource, model = split_name(name)
    nodes, pool = snapshot.nodes, snapshot.queues.pool_of(job.queue)
    if resource not in nodes.rows:
        return False
    possible = ~nodes.everywhere()
    for task in job.tasks:
        if resource in task.shape.request:
            possible |= selected(nodes, pool, task.shape.reach)
    if job.gpu_models:
        possible &= nodes_meant(nodes, snapshot.model_label, job.gpu_models)
    possible &= nodes.allocatable[nodes.rows[resource]] > 0
    return bool(possible.any() and not (possible & ~nodes_with(nodes, snapshot.model_label, model)).any())
