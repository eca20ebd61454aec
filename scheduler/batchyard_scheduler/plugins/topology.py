from collections.abc import Container, Iterable, Iterator
from functools import partial

import numpy as np

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.topology.constraints import of_gpu_models
from batchyard_scheduler.model.gpu_models import no_such_model, nodes_meant
from batchyard_scheduler.model.job import Job, Pod
from batchyard_scheduler.model.node_table import Mask, Scores
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.topology import Path, Topology, level_name, path_of, paths_to_try

_PER_RANK = 1000.0  # outweighs other scores, so that one subdomain fills before the next


class _Peers:
    """Counts, by domain, the job's or task's pods that a new pod must or should be near."""

    def __init__(
        self,
        cycle_state: CycleState,
        path: Path,
        tasks: Container[str] | None,
        is_required: bool,
        level: str = "",
    ) -> None:
        self.path, self.is_required, self.level = path, is_required, level
        self.domains = cycle_state.nodes.domains(*path)
        self._counts = np.zeros(len(self.domains.names) + 1)
        cycle_state.follow([cycle_state.job.id], partial(self._count, cycle_state, tasks))

    def nodes(self) -> Mask:
        if not self._counts[:-1].any():
            return self.domains.labelled
        mask: Mask = (self._counts[self.domains.codes] > 0) & self.domains.labelled
        return mask

    def _count(self, cycle_state: CycleState, tasks: Container[str] | None, pod: Pod, sign: int) -> None:
        is_peer = pod.job == cycle_state.job.id and (tasks is None or pod.task in tasks) and pod.is_allocated
        if is_peer and pod.node in cycle_state.nodes.columns:
            self._counts[self.domains.codes[cycle_state.nodes.columns[pod.node]]] += sign


class Topologies(BuiltIn):
    """Keeps a pod in its peers' domain, and in the domain that `topology.constraints` is trying.

    The GPU models that a job asks for are domains too.
    """

    name = "topology"
    needs_state = True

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
                if level == topology.required and not session.may_grow:
                    message = (
                        f"it must run in one {level_name(path, levels)}, but no node has the label {path[-1]}"
                    )
                    return Reason("UnknownTopology", message, Change.NODES)
        return _unknown_models(session, job) if job.gpu_models and not session.may_grow else None

    def pre_filter(self, cycle_state: CycleState) -> None:
        if cycle_state.job.topology or cycle_state.task.topology:
            cycle_state.state[self.name] = [
                *_peers(cycle_state, cycle_state.job.topology, None),
                *_peers(cycle_state, cycle_state.task.topology, (cycle_state.task.name,)),
            ]
        if cycle_state.job.gpu_models and _is_on_one_model(cycle_state):
            cycle_state.state.setdefault(self.name, []).extend(_peers_on_model(cycle_state))

    def filter(self, cycle_state: CycleState) -> Mask | None:
        if self.name not in cycle_state.state and not cycle_state.statement.domains:
            return None
        masks = [mask for mask, _ in self._diagnoses(cycle_state)]
        return np.logical_and.reduce(masks) if masks else None

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        for mask, phrase in self._diagnoses(cycle_state):
            yield int((refused & ~mask).sum()), phrase
            refused = refused & mask

    def score(self, cycle_state: CycleState) -> Scores | None:
        parts = [
            each.nodes() * 100.0 for each in cycle_state.state.get(self.name, ()) if not each.is_required
        ]
        parts += [each.bias * _PER_RANK for each in cycle_state.domains if each.bias is not None]
        return np.sum(parts, axis=0) if parts else None

    def _diagnoses(self, cycle_state: CycleState) -> Iterator[tuple[Mask, str]]:
        if (names := cycle_state.job.gpu_models) and _is_on_one_model(cycle_state):
            meant = nodes_meant(cycle_state.nodes, cycle_state.session.snapshot.model_label, names)
            yield meant, f"have no {' or '.join(names)}"
        for peers in cycle_state.state.get(self.name, ()):
            if peers.is_required:
                level = peers.level or level_name(peers.path, cycle_state.session.config.topology_levels)
                yield peers.domains.labelled, f"lack the label {peers.path[-1]}"
                yield peers.nodes(), f"are outside the {level} of its other pods"
        for domain in cycle_state.domains:
            yield domain.nodes, f"are outside {domain.name}"


def _peers(
    cycle_state: CycleState, topology: Topology | None, tasks: Container[str] | None
) -> Iterator[_Peers]:
    if topology:
        paths = paths_to_try(topology, cycle_state.session.config.topology_levels)
        cycle_state.one_pod_per_pass |= bool(paths[-1])
        yield from (_Peers(cycle_state, path, tasks, path == paths[-1]) for path in paths if path)


def _is_on_one_model(cycle_state: CycleState) -> bool:
    return any(task.name == cycle_state.task.name for task in cycle_state.job.tasks_on_one_model)


def _peers_on_model(cycle_state: CycleState) -> Iterator[_Peers]:
    if wanted := of_gpu_models(cycle_state.session, cycle_state.job):
        cycle_state.one_pod_per_pass = True
        yield _Peers(cycle_state, wanted.paths[-1], wanted.tasks, True, wanted.level)


def _unknown_models(session: Session, job: Job) -> Reason | None:
    nodes, label = session.snapshot.nodes, session.snapshot.model_label
    if nodes_meant(nodes, label, job.gpu_models).any():
        return None
    message = no_such_model(job.gpu_models, nodes.domains(label).names, label)
    return Reason("UnknownGpuModel", message, Change.NODES)
