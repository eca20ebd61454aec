from typing import NamedTuple

import numpy as np

from batchyard_scheduler.framework.attempt import Attempt
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.model.node_table import NodeTable, Scores

_COMPANIONS = ("cpu", "memory")
_STRANDING = 60.0  # for each GPU that is left without its part of the node's CPU or memory
_SLACK = 1.3  # a GPU is still of use with somewhat less than its part
_BREAKING = 6.0  # for each GPU of an idle node


class _Layout(NamedTuple):
    rows: list[int]  # of the kinds of GPU
    gpus: Scores
    served: dict[str, Scores]  # how many of a node's GPUs one unit of CPU or memory goes with


class SpareGpus(BuiltIn):
    """Keeps GPUs usable: CPU-only pods stay off their nodes, none is stranded, and idle nodes stay whole."""

    name = "spare-gpus"
    score_weight = 0.75

    def score(self, attempt: Attempt) -> Scores | None:
        nodes, request, free = attempt.nodes, attempt.shape.request, attempt.free
        rows, gpus, served = nodes.memo(self.name, lambda: _layout(nodes))
        if not rows:
            return None
        asked = sum(amount for name, amount in request.items() if _is_gpu(name))
        harm = np.zeros(len(nodes))
        if attempt.session.config.scoring == "binpack":
            idle = free[rows].sum(axis=0)
            before, after = idle, idle - asked
            for name, per_unit in served.items():
                before = np.minimum(before, free[nodes.rows[name]] * per_unit)
                after = np.minimum(after, (free[nodes.rows[name]] - request.get(name, 0)) * per_unit)
            harm = (before - after - asked) * _STRANDING + (idle == gpus) * (gpus - asked) * _BREAKING
        if asked:
            scores: Scores = (75 - harm).clip(0, 100)
        else:
            scores = np.where(gpus > 0, (60 - harm).clip(0, 60), 100)
        return scores


def _is_gpu(resource: str) -> bool:
    return resource.rpartition("/")[2] in ("gpu", "tpu", "gaudi", "neuron")


def _layout(nodes: NodeTable) -> _Layout:
    rows = [row for name, row in nodes.rows.items() if _is_gpu(name)]
    gpus = nodes.allocatable[rows].sum(axis=0).astype(np.float64)
    present = [name for name in _COMPANIONS if name in nodes.rows]
    return _Layout(
        rows,
        gpus,
        {name: _SLACK * gpus / np.maximum(nodes.allocatable[nodes.rows[name]], 1) for name in present},
    )
