"""Nodes that take no pods, or only those that tolerate them."""

from collections.abc import Iterable

import numpy as np

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn, DependsOn
from batchyard_scheduler.model.node import Taint
from batchyard_scheduler.model.node_table import Mask, NodeTable, Scores
from batchyard_scheduler.model.reach import in_reach, tolerated
from batchyard_scheduler.model.reason import Change

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class Readiness(BuiltIn):
    name = "readiness"
    depends_on = DependsOn.NODE

    def filter(self, cycle_state: CycleState) -> Mask:
        return cycle_state.nodes.memo(self.name, lambda: cycle_state.nodes.where(lambda node: node.ready))

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        yield int(refused.sum()), "are not ready"


class Cordon(BuiltIn):
    name = "cordon"
    depends_on = DependsOn.NODE

    def filter(self, cycle_state: CycleState) -> Mask | None:
        if any(toleration.tolerates(_CORDON) for toleration in cycle_state.shape.tolerations):
            return None
        return cycle_state.nodes.memo(
            self.name, lambda: cycle_state.nodes.where(lambda node: not node.cordoned)
        )

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        yield int(refused.sum()), "are cordoned"


class Taints(BuiltIn):
    name = "taints"
    depends_on = DependsOn.NODE
    score_weight = 3

    def filter(self, cycle_state: CycleState) -> Mask:
        return tolerated(cycle_state.nodes, cycle_state.shape.tolerations)

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        yield int(refused.sum()), "are tainted"

    def score(self, cycle_state: CycleState) -> Scores | None:
        nodes, tolerations = cycle_state.nodes, cycle_state.shape.tolerations

        def count() -> Scores | None:
            counts = np.zeros(len(nodes))
            for taint, columns in nodes.memo("soft taints", lambda: _soft_taints(nodes)).items():
                counts[columns] += not any(each.tolerates(taint) for each in tolerations)
            return 100 / (1 + counts) if counts.any() else None

        return nodes.memo(("soft taints", tolerations), count)


class PastRefusals(BuiltIn):
    """Makes a node that rejected one of the job's pods, or on which one failed, the last choice."""

    name = "past-refusals"

    def score(self, cycle_state: CycleState) -> Scores | None:
        if not cycle_state.job.refused_by:
            return None
        scores = np.zeros(len(cycle_state.nodes))
        for node in cycle_state.job.refused_by:
            if node in cycle_state.nodes.columns:
                scores[cycle_state.nodes.columns[node]] -= 10_000
        return scores


class BadNodes(BuiltIn):
    """Keeps a user's jobs off the nodes on which they keep failing, unless a job can run nowhere else."""

    name = "bad-nodes"
    needs_state = True

    def pre_filter(self, cycle_state: CycleState) -> None:
        session, job, nodes = cycle_state.session, cycle_state.job, cycle_state.nodes
        if not (names := session.snapshot.cluster_objects.avoided.get(job.user)):
            return
        allowed = nodes.everywhere()
        allowed[[nodes.columns[name] for name in names if name in nodes.columns]] = False
        pool, reach = session.snapshot.queues.pool_of(job.queue), job.reach_of(cycle_state.task)
        others = allowed & nodes.schedulable & in_reach(nodes, session.snapshot.model_label, pool, reach)
        if (nodes.slots(nodes.allocatable, cycle_state.shape.whole_request) * others).any():
            cycle_state.state[self.name] = allowed
            cycle_state.helped_by |= Change.SURROUNDINGS

    def filter(self, cycle_state: CycleState) -> Mask | None:
        return cycle_state.state.get(self.name)

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        yield int(refused.sum()), "are avoided for now, since its owner's jobs keep failing there"


def _soft_taints(nodes: NodeTable) -> dict[Taint, list[int]]:
    columns: dict[Taint, list[int]] = {}
    for column, node in enumerate(nodes.nodes):
        for taint in node.taints:
            if taint.effect == "PreferNoSchedule":
                columns.setdefault(taint, []).append(column)
    return columns
