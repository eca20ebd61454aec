from collections.abc import Iterable
from typing import Any, cast

from batchyard_scheduler.config import Config
from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn, DependsOn
from batchyard_scheduler.model.node_table import Mask, NodeTable, RoughScores
from batchyard_scheduler.model.resources import PODS, is_device

# Devices are the scarce thing: leaving whole GPU nodes free matters more than packing CPUs.
_DEVICE_WEIGHT = 10


class BinPack(BuiltIn):
    """Prefers the fullest node in the resources that the pod requests, or the emptiest under `spread`."""

    name = "binpack"
    depends_on = DependsOn.FREE_SPACE
    score_weight = 0.25

    def pre_score(self, cycle_state: CycleState, feasible: Mask) -> None:
        cycle_state.one_pod_per_pass |= cycle_state.session.config.scoring == "spread"

    def score(self, cycle_state: CycleState) -> RoughScores | None:
        nodes, config, request = cycle_state.nodes, cycle_state.session.config, cycle_state.shape.footprint
        weight = cycle_state.session.compactness
        key = self.name, weight, config.scoring, *request, *config.resource_weights.items()
        if not (factors := nodes.memo(key, lambda: _factors(nodes, config, request, weight))):
            return None
        free = cycle_state.rough_free()
        scores: Any = 0 if config.scoring == "spread" else 100
        for name, row, factor in factors:
            left = free[row] - float(request[name])
            left *= factor[cycle_state.columns]
            left += scores
            scores = left
        return cast(RoughScores, scores)


def _factors(
    nodes: NodeTable, config: Config, resources: Iterable[str], compactness: float
) -> list[tuple[str, int, RoughScores]]:
    """For each resource that counts: its row, and what a unit that is left free adds to a node's score."""
    weights = {
        name: config.resource_weights.get(name, _DEVICE_WEIGHT if is_device(name) else 1)
        for name in resources
        if name != PODS and name in nodes.rows
    }
    scale = (100 if config.scoring == "spread" else -100 * compactness) / (sum(weights.values()) or 1)
    return [
        (name, nodes.rows[name], nodes.per_unit[nodes.rows[name]] * (weight * scale))
        for name, weight in weights.items()
        if weight
    ]
