from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchyard_scheduler.framework.attempt import Attempt
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.model.node_table import NodeTable, RoughScores

_COMPANIONS = ("cpu", "memory")
_STRANDING = 60.0  # for each GPU that is left without its part of the node's CPU or memory
_SLACK = 1.3  # a GPU is still of use with somewhat less than its part
_BREAKING = 6.0  # for each GPU of an idle node
_HARMLESS, _BEST_FOR_CPU_ONLY = 75, 60  # on a node with GPUs


class _Layout(NamedTuple):
    rows: list[int]  # of the kinds of GPU
    gpus: RoughScores
    served: dict[str, RoughScores]  # how many of a node's GPUs one unit of CPU or memory goes with
    bounds: NDArray[np.float32]  # 0, and 100, for each node: NumPy compares arrays faster than scalars
    floor_for_cpu_only: RoughScores


class SpareGpus(BuiltIn):
    """Keeps GPUs usable: CPU-only pods stay off their nodes, none is stranded, and idle nodes stay whole."""

    name = "spare-gpus"
    score_weight = 0.75

    def score(self, attempt: Attempt) -> RoughScores | None:
        layout = attempt.nodes.memo(self.name, lambda: _layout(attempt.nodes))
        if not layout.rows:
            return None
        asked = sum([amount for name, amount in attempt.shape.request.items() if _is_gpu(name)])
        is_packing = attempt.session.config.scoring == "binpack"
        scores: RoughScores = _benefit(attempt, layout, asked) if is_packing else layout.bounds[0].copy()
        if asked:
            scores += _HARMLESS
            np.minimum(scores, layout.bounds[1], out=scores)
            np.maximum(scores, layout.bounds[0], out=scores)
            return scores
        np.minimum(scores, layout.bounds[0], out=scores)
        scores += _BEST_FOR_CPU_ONLY
        return np.maximum(scores, layout.floor_for_cpu_only, out=scores)


def _benefit(attempt: Attempt, layout: _Layout, asked: int) -> RoughScores:
    """Negative where the pod would cost more usable GPUs than it takes, or break into an idle node."""
    free, rows, request = attempt.rough_free(), attempt.nodes.rows, attempt.shape.request
    idle = free[layout.rows[0]] if len(layout.rows) == 1 else free[layout.rows].sum(axis=0)
    before, after = idle, idle - asked
    for name, per_unit in layout.served.items():
        served = free[rows[name]] * per_unit
        before = np.minimum(before, served)
        served -= per_unit * float(request.get(name, 0))
        np.minimum(after, served, out=after)
    after -= before
    after += asked
    after *= _STRANDING
    broken = (idle == layout.gpus).astype(np.float32)
    broken *= attempt.nodes.memo((SpareGpus.name, asked), lambda: (layout.gpus - asked) * _BREAKING)
    after -= broken
    return after  # type: ignore[no-any-return]


@cache
def _is_gpu(resource: str) -> bool:
    return resource.rpartition("/")[2] in ("gpu", "tpu", "gaudi", "neuron")


def _layout(nodes: NodeTable) -> _Layout:
    rows = [row for name, row in nodes.rows.items() if _is_gpu(name)]
    gpus = nodes.allocatable[rows].sum(axis=0).astype(np.float32)
    served = {
        name: _SLACK * gpus * nodes.per_unit[nodes.rows[name]] for name in _COMPANIONS if name in nodes.rows
    }
    bounds = np.repeat(np.array([[0], [100]], dtype=np.float32), len(nodes), axis=1)
    return _Layout(rows, gpus, served, bounds, bounds[1] * (gpus == 0))
