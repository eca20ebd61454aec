from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from batchyard_scheduler.extenders.questions import Answer, Question
from batchyard_scheduler.extenders.settings import ExtenderSettings
from batchyard_scheduler.framework.cycle_state import Attempt
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.model.node_table import Mask, Scores
from batchyard_scheduler.model.reason import Change, Reason

_RETRY_SECONDS = 5
_SCORE_SCALE = 10  # theirs go up to 10, and ours to 100
_CAUSES_TOLD = 3


class Extenders(BuiltIn):
    """The last filter, so that an extender hears only of nodes that passed all the others."""

    name = "extenders"

    def pre_filter(self, attempt: Attempt) -> None:
        if minding := [each for each in attempt.session.config.extenders if each.minds(attempt.shape)]:
            known = attempt.session.plugin_state.setdefault(
                (self.name, attempt.job.id, attempt.task.name), {}
            )
            attempt.state[self.name] = [known.setdefault(each.name, _Opinion(each)) for each in minding]

    def filter(self, attempt: Attempt) -> Mask | None:
        if self.name not in attempt.state:
            return None
        mask = attempt.candidates.copy()
        for node in self._refusals(attempt, mask):
            mask[attempt.nodes.columns[node]] = False
        return mask

    def explain(self, attempt: Attempt, refused: Mask) -> Iterable[tuple[int, str]]:
        causes = Counter(self._refusals(attempt, refused).values()).most_common()
        yield from ((count, f"are refused by {cause}") for cause, count in causes[:_CAUSES_TOLD])
        yield sum(count for _, count in causes[_CAUSES_TOLD:]), "are refused by an extender for other causes"

    def score(self, attempt: Attempt) -> Scores | None:
        if self.name not in attempt.state or attempt.session.is_emptied:
            return None
        scores, nodes = np.zeros(len(attempt.nodes)), _names(attempt, attempt.candidates)
        for opinion in attempt.state[self.name]:
            for node, score in opinion.scores(attempt, nodes).items():
                scores[attempt.nodes.columns[node]] += score * opinion.extender.weight * _SCORE_SCALE
        return scores

    def _refusals(self, attempt: Attempt, among: Mask) -> dict[str, str]:
        nodes = _names(attempt, among)
        causes: dict[str, str] = {}
        for opinion in attempt.state[self.name]:
            refusals = opinion.refusals(attempt, nodes)
            causes |= {node: f"extender {opinion.extender.name} ({why})" for node, why in refusals.items()}
            nodes = [node for node in nodes if node not in refusals]
        return causes


class _Opinion:
    """What one extender has said of one task in this cycle. It is asked about each node once."""

    def __init__(self, extender: ExtenderSettings) -> None:
        self.extender = extender
        self._diagnoses: dict[str, str | None] = {}
        self._unresolvable: set[str] = set()
        self._on_victims: dict[tuple[str, tuple[str, ...]], str | None] = {}
        self._further_victims: dict[tuple[str, tuple[str, ...]], tuple[str, ...]] = {}
        self._scores: dict[str, int] = {}
        self._error = ""

    def refusals(self, attempt: Attempt, nodes: list[str]) -> Mapping[str, str]:
        if attempt.session.is_emptied:
            return {node: why for node in nodes if (why := self._lasting_refusal(attempt, node))}
        if self.extender.filter_verb and (new := [node for node in nodes if node not in self._diagnoses]):
            answer = self._ask(attempt, "filter", new)
            self._diagnoses |= {node: answer.refusals.get(node) for node in new}
            self._unresolvable.update(answer.unresolvable)
        diagnoses = {node: self._diagnoses.get(node) for node in nodes}
        if attempt.later and self.extender.preempt_verb:
            diagnoses |= self._with_victims(
                attempt, [node for node in nodes if node not in self._unresolvable]
            )
        if self._error and not self.extender.is_ignorable and nodes:
            message = f"extender {self.extender.name} failed: {self._error}"
            attempt.refusal = Reason(
                "ExtenderFailed", message, Change(0), attempt.session.now + _RETRY_SECONDS
            )
            return dict.fromkeys(nodes, self._error)
        return {node: why for node, why in diagnoses.items() if why}

    def scores(self, attempt: Attempt, nodes: list[str]) -> Mapping[str, int]:
        """A failure costs only the scores, as with kube-scheduler."""
        if self.extender.prioritize_verb and (new := [node for node in nodes if node not in self._scores]):
            answer = self._ask(attempt, "prioritize", new)
            self._scores |= {node: answer.scores.get(node, 0) for node in new}
        return self._scores

    def _lasting_refusal(self, attempt: Attempt, node: str) -> str | None:
        is_ours_to_free = any(pod.job for pod in attempt.session.actual.pods_on(node))
        return None if is_ours_to_free and node not in self._unresolvable else self._diagnoses.get(node)

    def _with_victims(self, attempt: Attempt, nodes: list[str]) -> dict[str, str | None]:
        """Where pods are on their way out, its word on those victims replaces its word on the node."""
        pods_on = attempt.session.snapshot.pods_on
        leaving = {
            node: tuple(sorted(pod.key for pod in pods_on(node) if not pod.holds_later)) for node in nodes
        }
        leaving = {node: pods for node, pods in leaving.items() if pods}
        if new := {node: pods for node, pods in leaving.items() if (node, pods) not in self._on_victims}:
            answer = self._ask(attempt, "preempt", list(new), new)
            for node, pods in new.items():
                self._on_victims[node, pods] = (
                    self._diagnoses.get(node) if self._error else answer.refusals.get(node)
                )
                self._further_victims[node, pods] = answer.further_victims.get(node, ())
        attempt.further_victims |= {node: self._further_victims[node, pods] for node, pods in leaving.items()}
        return {node: self._on_victims[node, pods] for node, pods in leaving.items()}

    def _ask(
        self,
        attempt: Attempt,
        topic: str,
        nodes: list[str],
        victims: Mapping[str, tuple[str, ...]] | None = None,
    ) -> Answer:
        if self._error:
            return Answer()
        session = attempt.session
        question = Question(
            self.extender.name, topic, attempt.job.id, attempt.task.name, tuple(nodes), victims or {}
        )
        answer = session.ask_extender(question)
        if topic != "prioritize":
            self._error = answer.error
        return answer


def _names(attempt: Attempt, mask: Mask) -> list[str]:
    return [attempt.nodes.nodes[column].name for column in np.flatnonzero(mask)]
