"""Creates and deletes the pods that hold shared GPUs. See `cluster.gpu_holders`."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from django.conf import settings

from batchyard.cluster.gpu_holders import holder_manifest, holder_ref, reported_gpu
from batchyard.cluster.interface import Cluster, ClusterError, Object, PodRef
from batchyard.cluster.labels import INSTALLATION_LABEL
from batchyard.cluster.observed import ENDED, observe_pod
from batchyard.cluster.throttle import Retrier
from batchyard.controller.devices.locks import Locks
from batchyard.core.backoff import backoff
from batchyard.jobs.pods.manifest import Target, owner_references
from batchyard.manifests.gpu_shares import VISIBLE_DEVICES


class Holders:
    def __init__(self, cluster: Cluster, retrier: Retrier, target: Target) -> None:
        self._cluster, self._retrier, self._target = cluster, retrier, target
        self._lock = Locks()

    async def ensure(self, namespace: str, device: str) -> str:
        """Returns the device plugin's name for the GPU, once a holder has it."""
        ref = holder_ref(self._target.installation, namespace, device)
        deadline, tries, state = time.monotonic() + settings.BIND_TIMEOUT_SECONDS, 0, ""
        async with self._lock(ref):
            while not tries or time.monotonic() < deadline:
                holder = await self._retrier.retry(
                    partial(self._find_or_create, ref, device), settings.BIND_TIMEOUT_SECONDS
                )
                if holder and "deletionTimestamp" not in holder["metadata"]:
                    if (name := await self._gpu_of(ref, holder)) is not None:
                        return name
                    state = observe_pod(holder, "", read_external_pod=bool).report.message
                await asyncio.sleep(backoff(tries // 4, 0.1, 2))
                tries += 1
        raise ClusterError(
            403, f"the pod {ref.name}, which is to hold its GPU, did not start" + f": {state}" * bool(state)
        )

    async def remove(self, ref: PodRef, uid: str) -> None:
        """Tries once, since a share may be placed on the GPU before another try."""
        async with self._lock(ref):
            await self._delete(ref, uid)

    async def _delete(self, ref: PodRef, uid: str) -> None:
        with suppress(ClusterError):
            await self._retrier.retry(partial(self._cluster.delete_pod, ref, uid), 0)

    async def _find_or_create(self, ref: PodRef, device: str) -> Object | None:
        if holder := await self._cluster.find_object("Pod", *ref):
            return holder
        owners = owner_references(self._target, ref.namespace)
        try:
            await self._cluster.create_pod(
                holder_manifest(self._target.installation, ref, device, settings.HELPER_IMAGE, owners)
            )
        except ClusterError as error:  # it is no fault of the job, whatever the status says
            status = error.status if error.is_transient else 403
            raise ClusterError(
                status, f"the pod that is to hold its GPU was refused: {error}", error.retry_after
            ) from None
        return None

    async def _gpu_of(self, ref: PodRef, holder: Object) -> str | None:
        metadata, status = holder["metadata"], holder.get("status") or {}
        if (metadata.get("labels") or {}).get(INSTALLATION_LABEL) != self._target.installation:
            raise ClusterError(403, f"the name {ref.name} is taken by a pod that is not ours")
        if status.get("phase") in ENDED:
            await self._delete(ref, metadata["uid"])
            raise ClusterError(
                403, f"the pod that is to hold its GPU failed: {status.get('message', 'it ended')}"
            )
        if (name := reported_gpu(holder)) == "":
            raise ClusterError(
                403, f"a share needs a device plugin that names the GPU in {VISIBLE_DEVICES}, or DRA"
            )
        return name
