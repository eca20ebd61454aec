import numpy as np

from batchyard_scheduler.framework.attempt import Attempt
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.model.node_table import Mask, Scores
from batchyard_scheduler.model.resources import PODS

# Devices are the scarce thing: leaving whole GPU nodes free matters more than packing CPUs.
_DEVICE_WEIGHT = 10


class BinPack(BuiltIn):
    """Prefers the node that would be fullest in the resources that the pod asks for, or else the emptiest."""

    name = "binpack"
    score_weight = 0.25

    def pre_score(self, attempt: Attempt, feasible: Mask) -> None:
        attempt.one_pod_per_pass |= attempt.session.config.scoring == "spread"

    def score(self, attempt: Attempt) -> Scores | None:
        nodes, config = attempt.nodes, attempt.session.config
        weights = {
            name: config.resource_weights.get(name, _DEVICE_WEIGHT if "/" in name else 1)
            for name in attempt.shape.request
            if name != PODS and name in nodes.rows
        }
        if not any(weights.values()):
            return None
        per_unit = nodes.memo(self.name, lambda: 1.0 / np.maximum(nodes.allocatable, 1))
        scale = 100.0 / sum(weights.values())
        left, free = np.zeros(len(nodes)), attempt.free
        for name, weight in weights.items():
            row = nodes.rows[name]
            left += (free[row] - attempt.shape.request[name]) * per_unit[row] * (weight * scale)
        return left if config.scoring == "spread" else 100.0 - left
