"""What the cluster holds now. Nodes and others' pods go to the cache.

Ours wait for the reconciler, and those that other operators have made for us to place, for the adopter.
"""

from collections import deque
from collections.abc import Collection, Iterable, Mapping
from uuid import UUID

from batchyard.cluster.interface import ClusterError, Kind, PodRef
from batchyard.cluster.kinds import ALWAYS_WATCHED, KINDS
from batchyard.cluster.observed import ObservedPod
from batchyard.cluster.start_events import StartEvent
from batchyard.controller.informer.events import (
    AuxiliaryDeleted,
    BudgetSeen,
    Event,
    Faulty,
    Identified,
    NodeSeen,
    ObjectSeen,
    OperationResult,
    Synced,
    WatchLost,
    WorkloadSeen,
    subject_of,
)
from batchyard.controller.informer.faults import ObjectFaults, cause_of
from batchyard.controller.informer.start_failures import StartFailures
from batchyard.jobs.state import Auxiliary
from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.model.disruption import DisruptionBudget
from batchyard_scheduler.model.job import Pod

OperationResults = Mapping[PodRef, ClusterError | None]


class ClusterView:
    def __init__(self, cache: Cache) -> None:
        self.changed: set[UUID] = set()  # jobs with news that is not yet stored
        self.deferred: set[UUID] = set()  # and with news that changes no decision
        self.strays: dict[UUID, int] = {}  # how many, by the job that their labels name
        self.listings = 0  # of pods
        self.cluster_id = ""
        self.cleared: dict[UUID, Auxiliary] = {}
        self.for_adopter: deque[Event] = deque()
        self.faults = ObjectFaults()
        self._cache = cache
        self._start_failures = StartFailures()
        self._budgets: dict[tuple[str, str], DisruptionBudget] = {}
        self._blind: dict[Kind, str] = {
            kind: "the cluster has not been listed yet" for kind in ALWAYS_WATCHED if kind != "events"
        }
        self._nodes: set[str] = set()
        self._pods: dict[PodRef, ObservedPod] = {}
        self._ours: dict[UUID, dict[PodRef, ObservedPod]] = {}
        self._results: dict[UUID, dict[PodRef, ClusterError | None]] = {}
        self._unconfirmed_nodes: set[str] = set()
        self._unconfirmed_pods: set[PodRef] = set()
        self._unconfirmed: dict[Kind, set[str]] = {kind: set() for kind in KINDS}  # among the surroundings

    @property
    def problem(self) -> str:
        """Why the view is not complete. Until it is, absence means nothing."""
        return next(iter(self._blind.values()), "")

    def pods_of(self, job: UUID) -> Mapping[PodRef, ObservedPod]:
        """Deleted pods too, until their end is stored."""
        return self._ours.get(job, {})

    def results_for(self, job: UUID) -> OperationResults:
        return self._results.get(job, {})

    def take(self, news: Iterable[Event]) -> None:
        for each in news:
            if isinstance(each, WatchLost):
                self.faults.watch_lost(each.kind)
            elif isinstance(each, Synced):
                self.faults.synced(each.kind)
            elif self.faults.causes and (subject := subject_of(each)):
                self.faults.clear(*subject)
            self._take_one(each)
        self._cache.set_budgets(self._budgets.values())

    def drop_old_events(self) -> None:
        pending = {pod.uid for pod in self._pods.values() if pod.report.phase == "Pending"}
        self._start_failures.keep_only(pending)

    def _take_one(self, news: Event) -> None:
        try:
            self._apply(news)
        except Exception as error:
            if (subject := subject_of(news)) is None:
                raise
            self.faults.note(*subject, cause_of(error), error)

    def _apply(self, news: Event) -> None:
        match news:
            case ObservedPod():
                self._see_pod(news)
            case NodeSeen(node, deleted=False):
                self._nodes.add(node.name)
                self._unconfirmed_nodes.discard(node.name)
                self._cache.set_node(node)
            case NodeSeen(node):
                self._drop_node(node.name)
            case ObjectSeen(kind, name, entry):
                self._unconfirmed[kind].discard(name)
                self._cache.set_surrounding(KINDS[kind].table, name, entry)
            case BudgetSeen(budget, deleted):
                self._budgets[budget.namespace, budget.name] = budget
                if deleted:
                    del self._budgets[budget.namespace, budget.name]
            case StartEvent():
                self._see_start_event(news)
            case Faulty(kind, name, cause, error, instead):
                self.faults.note(kind, name, cause, error)
                for each in instead:
                    self._take_one(each)
            case AuxiliaryDeleted(job, left):
                self.cleared[job] = left
                self.changed.add(job)
            case Identified(cluster):
                self.cluster_id = cluster
            case OperationResult(job, pod, error):
                self._results.setdefault(job, {})[pod] = error
                self.changed.add(job)
            case WorkloadSeen():
                self.for_adopter.append(news)
            case WatchLost(kind) | Synced(kind) if KINDS[kind].is_on_demand:
                self.for_adopter.append(news)
            case WatchLost(kind, cause):
                self._watch_lost(kind, cause)
            case Synced(kind, is_available):
                self._drop_unconfirmed(kind, is_available)

    def put_off(self, job: UUID) -> None:
        self.changed.discard(job)
        self.deferred.discard(job)

    def stored(self, job: UUID, strays: Collection[PodRef]) -> None:
        """The job's news is stored. A stray has its labels but is none of its pods, yet takes space."""
        self.put_off(job)
        self._results.pop(job, None)
        self.cleared.pop(job, None)
        self.strays.pop(job, None)
        for ref, pod in self.pods_of(job).items():
            self.count_as_other(pod, ref in strays)
            if ref in strays and not pod.deleted:
                self.strays[job] = self.strays.get(job, 0) + 1
        if remaining := {ref: pod for ref, pod in self.pods_of(job).items() if not pod.deleted}:
            self._ours[job] = remaining
        else:
            self._ours.pop(job, None)

    def _see_pod(self, pod: ObservedPod) -> None:
        self._unconfirmed_pods.discard(pod.ref)
        before = self._pods.get(pod.ref)
        if before and (before.uid, before.job, not before.external) != (pod.uid, pod.job, not pod.external):
            self._vanish(before)
        elif before and before.interruption:
            pod = pod._replace(interruption=before.interruption)
        if pod.job or pod.external:
            pod = self._start_failures.shown_on(pod)
        if before and pod.has_sandbox != before.has_sandbox:  # no row stores that
            before = self._pods[pod.ref] = before._replace(has_sandbox=pod.has_sandbox)
        if pod == before:
            return
        if pod.deleted:
            self._pods.pop(pod.ref, None)
        else:
            self._pods[pod.ref] = pod
        if pod.external:
            self.for_adopter.append(pod)
        elif pod.job is None or not pod.holds_space:
            self.count_as_other(pod)
        if pod.job is not None:
            self._ours.setdefault(pod.job, {})[pod.ref] = pod
            is_expected = pod.is_as_placed if before is None else pod == before._replace(has_finalizer=False)
            (self.deferred if is_expected else self.changed).add(pod.job)

    def _see_start_event(self, event: StartEvent) -> None:
        pod = self._pods.get(event.pod)
        if pod is None or pod.uid != event.uid:
            self._start_failures.note(event)
        elif pod.job or pod.external:
            self._start_failures.note(event)
            if pod.ref not in self._unconfirmed_pods:  # if it is, the listing brings it or its absence
                self._see_pod(pod)

    def _vanish(self, pod: ObservedPod) -> None:
        self._see_pod(pod._replace(deleted=True))

    def count_as_other(self, pod: ObservedPod, is_other: bool = True) -> None:
        if pod.holds_space and is_other:
            self._cache.set_other_pod(Pod(pod.uid, pod.node, pod.request, traits=pod.traits))
        else:
            self._cache.remove_other_pod(pod.uid)

    def _drop_node(self, name: str) -> None:
        self._nodes.discard(name)
        self._cache.remove_node(name)

    def _watch_lost(self, kind: Kind, cause: str) -> None:
        if kind != "events":  # they only explain
            self._blind[kind] = cause
        if table := KINDS[kind].table:
            self._unconfirmed[kind] = set(getattr(self._cache.state.surroundings, table))
        if kind == "nodes":
            self._unconfirmed_nodes = set(self._nodes)
        elif kind == "pods":
            self._unconfirmed_pods = set(self._pods)
        elif kind == "poddisruptionbudgets":
            self._budgets.clear()

    def _drop_unconfirmed(self, kind: Kind, is_available: bool) -> None:
        self._blind.pop(kind, None)
        if table := KINDS[kind].table:
            self._cache.set_surrounding("listed", table, is_available or None)
            while self._unconfirmed[kind]:
                self._cache.set_surrounding(table, self._unconfirmed[kind].pop(), None)
        if kind == "nodes":
            while self._unconfirmed_nodes:
                self._drop_node(self._unconfirmed_nodes.pop())
        elif kind == "pods":
            self.listings += 1
            for ref in list(self._unconfirmed_pods):
                self._vanish(self._pods[ref])
