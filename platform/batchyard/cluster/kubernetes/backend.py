import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from typing import Literal

import aiohttp
import orjson

from batchyard.cluster.channels import ChannelStreams
from batchyard.cluster.interface import STRATEGIC_MERGE, ClusterError, Kind, Object, Observer, PodRef
from batchyard.cluster.kinds import ALWAYS_WATCHED
from batchyard.cluster.kubernetes.connection import Connection
from batchyard.cluster.kubernetes.watch import follow
from batchyard.cluster.labels import FINALIZER
from batchyard.cluster.throttle import Throttle

_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"


class KubernetesCluster:
    def __init__(self, kubeconfig: str | None, may_write: Callable[[], bool] | None = None) -> None:
        self.throttle = Throttle()
        self._connection = Connection(kubeconfig, may_write)
        self.streams = ChannelStreams(self._connection.open_socket)

    async def watch(self, observer: Observer) -> None:
        await asyncio.gather(
            *(follow(self._connection, self.throttle, kind, observer) for kind in ALWAYS_WATCHED)
        )

    async def watch_kind(self, kind: Kind, observer: Observer) -> None:
        await follow(self._connection, self.throttle, kind, observer)

    async def create_pod(self, pod: Object) -> None:
        # The dry run has checked the fields, and the server's check doubles its decoding.
        await self._connection.call(
            "POST",
            _pods(pod["metadata"]["namespace"]),
            pod,
            {"fieldValidation": "Ignore"},
            accept=_METADATA_ONLY,
        )

    async def bind_pod(self, pod: PodRef, uid: str, node: str) -> None:
        binding = {"metadata": pod._asdict() | {"uid": uid}, "target": {"kind": "Node", "name": node}}
        await self._connection.call("POST", f"{_path(pod)}/binding", binding)

    async def dry_run_pod(self, pod: Object) -> Object:
        query = {"dryRun": "All", "fieldValidation": "Strict"}
        return dict(
            orjson.loads(await self._connection.call("POST", _pods(pod["metadata"]["namespace"]), pod, query))
        )

    async def get_pod(self, pod: PodRef) -> Object:
        return dict(orjson.loads(await self._connection.call("GET", _path(pod))))

    async def delete_pod(self, pod: PodRef, uid: str, grace: int | None = None) -> None:
        await self._connection.call("DELETE", _path(pod), _delete_options(uid, grace))

    async def evict_pod(self, pod: PodRef, uid: str, grace: int | None = None) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": pod._asdict(),
            "deleteOptions": _delete_options(uid, grace),
        }
        await self._connection.call("POST", f"{_path(pod)}/eviction", eviction)

    async def resource_quotas(self, namespace: str) -> list[Object]:
        listing = await self._connection.call("GET", f"/api/v1/namespaces/{namespace}/resourcequotas")
        return list(orjson.loads(listing)["items"] or ())

    async def release_pod(self, pod: PodRef, uid: str) -> None:
        patch = {"metadata": {"uid": uid, "$deleteFromPrimitiveList/finalizers": [FINALIZER]}}
        send = partial(self._connection.call, "PATCH", content_type=STRATEGIC_MERGE, accept=_METADATA_ONLY)
        try:
            await send(_path(pod), patch)
        except ClusterError as error:
            if error.status != 403:
                raise
            # The namespace's RoleBinding has gone. A pod's status carries its finalizers too, and the right
            # to patch that can be granted everywhere, since it cannot change what a pod runs.
            await send(f"{_path(pod)}/status", patch)

    async def follow_log(
        self, pod: PodRef, container: str, options: Mapping[str, str] = {}
    ) -> AsyncIterator[bytes]:
        query, limit = (
            {"container": container, "follow": "true", **options},
            aiohttp.ClientTimeout(sock_connect=5, sock_read=3600),
        )
        async with self._connection.open("GET", f"{_path(pod)}/log", query=query, limit=limit) as response:
            yield b""
            async for chunk in response.content.iter_any():
                yield chunk

    async def find_object(self, kind: str, namespace: str, name: str) -> Object | None:
        try:
            return dict(
                orjson.loads(await self._connection.call("GET", f"{_collection(kind, namespace)}/{name}"))
            )
        except ClusterError as error:
            if error.status != 404:
                raise
        return None

    async def write_object(self, method: Literal["POST", "PATCH"], manifest: Object) -> None:
        path = _collection(manifest["kind"], manifest["metadata"]["namespace"])
        if method == "POST":
            await self._connection.call(method, path, manifest)
        else:
            path = f"{path}/{manifest['metadata']['name']}"
            await self._connection.call(method, path, manifest, content_type="application/merge-patch+json")

    async def delete_object(self, manifest: Object, uid: str) -> None:
        path = _collection(manifest["kind"], manifest["metadata"]["namespace"])
        await self._connection.call(
            "DELETE", f"{path}/{manifest['metadata']['name']}", {"preconditions": {"uid": uid}}
        )

    async def request(
        self, method: str, path: str, body: Object | None = None, content_type: str = "application/json"
    ) -> Object:
        return dict(orjson.loads(await self._connection.call(method, path, body, content_type=content_type)))

    async def close(self) -> None:
        await self._connection.close()


def _pods(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods"


def _delete_options(uid: str, grace: int | None) -> Object:
    return {"preconditions": {"uid": uid}} | ({} if grace is None else {"gracePeriodSeconds": grace})


def _path(pod: PodRef) -> str:
    return f"{_pods(pod.namespace)}/{pod.name}"


def _collection(kind: str, namespace: str) -> str:
    if kind == "NetworkPolicy":
        return f"/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies"
    return f"/api/v1/namespaces/{namespace}/{kind.lower()}s"
