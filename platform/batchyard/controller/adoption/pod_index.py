"""Every external pod in the cluster, with its group and its job."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar
from uuid import UUID

from batchyard.cluster.observed import ObservedPod
from batchyard.controller.adoption.pod_grouper import Address, Source
from batchyard.controller.adoption.tasks import external_of
from batchyard_scheduler.model.reason import Reason

K = TypeVar("K", bound=Hashable)


class Links(Generic[K]):
    """Pods' uids and what they are tied to, to be looked up either way."""

    def __init__(self) -> None:
        self._keys: dict[str, tuple[K, ...]] = {}
        self._uids: dict[K, dict[str, None]] = {}

    def tie(self, uid: str, keys: Iterable[K]) -> None:
        if (wanted := tuple(dict.fromkeys(keys))) == self._keys.get(uid, ()):
            return
        for key in self._keys.pop(uid, ()):
            del self._uids[key][uid]
            if not self._uids[key]:
                del self._uids[key]
        for key in wanted:
            self._uids.setdefault(key, {})[uid] = None
            self._keys[uid] = wanted

    def of(self, uid: str) -> K | None:
        return next(iter(self._keys.get(uid, ())), None)

    def uids(self, key: K) -> list[str]:
        return list(self._uids.get(key, ()))


class PodIndex:
    def __init__(self) -> None:
        self.pods: dict[str, ObservedPod] = {}  # by uid; deleted ones too, until their end is stored
        self.unbound: dict[str, ObservedPod] = {}
        self.refusals: dict[str, Reason] = {}  # why a pod is in no job
        self.sources = Links[Source]()
        self.readers = Links[Address]()  # the workloads on which a pod's source depends
        self.jobs = Links[UUID]()
        self.rows = Links[UUID]()  # a pod that has a row stays in that job

    def see(self, pod: ObservedPod) -> None:
        self.pods[pod.uid] = self.unbound[pod.uid] = pod
        if pod.node or pod.deleted:
            del self.unbound[pod.uid]

    def forget(self, uid: str) -> None:
        del self.pods[uid]
        self.refusals.pop(uid, None)
        for links in (self.sources, self.readers, self.jobs, self.rows):
            links.tie(uid, ())

    def pods_of(self, job: UUID) -> dict[str, ObservedPod]:
        return {uid: self.pods[uid] for uid in self.jobs.uids(job)}

    def succeeded(self, source: Source) -> Counter[str]:
        pods = map(self.pods.__getitem__, self.sources.uids(source))
        # A pod that is told to stop may well exit with 0.
        done = (pod for pod in pods if pod.report.phase == "Succeeded" and not pod.interruption)
        return Counter(external_of(pod).role for pod in done)

    def rejection(self, source: Source) -> Reason | None:
        return next((self.refusals[uid] for uid in self.sources.uids(source) if uid in self.refusals), None)
