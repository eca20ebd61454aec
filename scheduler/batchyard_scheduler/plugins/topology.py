from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from batchyard_scheduler.framework.cycle_state import Attempt
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.job import Job, Pod
from batchyard_scheduler.model.node_table import Mask, Scores
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.topology import Path, Topology, level_name, path_of, paths_to_try

_PER_RANK = 1000.0  # above all other scores together: a part is filled before the next is begun


class _Mates:
    """Where the pods are that this one must or should be with."""

    def __init__(self, attempt: Attempt, path: Path, task: str | None, is_required: bool) -> None:
        self.path, self.is_required = path, is_required
        self.domains = attempt.nodes.domains(*path)
        self._counts = np.zeros(len(self.domains.names) + 1)
        attempt.follow([attempt.job.id], partial(self._count, attempt, task))

    def nodes(self) -> Mask:
        if not self._counts[:-1].any():
            return self.domains.labelled
        mask: Mask = (self._counts[self.domains.codes] > 0) & self.domains.labelled
        return mask

    def _count(self, attempt: Attempt, task: str | None, pod: Pod, sign: int) -> None:
        is_mate = pod.job == attempt.job.id and task in (None, pod.task) and pod.is_allocated
        if is_mate and pod.node in attempt.nodes.columns:
            self._counts[self.domains.codes[attempt.nodes.columns[pod.node]]] += sign


class Topologies(BuiltIn):
    """Holds a pod to its mates' domain, and to the one that is being tried. `gathering` chooses those."""

    name = "topology"

    def pre_enqueue(self, session: Session, job: Job) -> Reason | None:
        levels, nodes = session.config.topology_levels, session.snapshot.nodes
        for topology in filter(None, [job.topology, *[task.topology for task in job.tasks]]):
            for level in filter(None, topology):
                path = path_of(level, levels)
                if not path or nodes.domains(*path).names:
                    continue
                if path == (level,) and "/" not in level and level not in (each.label for each in levels):
                    known = ", ".join(each.name for each in levels)
                    message = f"{level} is neither a topology level ({known}) nor a label of any node"
                    return Reason("UnknownTopology", message, Change.NODES)
                if level == topology.required:
                    message = (
                        f"it must run in one {level_name(path, levels)}, but no node has the label {path[-1]}"
                    )
                    return Reason("UnknownTopology", message, Change.NODES)
        return None

    def pre_filter(self, attempt: Attempt) -> None:
        if attempt.job.topology or attempt.task.topology:
            attempt.state[self.name] = [
                *_mates(attempt, attempt.job.topology, None),
                *_mates(attempt, attempt.task.topology, attempt.task.name),
            ]

    def filter(self, attempt: Attempt) -> Mask | None:
        if self.name not in attempt.state and not attempt.statement.confines:
            return None
        masks = [mask for mask, _ in self._diagnoses(attempt)]
        return np.logical_and.reduce(masks) if masks else None

    def explain(self, attempt: Attempt, refused: Mask) -> Iterable[tuple[int, str]]:
        for mask, phrase in self._diagnoses(attempt):
            yield int((refused & ~mask).sum()), phrase
            refused = refused & mask

    def score(self, attempt: Attempt) -> Scores | None:
        parts = [each.nodes() * 100.0 for each in attempt.state.get(self.name, ()) if not each.is_required]
        parts += [each.bias * _PER_RANK for each in attempt.confines if each.bias is not None]
        return np.sum(parts, axis=0) if parts else None

    def _diagnoses(self, attempt: Attempt) -> Iterator[tuple[Mask, str]]:
        for mates in attempt.state.get(self.name, ()):
            if mates.is_required:
                level = level_name(mates.path, attempt.session.config.topology_levels)
                yield mates.domains.labelled, f"lack the label {mates.path[-1]}"
                yield mates.nodes(), f"are outside the {level} of its other pods"
        for confine in attempt.confines:
            yield confine.nodes, f"are outside {confine.name}"


def _mates(attempt: Attempt, topology: Topology | None, task: str | None) -> Iterator[_Mates]:
    if topology:
        paths = paths_to_try(topology, attempt.session.config.topology_levels)
        attempt.one_pod_per_pass |= bool(paths[-1])
        yield from (_Mates(attempt, path, task, path == paths[-1]) for path in paths if path)
