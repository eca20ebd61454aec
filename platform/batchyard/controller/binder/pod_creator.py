"""The ways in which one placed pod gets onto its node. Each can be repeated.

An operation that has a uid only binds a pod that exists: another operator's, or an ungated one.
"""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from django.conf import settings

from batchyard.cluster.gpu_holders import name_gpu
from batchyard.cluster.interface import Cause, Cluster, ClusterError, Object
from batchyard.cluster.labels import GPU_ID_ANNOTATION
from batchyard.cluster.observed import owning_job
from batchyard.cluster.throttle import Retrier
from batchyard.controller.binder.operations import Operation
from batchyard.jobs.lifecycle.gates import GATE_ADDED

T = TypeVar("T")
_GATED_WITH_A_NODE = Cause("FieldValueForbidden", "spec.nodeName")


class PodCreator:
    def __init__(
        self,
        cluster: Cluster,
        retrier: Retrier,
        operation: Operation,
        installation: str,
        is_wanted: Callable[[], bool],
    ) -> None:
        self._cluster = cluster
        self._retrier = retrier
        self._operation = operation
        self._pod = operation.effect.pod
        self._installation = installation
        self._is_wanted = is_wanted
        self._is_in_doubt = False  # the pod exists, and nobody has seen it get a node

    async def manifest(self) -> Object:
        """Returns an existing pod's manifest as it will be once the pod is bound."""
        found = await self._retry(self._read)
        self._is_in_doubt = True
        return found | {"spec": found["spec"] | {"nodeName": self._operation.node}}

    async def create(self, manifest: Object) -> None:
        """Creates the pod on its node in one write, or binds it if it exists already."""
        if uid := self._operation.effect.uid:
            await self._retry(lambda: self._bind(uid, self._operation.node))
            self._is_in_doubt = False
            return
        found = await self._retry(lambda: self._create(manifest))
        if found and not found["spec"].get("nodeName"):
            await self._retry(lambda: self._bind(found["metadata"]["uid"], manifest["spec"]["nodeName"]))
        self._is_in_doubt = False

    async def pending(self, manifest: Object) -> Object:
        """The pod as stored, for someone else to bind or to ungate."""
        if self._operation.effect.uid:
            return await self._retry(self._read)
        unbound = manifest | {
            "spec": {key: each for key, each in manifest["spec"].items() if key != "nodeName"}
        }
        self._is_in_doubt = True
        return await self._retry(lambda: self._create(unbound)) or await self._retry(self._read)

    async def confirm(self) -> None:
        """A plugin that says it has bound a pod, and has not, would leave its place held for ever."""

        async def check() -> None:
            if not (await self._read())["spec"].get("nodeName"):
                raise ClusterError(408, "a Bind plugin took it on, but it was not bound")

        if self._is_in_doubt:
            await self._retry(check)

    async def _retry(self, call: Callable[[], Awaitable[T]]) -> T:
        async def once() -> T:
            if not self._is_wanted():
                raise ClusterError(410, "it was withdrawn while it waited")
            return await call()

        return await self._retrier.retry(once, settings.BIND_TIMEOUT_SECONDS, party=self._operation.job)

    async def _create(self, manifest: Object) -> Object | None:
        """Gives the pod that an earlier try has made, if there is one."""
        try:
            await self._cluster.create_pod(manifest)
        except ClusterError as error:
            if _GATED_WITH_A_NODE in error.causes:
                raise ClusterError(403, GATE_ADDED) from None
            if error.reason != "AlreadyExists":
                raise
            return await self._with_gpu_of(manifest, await self._read())
        return None

    async def _with_gpu_of(self, manifest: Object, found: Object) -> Object:
        """A pod that an earlier try left without a node may name a shared GPU that is held no longer."""
        wanted = manifest["metadata"].get("annotations", {})
        named = found["metadata"].get("annotations", {}).get(GPU_ID_ANNOTATION)
        if found["spec"].get("nodeName") or wanted.get(GPU_ID_ANNOTATION) in (None, named):
            return found
        return await name_gpu(self._cluster, found["metadata"], wanted)

    async def _read(self) -> Object:
        found = await self._cluster.get_pod(self._pod)
        if uid := self._operation.effect.uid:
            if found["metadata"]["uid"] != uid:
                raise ClusterError(410, "it was replaced before it was bound")
        elif owning_job(found, self._installation) != self._operation.job:
            raise ClusterError(403, f"the name {self._pod.name} is taken by a pod that is not ours")
        return found

    async def _bind(self, uid: str, node: str) -> None:
        try:
            await self._cluster.bind_pod(self._pod, uid, node)
        except ClusterError as error:
            if error.status != 409:
                raise
            found = await self._read()
            if "deletionTimestamp" in found["metadata"]:
                raise ClusterError(410, "it was deleted before it was bound") from None
            if not found["spec"].get("nodeName"):
                raise
