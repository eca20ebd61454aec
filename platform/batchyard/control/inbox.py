"""News passes from the I/O thread to the control thread here, so that nothing else needs a lock."""

import threading
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple
from uuid import UUID

from django.conf import settings

from batchyard.adoption.directory import Address, read_workload
from batchyard.adoption.workloads import Workload
from batchyard.cluster.interface import ClusterError, Kind, Object, PodRef
from batchyard.cluster.kinds import KINDS
from batchyard.cluster.marks import SCHEDULER_NAME
from batchyard.cluster.observed import ObservedPod, observe_pod
from batchyard.jobs.state import Companions
from batchyard_scheduler.model.disruption import DisruptionBudget
from batchyard_scheduler.model.node import Node

WAKE = threading.Event()  # what the wake task sets: the alarm of this process's scheduler


class SightLost(NamedTuple):
    kind: Kind
    cause: str


class Listed(NamedTuple):
    kind: Kind
    is_available: bool = True


class SurroundingSeen(NamedTuple):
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


class MountFailed(NamedTuple):
    pod: PodRef
    uid: str
    message: str


class Cleared(NamedTuple):
    job: UUID
    left: Companions


class Identified(NamedTuple):
    cluster: str


class NotEvicted(ClusterError):
    """Word that a pod's creation has failed can come during its eviction, and must not call that off."""


class NotDone(NamedTuple):
    """The binder's word on a pod: its creation or eviction was refused or, with no error, it is not there."""

    job: UUID
    pod: PodRef
    error: ClusterError | None


News = (
    SightLost
    | Listed
    | Identified
    | SurroundingSeen
    | WorkloadSeen
    | NodeSeen
    | BudgetSeen
    | MountFailed
    | Cleared
    | ObservedPod
    | NotDone
)


class Inbox:
    def __init__(self, installation: str, alarm: threading.Event) -> None:
        self.alarm = alarm
        self._installation = installation
        self._scheduler_names = {SCHEDULER_NAME, *settings.SCHEDULER_NAMES}
        self._news: deque[News] = deque()

    def post(self, news: News, urgent: bool = True) -> None:
        self._news.append(news)
        if urgent:
            self.alarm.set()

    def drain(self) -> Iterator[News]:
        for _ in range(len(self._news)):
            yield self._news.popleft()

    def lose_sight(self, kind: Kind, cause: str) -> None:
        self.post(SightLost(kind, cause))

    def identify(self, cluster: str) -> None:
        self.post(Identified(cluster))

    def listed(self, kind: Kind, is_available: bool = True) -> None:
        self.post(Listed(kind, is_available))

    def see(self, kind: Kind, item: Object, deleted: bool = False) -> None:
        if read := KINDS[kind].read:
            name = "/".join(filter(None, map(item["metadata"].get, ("namespace", "name"))))
            self.post(SurroundingSeen(kind, name, None if deleted else read(item)))
            if kind == "nodes":
                self.post(NodeSeen(Node.from_manifest(item), deleted))
            return
        if KINDS[kind].is_on_demand:
            address = kind, item["metadata"].get("namespace", ""), item["metadata"]["name"]
            self.post(WorkloadSeen(address, None if deleted else read_workload(kind, item)), urgent=False)
            return
        if kind == "poddisruptionbudgets":
            self.post(BudgetSeen(DisruptionBudget.from_manifest(item), deleted))
            return
        if kind == "events":
            about = item.get("involvedObject") or {}
            pod_ref = PodRef(about.get("namespace", ""), about.get("name", ""))
            self.post(
                MountFailed(pod_ref, about.get("uid", ""), item.get("message", "")[:2000]), urgent=False
            )
            return
        pod = observe_pod(item, self._installation, deleted, self._scheduler_names)
        # That a pod exists as placed changes no decision. Such news can share a later transaction.
        is_other = pod.job is None and pod.guest is None
        is_quiet = pod.is_as_placed or (is_other and pod.holds_space)
        self.post(pod, urgent=not is_quiet)
