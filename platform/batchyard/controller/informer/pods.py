"""The stores for pods, and for the Kubernetes events that say why a pod has not started."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from uuid import UUID

from django.conf import settings

from batchyard.cluster.interface import Object, PodRef
from batchyard.cluster.labels import SCHEDULER_NAME
from batchyard.cluster.observed import ENDED, ObservedPod, observe_pod, outline_pod
from batchyard.cluster.start_events import StartEvent, read_start_event
from batchyard.controller.adoption.external_pods import ExternalPod, is_external, read_external_pod
from batchyard.controller.informer.events import Key
from batchyard.controller.informer.pending_pods import PendingPods
from batchyard.controller.informer.relist import Relist
from batchyard.controller.informer.start_failures import StartFailures
from batchyard.controller.informer.stores import Store
from batchyard.controller.work_queue import WorkQueue
from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.model.devices import DeviceUse
from batchyard_scheduler.model.job import Pod, SchedulingState
from batchyard_scheduler.model.resources import Resources


class PodStore(Store[ObservedPod]):
    """Our pods queue their job, external pods go to the adopter, and the rest only take up space."""

    def __init__(
        self, installation: str, cache: Cache, work: WorkQueue, forward: Callable[[ObservedPod], None]
    ) -> None:
        self.listings = 0
        self.strays: dict[UUID, int] = {}  # how many pods have a job's labels but no row, by that job
        self.pending = PendingPods()
        self.on_shared_gpus: dict[PodRef, ObservedPod] = {}  # the holders, and the pods with shares
        self._installation = installation
        self._scheduler_names = {SCHEDULER_NAME, *settings.SCHEDULER_NAMES}
        if settings.SERVE_VOLCANO:  # the adopter leaves these alone while Volcano runs
            self._scheduler_names.add("volcano")
        self._cache = cache
        self._work = work
        self._forward = forward
        self._start_failures = StartFailures()
        self._pods: dict[Key, ObservedPod] = {}
        self._ours: dict[UUID, dict[PodRef, ObservedPod]] = {}

    def read(self, item: Object, deleted: bool) -> ObservedPod:
        """A deleted pod has a value too, since its last status says how it ended."""
        return observe_pod(item, self._installation, deleted, self._read_external)

    def fallback(self, item: Object, deleted: bool, cause: str) -> ObservedPod:
        return outline_pod(item, self._installation, deleted, partial(self._read_external, problem=cause))

    def size_of(self, value: ObservedPod) -> Resources:
        return value.request

    def is_urgent(self, value: ObservedPod | None) -> bool:
        """A pod that exists as it was placed, or another scheduler's running pod, frees nothing."""
        assert value
        is_other = value.job is None and value.external is None
        return not (value.is_as_placed or (is_other and value.holds_space) or _is_settled(value))

    def known(self) -> Iterable[Key]:
        return self._pods

    def put(self, key: Key, value: ObservedPod | None) -> None:
        self._see(value or self._pods[key]._replace(deleted=True))

    def synced(self, is_available: bool) -> None:
        self.listings += 1

    def is_alive(self, ref: PodRef, uid: str) -> bool:
        pod = self._pods.get(ref)
        return pod is not None and pod.uid == uid and pod.report.phase not in ENDED

    def find(self, ref: PodRef) -> ObservedPod | None:
        return self._pods.get(ref)

    def of_job(self, job: UUID) -> Mapping[PodRef, ObservedPod]:
        """Includes deleted pods, until their end is stored."""
        return self._ours.get(job, {})

    def stored(self, job: UUID, strays: Collection[PodRef]) -> None:
        """Forgets the job's deleted pods, and counts its strays as other schedulers' pods."""
        self.strays.pop(job, None)
        for ref, pod in self.of_job(job).items():
            self.count_as_other(pod, ref in strays)
            if ref in strays and not pod.deleted:
                self.strays[job] = self.strays.get(job, 0) + 1
        if remaining := {ref: pod for ref, pod in self.of_job(job).items() if not pod.deleted}:
            self._ours[job] = remaining
        else:
            self._ours.pop(job, None)

    def count_as_other(self, pod: ObservedPod, is_other: bool = True) -> None:
        if pod.holds_space and pod.shared_gpu and pod.shared_gpu.is_holder:
            # Its GPU counts with the shares on it, and it goes as soon as they have.
            uses = (DeviceUse(pod.shared_gpu.device),)
            self._cache.set_other_pod(Pod(pod.uid, "", {}, state=SchedulingState.TERMINATING, devices=uses))
        elif pod.holds_space and is_other:
            self._cache.set_other_pod(Pod(pod.uid, pod.node, pod.request, traits=pod.traits))
        elif pod.nominated_node and not pod.deleted:
            state = SchedulingState.NOMINATED
            self._cache.set_other_pod(
                Pod(pod.uid, pod.nominated_node, pod.request, state=state, traits=pod.traits)
            )
        else:
            self._cache.remove_other_pod(pod.uid)

    def note_start_event(self, event: StartEvent, is_relisting: bool) -> None:
        pod = self._pods.get(event.pod)
        if pod is None or pod.uid != event.uid:
            self._start_failures.note(event)
        elif pod.job or pod.external:
            self._start_failures.note(event)
            if not is_relisting:  # otherwise the listing will bring the pod, or show that it is gone
                self._see(pod)

    def drop_old_events(self) -> None:
        pending = {pod.uid for pod in self._pods.values() if pod.report.phase == "Pending"}
        self._start_failures.keep_only(pending)

    def _read_external(self, pod: Object, problem: str = "") -> ExternalPod | None:
        if not is_external(pod, self._scheduler_names):
            return None
        found = read_external_pod(pod)
        return found._replace(problem=f"pod {pod['metadata']['name']}: {problem}") if problem else found

    def _see(self, pod: ObservedPod) -> None:
        before = self._pods.get(pod.ref)
        if before and (before.uid, before.job, not before.external) != (pod.uid, pod.job, not pod.external):
            self._see(before._replace(deleted=True))
        elif before and before.interruption:
            pod = pod._replace(interruption=before.interruption)
        if pod.job or pod.external:
            pod = self._start_failures.shown_on(pod)
        if before and pod.has_sandbox != before.has_sandbox:  # no row stores that
            before = self._pods[pod.ref] = before._replace(has_sandbox=pod.has_sandbox)
        if pod == before:
            return
        if pod.pending or (before and before.pending):
            self.pending.note(pod.ref, pod.uid, pod.request, None if pod.deleted else pod.pending)
        if pod.shared_gpu and not pod.deleted:
            self.on_shared_gpus[pod.ref] = pod
        elif self.on_shared_gpus:
            self.on_shared_gpus.pop(pod.ref, None)
        if pod.deleted:
            self._pods.pop(pod.ref, None)
        else:
            self._pods[pod.ref] = pod
        if pod.external:
            self._forward(pod)
        elif pod.job is None or not pod.holds_space:
            self.count_as_other(pod)
        if pod.job is not None:
            self._ours.setdefault(pod.job, {})[pod.ref] = pod
            is_expected = pod.is_as_placed if before is None else pod == before._replace(has_finalizer=False)
            can_wait = is_expected or (before is not None and _is_settled(before))
            (self._work.defer if can_wait else self._work.add)(pod.job)


def _is_settled(pod: ObservedPod) -> bool:
    """Whether the pod is ours, has ended and has been released, so that nothing waits for news of it."""
    return bool(pod.job) and pod.report.phase in ENDED and not pod.has_finalizer


class StartEventStore(Store[StartEvent]):
    blocks_scheduling = False  # events only explain

    def __init__(self, pods: PodStore, relist: Relist[Key]) -> None:
        self._pods = pods
        self._relist = relist

    def read(self, item: Object, deleted: bool) -> StartEvent | None:
        return None if deleted else read_start_event(item)

    def is_urgent(self, value: StartEvent | None) -> bool:
        return False

    def known(self) -> Iterable[Key]:
        return ()  # a failure outlives the event that reported it

    def put(self, key: Key, value: StartEvent | None) -> None:
        if value:
            self._pods.note_start_event(value, self._relist.is_unconfirmed("pods", value.pod))
