"""Nodes that take no pods, or only those that tolerate them."""

from collections.abc import Iterable

from batchyard_scheduler.framework.attempt import Attempt
from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.model.node import Taint
from batchyard_scheduler.model.node_table import Mask

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class Readiness(Plugin):
    name = "readiness"

    def filter(self, attempt: Attempt) -> Mask:
        return attempt.nodes.memo(self.name, lambda: attempt.nodes.where(lambda node: node.ready))

    def explain(self, attempt: Attempt, refused: Mask) -> Iterable[tuple[int, str]]:
        yield int(refused.sum()), "are not ready"


class Cordon(Plugin):
    name = "cordon"

    def filter(self, attempt: Attempt) -> Mask | None:
        if any(toleration.tolerates(_CORDON) for toleration in attempt.shape.tolerations):
            return None
        return attempt.nodes.memo(self.name, lambda: attempt.nodes.where(lambda node: not node.cordoned))

    def explain(self, attempt: Attempt, refused: Mask) -> Iterable[tuple[int, str]]:
        yield int(refused.sum()), "are cordoned"


class Taints(Plugin):
    name = "taints"

    def filter(self, attempt: Attempt) -> Mask:
        nodes, tolerations = attempt.nodes, attempt.shape.tolerations

        def tolerated(taints: tuple[Taint, ...]) -> bool:
            return all(
                taint.effect == "PreferNoSchedule" or any(each.tolerates(taint) for each in tolerations)
                for taint in taints
            )

        return nodes.memo(
            (self.name, tolerations), lambda: nodes.where_value("taints", lambda node: node.taints, tolerated)
        )

    def explain(self, attempt: Attempt, refused: Mask) -> Iterable[tuple[int, str]]:
        yield int(refused.sum()), "are tainted"
