from typing import Any, cast

from batchyard_scheduler.framework.attempt import Attempt
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.model.node_table import Mask, RoughScores
from batchyard_scheduler.model.resources import PODS

# Devices are the scarce thing: leaving whole GPU nodes free matters more than packing CPUs.
_DEVICE_WEIGHT = 10


class BinPack(BuiltIn):
    """Prefers the node that would be fullest in the resources that the pod asks for, or else the emptiest."""

    name = "binpack"
    score_weight = 0.25

    def pre_score(self, attempt: Attempt, feasible: Mask) -> None:
        attempt.one_pod_per_pass |= attempt.session.config.scoring == "spread"

    def score(self, attempt: Attempt) -> RoughScores | None:
        nodes, config = attempt.nodes, attempt.session.config
        weights = {
            name: config.resource_weights.get(name, _DEVICE_WEIGHT if "/" in name else 1)
            for name in attempt.shape.request
            if name != PODS and name in nodes.rows
        }
        if not any(weights.values()):
            return None
        is_spreading, free = config.scoring == "spread", attempt.rough_free()
        scale = (100 if is_spreading else -100) / sum(weights.values())
        scores: Any = 0 if is_spreading else 100
        for name, weight in weights.items():
            left = free[nodes.rows[name]] - float(attempt.shape.request[name])
            left *= nodes.per_unit[nodes.rows[name]]
            left *= weight * scale
            left += scores
            scores = left
        return cast(RoughScores, scores)
