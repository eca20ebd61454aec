from functools import cache
from typing import NamedTuple

import numpy as np

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn, DependsOn
from batchyard_scheduler.model.devices import GPU
from batchyard_scheduler.model.node_table import NodeTable, RoughScores
from batchyard_scheduler.model.quantity import per_unit

_HOST_RESOURCES = ("cpu", "memory")
_STRANDING = 60.0  # penalty per GPU left without its share of the node's CPU or memory
_SLACK = 1.3  # a GPU is still usable with somewhat less than its share
_BREAKING = 6.0  # penalty per GPU for starting to use an idle node
_HARMLESS, _BEST_FOR_CPU_ONLY = 75.0, 60.0  # base scores on a node with GPUs


class _Layout(NamedTuple):
    rows: list[tuple[int, int]]  # of the kinds of GPU, each with the amount that stands for one
    gpus: RoughScores
    served: dict[str, RoughScores]  # how many of a node's GPUs one unit of CPU or memory goes with
    noughts: RoughScores  # NumPy compares with arrays faster than with scalars
    hundreds: RoughScores
    floor_for_cpu_only: RoughScores


class SpareGpus(BuiltIn):
    """Keeps GPUs usable: CPU-only pods stay off their nodes, none is stranded, and idle nodes stay whole."""

    name = "spare-gpus"
    depends_on = DependsOn.FREE_SPACE
    score_weight = 0.75

    def score(self, cycle_state: CycleState) -> RoughScores | None:
        layout = cycle_state.nodes.memo(self.name, lambda: _layout(cycle_state.nodes))
        if not layout.rows:
            return None
        shape = cycle_state.shape
        amounts = (*shape.node_request.items(), *shape.device_request.items())
        asked = sum([amount / per_unit(name) for name, amount in amounts if _is_gpu(name)])
        gpus = layout.gpus[cycle_state.columns]
        nought = layout.noughts[: len(gpus)]
        is_packing = cycle_state.session.config.scoring == "binpack"
        scores = _benefit(cycle_state, layout, gpus, asked) if is_packing else nought.copy()
        if asked:
            scores += _HARMLESS
            np.minimum(scores, layout.hundreds[: len(gpus)], out=scores)
            return np.maximum(scores, nought, out=scores)
        np.minimum(scores, nought, out=scores)
        scores += _BEST_FOR_CPU_ONLY
        return np.maximum(scores, layout.floor_for_cpu_only[cycle_state.columns], out=scores)


def _benefit(cycle_state: CycleState, layout: _Layout, gpus: RoughScores, asked: float) -> RoughScores:
    """Negative where the pod would strand more GPUs than it uses, or start to use an idle node."""
    free, rows, request = cycle_state.rough_free(), cycle_state.nodes.rows, cycle_state.shape.request
    (row, unit), *others = layout.rows
    idle = free[row] / unit
    for row, unit in others:
        idle += free[row] / unit
    broken = (idle == gpus).astype(np.float32)
    if (remainders := cycle_state.session.snapshot.devices.remainders.get(GPU)) is not None:
        idle += remainders[cycle_state.columns].astype(np.float32) / per_unit(GPU)
    before, after = idle, idle - float(asked)
    for name, ratio in layout.served.items():
        ratio = ratio[cycle_state.columns]
        served = free[rows[name]] * ratio
        before = np.minimum(before, served)
        served -= ratio * float(request.get(name, 0))
        np.minimum(after, served, out=after)
    after -= before
    if asked:
        after += float(asked)
        gpus = gpus - float(asked)
    after *= _STRANDING
    broken *= gpus
    broken *= _BREAKING * cycle_state.session.compactness
    after -= broken
    return after  # type: ignore[no-any-return]


@cache
def _is_gpu(resource: str) -> bool:
    return resource.rpartition("/")[2] in ("gpu", "tpu", "gaudi", "neuron")


def _layout(nodes: NodeTable) -> _Layout:
    rows = [(row, per_unit(name)) for name, row in nodes.rows.items() if _is_gpu(name)]
    gpus = sum((nodes.allocatable[row] / unit for row, unit in rows), np.zeros(len(nodes))).astype(np.float32)
    served = {
        name: _SLACK * gpus * nodes.per_unit[nodes.rows[name]]
        for name in _HOST_RESOURCES
        if name in nodes.rows
    }
    hundreds = np.full_like(gpus, 100)
    return _Layout(rows, gpus, served, np.zeros_like(gpus), hundreds, hundreds * (gpus == 0))
