"""News passes from the I/O thread to the control thread here, so that nothing else needs a lock."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from uuid import UUID

from django.conf import settings

from batchyard.cluster.interface import ClusterError, Kind, Object, PodRef
from batchyard.cluster.kinds import KINDS
from batchyard.cluster.labels import SCHEDULER_NAME
from batchyard.cluster.observed import ObservedPod, observe_pod, outline_pod
from batchyard.cluster.start_events import StartEvent, read_start_event
from batchyard.controller.adoption.external_pods import ExternalPod, is_external, read_external_pod
from batchyard.controller.adoption.pod_grouper import Address, read_workload
from batchyard.controller.adoption.workloads import Workload
from batchyard.controller.informer.faults import cause_of
from batchyard.jobs.state import Auxiliary
from batchyard_scheduler.model.disruption import DisruptionBudget
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.resources import LARGEST_AMOUNT, Resources, format_resources

WAKE = threading.Event()  # what the wake task sets: the alarm of this process's scheduler


class WatchLost(NamedTuple):
    kind: Kind
    cause: str


class Synced(NamedTuple):
    kind: Kind
    is_available: bool = True


class ObjectSeen(NamedTuple):
    kind: Kind
    name: str
    entry: object  # None if it is gone


class WorkloadSeen(NamedTuple):
    address: Address
    workload: Workload | None  # None if it is gone


class NodeSeen(NamedTuple):
    node: Node
    deleted: bool


class BudgetSeen(NamedTuple):
    budget: DisruptionBudget
    deleted: bool


class Faulty(NamedTuple):
    """An object that cannot be taken as it is."""

    kind: Kind
    name: str  # with its namespace
    cause: str
    error: Exception | None
    instead: "list[Event]"  # what it counts as


class AuxiliaryDeleted(NamedTuple):
    job: UUID
    left: Auxiliary


class Identified(NamedTuple):
    cluster: str


class NotEvicted(ClusterError):
    """Word that a pod's creation has failed can come during its eviction, and must not call that off."""


class OperationResult(NamedTuple):
    """The binder's word on a pod: its creation or eviction was refused or, with no error, it is not there."""

    job: UUID
    pod: PodRef
    error: ClusterError | None


Event = (
    WatchLost
    | Synced
    | Identified
    | ObjectSeen
    | WorkloadSeen
    | NodeSeen
    | BudgetSeen
    | StartEvent
    | Faulty
    | AuxiliaryDeleted
    | ObservedPod
    | OperationResult
)


class Inbox:
    def __init__(self, installation: str, wake: threading.Event) -> None:
        self.wake = wake
        self._installation = installation
        self._scheduler_names = {SCHEDULER_NAME, *settings.SCHEDULER_NAMES}
        self._news: deque[Event] = deque()

    def post(self, news: Event, urgent: bool = True) -> None:
        self._news.append(news)
        if urgent:
            self.wake.set()

    def drain(self) -> Iterator[Event]:
        for _ in range(len(self._news)):
            yield self._news.popleft()

    def watch_lost(self, kind: Kind, cause: str) -> None:
        self.post(WatchLost(kind, cause))

    def identify(self, cluster: str) -> None:
        self.post(Identified(cluster))

    def synced(self, kind: Kind, is_available: bool = True) -> None:
        self.post(Synced(kind, is_available))

    def see(self, kind: Kind, item: Object, deleted: bool = False) -> None:
        """It never raises: that would end the watch, and the next listing would bring the same object."""
        error = None
        try:
            news = self._read(kind, item, deleted)
            cause = _oversize(news[-1]) if news else ""
        except Exception as failure:
            news, cause, error = [], cause_of(failure), failure
            with suppress(Exception):
                news = self._in_place_of(kind, item, deleted, cause)
        if cause and not deleted:
            news = [Faulty(kind, _name_of(item), cause, error, news)]
        for each in news:
            self.post(each, _is_urgent(each))

    def _read(self, kind: Kind, item: Object, deleted: bool) -> list[Event]:
        if kind == "pods":
            return [observe_pod(item, self._installation, deleted, self._read_external_pod)]
        if read := KINDS[kind].read:
            entry = ObjectSeen(kind, _name_of(item), None if deleted else read(item))
            return [entry, NodeSeen(Node.from_manifest(item), deleted)] if kind == "nodes" else [entry]
        if KINDS[kind].is_on_demand:
            return [WorkloadSeen(_address_of(kind, item), None if deleted else read_workload(kind, item))]
        if kind == "poddisruptionbudgets":
            return [BudgetSeen(DisruptionBudget.from_manifest(item), deleted)]
        return [event] if not deleted and (event := read_start_event(item)) else []

    def _read_external_pod(self, pod: Object, problem: str = "") -> ExternalPod | None:
        if not is_external(pod, self._scheduler_names):
            return None
        external = read_external_pod(pod)
        return external._replace(problem=f"pod {pod['metadata']['name']}: {problem}") if problem else external

    def _in_place_of(self, kind: Kind, item: Object, deleted: bool, cause: str) -> list[Event]:
        """A pod keeps its space, a workload holds its pods back, and anything else counts as absent."""
        metadata = item["metadata"]
        if kind == "pods":
            return [
                outline_pod(
                    item, self._installation, deleted, partial(self._read_external_pod, problem=cause)
                )
            ]
        if KINDS[kind].read:
            entry = ObjectSeen(kind, _name_of(item), None)
            return [entry, NodeSeen(Node(metadata["name"], {}), True)] if kind == "nodes" else [entry]
        if KINDS[kind].is_on_demand:
            workload = None if deleted else Workload(metadata["uid"], problem=cause)
            return [WorkloadSeen(_address_of(kind, item), workload)]
        if kind == "poddisruptionbudgets":  # the API server still holds evictions to it
            return [BudgetSeen(DisruptionBudget(metadata["namespace"], metadata["name"], None, 0), True)]
        return []


def subject_of(news: Event) -> tuple[Kind, str] | None:
    """The kind and name of the object whose present state this is."""
    match news:
        case ObservedPod():
            return "pods", "/".join(news.ref)
        case NodeSeen(node):
            return "nodes", node.name
        case ObjectSeen(kind, name):
            return kind, name
        case WorkloadSeen((kind, namespace, name)):
            return kind, f"{namespace}/{name}"
        case BudgetSeen(budget):
            return "poddisruptionbudgets", f"{budget.namespace}/{budget.name}"
    return None


def _is_urgent(news: Event) -> bool:
    if isinstance(news, ObservedPod):
        # That a pod exists as placed changes no decision. Such news can share a later transaction.
        is_other = news.job is None and news.external is None
        return not (news.is_as_placed or (is_other and news.holds_space))
    return not isinstance(news, WorkloadSeen | StartEvent)


def _oversize(news: Event) -> str:
    size: Resources = {}
    if isinstance(news, ObservedPod):
        size = news.request
    elif isinstance(news, NodeSeen):
        size = news.node.allocatable
    if LARGEST_AMOUNT not in size.values():
        return ""
    cut = format_resources({name: amount for name, amount in size.items() if amount == LARGEST_AMOUNT})
    return "; ".join(
        f"its {name} counts as {amount}, the most that is counted" for name, amount in cut.items()
    )


def _name_of(item: Object) -> str:
    return "/".join(filter(None, map(item["metadata"].get, ("namespace", "name"))))


def _address_of(kind: Kind, item: Object) -> Address:
    return kind, item["metadata"].get("namespace", ""), item["metadata"]["name"]
