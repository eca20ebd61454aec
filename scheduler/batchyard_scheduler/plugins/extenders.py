from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from batchyard_scheduler.extenders.questions import Answer, Question
from batchyard_scheduler.extenders.settings import ExtenderSettings
from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.model.node_table import Mask, Scores
from batchyard_scheduler.model.reason import Change, Reason

_RETRY_SECONDS = 5
_SCORE_SCALE = 10  # extenders score up to 10, and plugins up to 100
_CAUSES_SHOWN = 3


class Extenders(BuiltIn):
    """Calls the extenders. It is the last filter, so that they get only the nodes that passed the others."""

    name = "extenders"

    def pre_filter(self, cycle_state: CycleState) -> None:
        if interested := [
            each for each in cycle_state.session.config.extenders if each.minds(cycle_state.shape)
        ]:
            known = cycle_state.session.plugin_state.setdefault(
                (self.name, cycle_state.job.id, cycle_state.task.name), {}
            )
            cycle_state.state[self.name] = [
                known.setdefault(each.name, _ExtenderResults(each)) for each in interested
            ]

    def filter(self, cycle_state: CycleState) -> Mask | None:
        if self.name not in cycle_state.state:
            return None
        mask = cycle_state.candidates.copy()
        for node in self._refusals(cycle_state, mask):
            mask[cycle_state.nodes.columns[node]] = False
        return mask

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        causes = Counter(self._refusals(cycle_state, refused).values()).most_common()
        yield from ((count, f"are refused by {cause}") for cause, count in causes[:_CAUSES_SHOWN])
        yield sum(count for _, count in causes[_CAUSES_SHOWN:]), "are refused by an extender for other causes"

    def score(self, cycle_state: CycleState) -> Scores | None:
        if self.name not in cycle_state.state or cycle_state.session.is_emptied:
            return None
        scores, nodes = np.zeros(len(cycle_state.nodes)), _names(cycle_state, cycle_state.candidates)
        for results in cycle_state.state[self.name]:
            for node, score in results.scores(cycle_state, nodes).items():
                scores[cycle_state.nodes.columns[node]] += score * results.extender.weight * _SCORE_SCALE
        return scores

    def _refusals(self, cycle_state: CycleState, among: Mask) -> dict[str, str]:
        nodes = _names(cycle_state, among)
        causes: dict[str, str] = {}
        for results in cycle_state.state[self.name]:
            refusals = results.refusals(cycle_state, nodes)
            causes |= {node: f"extender {results.extender.name} ({why})" for node, why in refusals.items()}
            nodes = [node for node in nodes if node not in refusals]
        return causes


class _ExtenderResults:
    """One extender's answers for one task in this cycle. The extender is asked about each node once."""

    def __init__(self, extender: ExtenderSettings) -> None:
        self.extender = extender
        self._diagnoses: dict[str, str | None] = {}
        self._unresolvable: set[str] = set()
        self._on_victims: dict[tuple[str, tuple[str, ...]], str | None] = {}
        self._further_victims: dict[tuple[str, tuple[str, ...]], tuple[str, ...]] = {}
        self._scores: dict[str, int] = {}
        self._error = ""

    def refusals(self, cycle_state: CycleState, nodes: list[str]) -> Mapping[str, str]:
        if cycle_state.session.is_emptied:
            return {node: why for node in nodes if (why := self._lasting_refusal(cycle_state, node))}
        if self.extender.filter_verb and (new := [node for node in nodes if node not in self._diagnoses]):
            answer = self._ask(cycle_state, "filter", new)
            self._diagnoses |= {node: answer.refusals.get(node) for node in new}
            self._unresolvable.update(answer.unresolvable)
        diagnoses = {node: self._diagnoses.get(node) for node in nodes}
        if cycle_state.pipelined and self.extender.preempt_verb:
            diagnoses |= self._with_victims(
                cycle_state, [node for node in nodes if node not in self._unresolvable]
            )
        if self._error and not self.extender.is_ignorable and nodes:
            message = f"extender {self.extender.name} failed: {self._error}"
            cycle_state.refusal = Reason(
                "ExtenderFailed", message, Change(0), cycle_state.session.now + _RETRY_SECONDS
            )
            return dict.fromkeys(nodes, self._error)
        return {node: why for node, why in diagnoses.items() if why}

    def scores(self, cycle_state: CycleState, nodes: list[str]) -> Mapping[str, int]:
        """If the call fails, its scores are ignored, as in kube-scheduler."""
        if self.extender.prioritize_verb and (new := [node for node in nodes if node not in self._scores]):
            answer = self._ask(cycle_state, "prioritize", new)
            self._scores |= {node: answer.scores.get(node, 0) for node in new}
        return self._scores

    def _lasting_refusal(self, cycle_state: CycleState, node: str) -> str | None:
        is_ours_to_free = any(pod.job for pod in cycle_state.session.actual.pods_on(node))
        return None if is_ours_to_free and node not in self._unresolvable else self._diagnoses.get(node)

    def _with_victims(self, cycle_state: CycleState, nodes: list[str]) -> dict[str, str | None]:
        """For nodes with terminating pods, the `preempt` answer replaces the `filter` answer."""
        pods_on = cycle_state.session.snapshot.pods_on
        leaving = {
            node: tuple(sorted(pod.key for pod in pods_on(node) if not pod.occupies_later)) for node in nodes
        }
        leaving = {node: pods for node, pods in leaving.items() if pods}
        if new := {node: pods for node, pods in leaving.items() if (node, pods) not in self._on_victims}:
            answer = self._ask(cycle_state, "preempt", list(new), new)
            for node, pods in new.items():
                self._on_victims[node, pods] = (
                    self._diagnoses.get(node) if self._error else answer.refusals.get(node)
                )
                self._further_victims[node, pods] = answer.further_victims.get(node, ())
        cycle_state.further_victims |= {
            node: self._further_victims[node, pods] for node, pods in leaving.items()
        }
        return {node: self._on_victims[node, pods] for node, pods in leaving.items()}

    def _ask(
        self,
        cycle_state: CycleState,
        topic: str,
        nodes: list[str],
        victims: Mapping[str, tuple[str, ...]] | None = None,
    ) -> Answer:
        if self._error:
            return Answer()
        session = cycle_state.session
        question = Question(
            self.extender.name, topic, cycle_state.job.id, cycle_state.task.name, tuple(nodes), victims or {}
        )
        answer = session.ask_extender(question)
        if topic != "prioritize":
            self._error = answer.error
        return answer


def _names(cycle_state: CycleState, mask: Mask) -> list[str]:
    return [cycle_state.nodes.nodes[column].name for column in np.flatnonzero(mask)]
