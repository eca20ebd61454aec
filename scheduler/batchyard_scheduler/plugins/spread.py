"""Topology spread constraints."""

from collections.abc import Iterable
from math import log

import numpy as np

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.neighbours import Spread, narrowed
from batchyard_scheduler.model.node_table import Mask, Scores
from batchyard_scheduler.model.reason import Change
from batchyard_scheduler.model.selectors import selects
from batchyard_scheduler.plugins.node_affinity import NodeAffinity, NodeSelector
from batchyard_scheduler.plugins.node_state import Taints
from batchyard_scheduler.plugins.tally import stretched


class TopologySpread(BuiltIn):
    name = "topology-spread"
    needs_state = True
    score_weight = 2

    def pre_filter(self, cycle_state: CycleState) -> None:
        if cycle_state.shape.spreads:
            cycle_state.state[self.name] = [_Skew(cycle_state, each) for each in cycle_state.shape.spreads]
            cycle_state.helped_by |= Change.NEIGHBOURS

    def filter(self, cycle_state: CycleState) -> Mask | None:
        masks = [skew.allowed() for skew in self._skews(cycle_state, is_required=True)]
        return np.logical_and.reduce(masks) if masks else None

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        for skew in self._skews(cycle_state, is_required=True):
            label, allowed = skew.rule.topology_key, skew.allowed()
            yield int((refused & ~skew.domains.labelled).sum()), f"lack the label {label}"
            too_many = refused & skew.domains.labelled & ~allowed
            yield int(too_many.sum()), f"are beyond maxSkew {skew.rule.max_skew} of its spread over {label}"
            refused = refused & allowed

    def score(self, cycle_state: CycleState) -> Scores | None:
        if not (skews := self._skews(cycle_state, is_required=False)):
            return None
        labelled = skews[0].with_all_labels
        scores = stretched(
            -np.sum([skew.crowding() for skew in skews], axis=0), cycle_state.candidates & labelled
        )
        return np.where(labelled, 100.0 if scores is None else scores, 0.0)

    def _skews(self, cycle_state: CycleState, is_required: bool) -> "list[_Skew]":
        if self.name not in cycle_state.state:
            return []
        return [each for each in cycle_state.state[self.name] if each.rule.is_required == is_required]


class _Skew:
    def __init__(self, cycle_state: CycleState, rule: Spread) -> None:
        self.rule, self._cycle_state, nodes = rule, cycle_state, cycle_state.nodes
        self.domains = nodes.domains(rule.topology_key)
        self._selector = narrowed(rule.selector, cycle_state.pod_info.labels, rule.same_keys)
        self._counts_itself = selects(self._selector, cycle_state.pod_info.labels)
        self.with_all_labels = nodes.everywhere()
        for each in cycle_state.shape.spreads:
            if each.is_required == rule.is_required:
                self.with_all_labels &= nodes.domains(each.topology_key).labelled
        self._counted = self.with_all_labels.copy()
        for plugin in [NodeSelector(), NodeAffinity()] * rule.honours_affinity + [
            Taints()
        ] * rule.honours_taints:
            if (mask := plugin.filter(cycle_state)) is not None:
                self._counted &= mask
        self._eligible = np.flatnonzero(self.domains.sums(self._counted))
        # With the nominated pods and without them: the rule must hold whether or not they come.
        self._counts = np.zeros((2, len(self.domains.names) + 1))
        if self._selector:  # kube-scheduler counts no pod for an empty selector
            cycle_state.follow(
                cycle_state.session.snapshot.pod_index.perhaps_selected_by(self._selector), self._count
            )
            cycle_state.one_pod_per_pass |= self._counts_itself

    def allowed(self) -> Mask:
        has_enough = len(self._eligible) >= self.rule.min_domains
        fewest = self._counts[:, self._eligible].min(axis=1, keepdims=True) if has_enough else 0
        within = (self._counts - fewest).max(axis=0) + self._counts_itself <= self.rule.max_skew
        mask: Mask = within[self.domains.codes] & self.domains.labelled
        return mask

    def crowding(self) -> Scores:
        """A pod counts for more where domains are many, and a larger maxSkew waters it down."""
        crowding: Scores = self._counts[0][self.domains.codes] * (
            log(len(self._eligible) + 2) / self.rule.max_skew
        )
        return crowding

    def _count(self, pod: Pod, sign: int) -> None:
        cycle_state = self._cycle_state
        theirs, column = (
            cycle_state.session.snapshot.pod_index.pod_info_of(pod),
            cycle_state.nodes.columns.get(pod.node),
        )
        if column is None or not self._counted[column] or theirs.is_terminating or not pod.is_allocated:
            return
        if theirs.namespace == cycle_state.job.namespace and selects(self._selector, theirs.labels):
            self._counts[: 1 + (pod.occupies_now or cycle_state.pipelined), self.domains.codes[column]] += (
                sign
            )
