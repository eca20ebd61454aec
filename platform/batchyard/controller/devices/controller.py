"""Prepares a placed pod's devices, and gives back those that no pod uses any more.

What is to go follows from the cluster and the scheduler's table alone, so no crash leaves anything behind.
"""

import logging
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from django.conf import settings

from batchyard.cluster.back_end import back_end
from batchyard.cluster.gpu_holders import name_gpu
from batchyard.cluster.interface import ClusterError, PodRef
from batchyard.cluster.labels import GPU_ID_ANNOTATION, SHARED_GPU_ANNOTATION
from batchyard.cluster.observed import ObservedPod
from batchyard.cluster.throttle import Retrier
from batchyard.controller.devices.claims import Claims
from batchyard.controller.devices.holders import Holders
from batchyard.controller.informer.informer import Informer
from batchyard.jobs.pods.manifest import Target
from batchyard.leadership.lease import Term
from batchyard_scheduler.cache.device_table import IN_NOW
from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.framework.plugin import Binding
from batchyard_scheduler.model.devices import Uses, node_of_shared_gpu
from batchyard_scheduler.model.dra import PodClaim

logger = logging.getLogger(__name__)


class DeviceController:
    def __init__(self, term: Term, cache: Cache, informer: Informer, target: Target) -> None:
        self._cache, self._pods, self._loop = cache, informer.cache.pods, informer.loop
        self._cluster, self._installation = informer.cluster, informer.installation
        self._retrier = Retrier(self._cluster.throttle, settings.BIND_CONCURRENCY, term.is_sure)
        self._holders = Holders(self._cluster, self._retrier, target)
        self._claims = Claims(self._cluster, self._retrier, informer.installation)
        self._under_way: dict[Hashable, Future[None]] = {}

    async def prepare(self, binding: Binding, entries: tuple[PodClaim, ...], uses: Uses) -> None:
        """Runs on the I/O thread, just before the pod gets its node."""
        if not back_end().has_api_server:
            return
        metadata = binding.pod["metadata"]
        for use in (each for each in uses if node_of_shared_gpu(each.device)):
            name = await self._holders.ensure(metadata["namespace"], use.device)
            notes = {SHARED_GPU_ANNOTATION: use.device, GPU_ID_ANNOTATION: name}
            metadata["annotations"] = metadata.get("annotations", {}) | notes
            if "uid" in metadata:
                send = partial(name_gpu, self._cluster, metadata, notes)
                await self._retrier.retry(send, settings.BIND_TIMEOUT_SECONDS)
        if binding.pending and (entries or any(each.device_class for each in uses)):
            # A claim is reserved for a pod's uid, and a kubelet that sees the pod first waits long to retry.
            await self._claims.allocate(await binding.pending(), binding.node, entries, uses)

    def tidy(self) -> None:
        self._under_way = {key: each for key, each in self._under_way.items() if not each.done()}
        if back_end().has_api_server:
            self._tidy_holders()
            self._tidy_claims()

    def close(self) -> None:
        for each in self._under_way.values():
            each.cancel()

    def _tidy_holders(self) -> None:
        state, holders = self._cache.state, dict[tuple[str, str], ObservedPod]()
        sharers: dict[tuple[str, str], list[ObservedPod]] = {}
        for pod in self._pods.on_shared_gpus.values():
            if pod.shared_gpu and pod.shared_gpu.is_holder:
                holders[pod.ref.namespace, pod.shared_gpu.device] = pod
            elif pod.shared_gpu and pod.holds_space and (pod.job or pod.external):
                sharers.setdefault((pod.ref.namespace, pod.shared_gpu.device), []).append(pod)
        for key in holders.keys() | sharers.keys():
            holder, users = holders.get(key), state.devices.users_of(key[1], IN_NOW)
            is_placed = any(each.job and state.jobs[each.job].namespace == key[0] for each in users)
            if holder and not (holder.holds_space and (is_placed or key in sharers)):
                self._start(key, partial(self._holders.remove, holder.ref, holder.uid))
            elif is_placed and (staying := [each for each in sharers.get(key, ()) if not each.terminating]):
                names = {each.shared_gpu.id for each in (*staying, holder) if each and each.shared_gpu}
                if holder is None or len(names - {""}) > 1:
                    self._start(key, partial(self._hold_again, *key, staying))

    async def _hold_again(self, namespace: str, device: str, sharers: list[ObservedPod]) -> None:
        """A holder was deleted. Pods on a GPU that its successor did not get must go, or others join them."""
        try:
            name = await self._holders.ensure(namespace, device)
        except ClusterError as error:
            logger.warning("no pod holds the shared GPU %s: %s", device, error)
            return
        for pod in sharers:
            if pod.shared_gpu and pod.shared_gpu.id != name:
                with suppress(ClusterError):
                    await self._retrier.retry(partial(self._cluster.evict_pod, pod.ref, pod.uid), 0)

    def _tidy_claims(self) -> None:
        state = self._cache.state
        for key, claim in state.cluster_objects.resource_claims.items():
            if claim.allocated_by != self._installation:
                continue
            namespace, _, name = key.partition("/")
            users = (
                user for each in claim.devices or () for user in state.devices.users_of(each.device, IN_NOW)
            )
            takes_nothing = not any(not each.is_admin for each in claim.devices or ())
            is_placed = takes_nothing or any(each.job for each in users)
            is_used = any(self._pods.is_alive(PodRef(namespace, pod), uid) for pod, uid in claim.consumers)
            if not (is_placed and is_used):
                self._start(key, partial(self._claims.release, namespace, name, is_placed))

    def _start(self, key: Hashable, work: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            try:
                await work()
            except Exception:
                logger.exception("the devices of %s could not be given back", key)

        if key not in self._under_way:
            self._under_way[key] = self._loop.submit(run())
