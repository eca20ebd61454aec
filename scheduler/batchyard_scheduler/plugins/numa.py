"""A task's `topologyPolicy`, checked against the nodes' reports of their NUMA zones."""

import re
from collections.abc import Iterable
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchyard_scheduler.cache.snapshot import Snapshot
from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.node_table import Mask, Scores
from batchyard_scheduler.model.numa import POLICIES, NumaLayout
from batchyard_scheduler.model.numa_zones import Fit, NumaPod, Zones
from batchyard_scheduler.model.reason import Change

_NO_REPORT = -1
_BEST_EFFORT, _RESTRICTED = POLICIES.index("best-effort"), POLICIES.index("restricted")
_TRIAL = re.compile(r"trial-[0-9]+")  # the key of a pod that a statement has placed
_PHRASES = {
    Fit.TOO_LARGE: "have NUMA zones too small for it",
    Fit.UNEVEN: "need more NUMA zones for one of its resources than for another",
    Fit.NO_ROOM: "lack aligned room in NUMA zones",
}

Numbers = NDArray[np.int64]


class _Reports(NamedTuple):
    """The NUMA reports, with one entry for each node."""

    layouts: list[NumaLayout | None]
    identities: Numbers
    strictness: Numbers


class _FitCache:
    """Cached results for one pod size. They outlive the cycle: a node is tested again only if it changes."""

    def __init__(self, reports: _Reports) -> None:
        self.reports = reports  # keeps the layouts alive, so that their `id()` is not reused
        self.checksums: Numbers = np.zeros_like(reports.identities)
        self.fits: Numbers = np.zeros_like(reports.identities)
        self.is_current: Mask = np.zeros(len(reports.layouts), dtype=np.bool_)


class Numa(BuiltIn):
    name = "numa"
    score_weight = 2

    def pre_filter(self, cycle_state: CycleState) -> None:
        if _applies(cycle_state):
            cycle_state.one_pod_per_pass = True
            cycle_state.helped_by |= Change.SURROUNDINGS

    def filter(self, cycle_state: CycleState) -> Mask | None:
        if not _applies(cycle_state):
            return None
        # A kubelet applies its own policy, whatever the task has asked for.
        strictness = _reports(cycle_state.session.snapshot).strictness
        allowed: Mask = (strictness < _RESTRICTED) | (_fits(cycle_state) == Fit.ALIGNED)
        wanted = POLICIES.index(cycle_state.shape.numa_policy)
        return allowed & (strictness >= wanted) if wanted >= _RESTRICTED else allowed

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        policy, strictness = cycle_state.shape.numa_policy, _reports(cycle_state.session.snapshot).strictness
        is_lax, unknown = refused & (strictness < POLICIES.index(policy)), strictness == _NO_REPORT
        yield int((is_lax & unknown).sum()), "have no NUMA report"
        yield int((is_lax & ~unknown).sum()), f"have a topology manager policy weaker than {policy}"
        fits = _fits(cycle_state)[refused & ~is_lax]
        for fit, phrase in _PHRASES.items():
            yield int((fits == fit).sum()), phrase

    def score(self, cycle_state: CycleState) -> Scores | None:
        if cycle_state.shape.numa_policy != "best-effort" or not _applies(cycle_state):
            return None
        aligns = _reports(cycle_state.session.snapshot).strictness >= _BEST_EFFORT
        return np.where(aligns & (_fits(cycle_state) == Fit.ALIGNED), 100.0, 0.0)

    def close_session(self, session: Session) -> None:
        """Retries nominated jobs when a report changes, since reports lag behind the victims' exit."""
        for key, reason in session.refusals.items() if session.snapshot.cluster_objects.numa else ():
            job = session.snapshot.jobs.get(key)
            if (
                reason.code == "Nominated"
                and job
                and any(each.shape.numa_policy != "none" for each in job.tasks)
            ):
                session.refusals[key] = reason.or_when(Change.SURROUNDINGS)


def _applies(cycle_state: CycleState) -> bool:
    return cycle_state.shape.numa_policy != "none" and bool(cycle_state.session.snapshot.cluster_objects.numa)


def _reports(snapshot: Snapshot) -> _Reports:
    def gather() -> _Reports:
        layouts = list(map(snapshot.cluster_objects.numa.get, snapshot.nodes.columns))
        strictness = [POLICIES.index(each.policy) if each and each.zones else _NO_REPORT for each in layouts]
        return _Reports(layouts, np.array(list(map(id, layouts)), np.int64), np.array(strictness, np.int64))

    return snapshot.cluster_objects.memo("numa", snapshot.nodes, gather)


def _fits(cycle_state: CycleState) -> Numbers:
    """Returns each node's `Fit`. Nodes that align nothing, or lack the resources anyway, get ALIGNED."""
    session, request = cycle_state.session, cycle_state.shape.node_request
    reports, checksums = _reports(session.snapshot), session.actual.pod_checksums
    if session.is_emptied:
        checksums = checksums + 31 * session.snapshot.pod_checksums
    key = Numa.name, tuple(request.items()), cycle_state.pipelined, session.is_emptied
    known = cycle_state.nodes.memo(key, lambda: _FitCache(reports))
    known.is_current &= (known.checksums == checksums) & (known.reports.identities == reports.identities)
    known.reports, known.checksums = reports, checksums.copy()
    matters = (reports.strictness >= _BEST_EFFORT) & cycle_state.has_enough(cycle_state.free, request)
    for column in np.flatnonzero(matters & ~known.is_current).tolist():
        known.fits[column] = _judge(cycle_state, cycle_state.nodes.nodes[column].name)
        known.is_current[column] = True
    return np.where(matters, known.fits, Fit.ALIGNED)


def _judge(cycle_state: CycleState, node: str) -> Fit:
    session, jobs = cycle_state.session, cycle_state.session.snapshot.jobs

    def numa_pods(pods: Iterable[Pod]) -> list[NumaPod]:
        return [
            NumaPod(session.snapshot.taken_by(pod), _asks_for_alignment(session.snapshot, pod))
            for pod in pods
        ]

    def age(pod: Pod) -> tuple[float, str]:
        started = jobs[pod.job].running_since if pod.job else -inf
        return inf if started is None else started, pod.key

    there = sorted((pod for pod in session.actual.pods_on(node) if not _is_new(pod)), key=age, reverse=True)
    coming = sorted(filter(_is_new, cycle_state.pods_on(node)), key=_order_of_placing)
    staying = None
    if session.is_emptied:
        staying = numa_pods(pod for pod in there if pod.job is None)
    elif cycle_state.pipelined:
        staying = numa_pods(pod for pod in there if pod.occupies_later)
    zones = Zones(session.snapshot.cluster_objects.numa[node], cycle_state.shape.node_request)
    return zones.fit(numa_pods(there), staying, numa_pods(coming))


def _asks_for_alignment(snapshot: Snapshot, pod: Pod) -> bool:
    tasks = snapshot.jobs[pod.job].tasks if pod.job else ()
    return any(task.name == pod.task and task.shape.numa_policy != "none" for task in tasks)


def _is_new(pod: Pod) -> bool:
    """Whether the pod is too new to be in any report."""
    return not pod.occupies_now or bool(_TRIAL.fullmatch(pod.key))


def _order_of_placing(pod: Pod) -> tuple[bool, int, str]:
    return bool(_TRIAL.fullmatch(pod.key)), len(pod.key), pod.key
