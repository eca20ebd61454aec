import asyncio
import json
import re
import resource
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal
from uuid import uuid4

from batchyard.cluster.interface import ClusterError, Kind, Object, Observer, PodRef
from batchyard.cluster.kinds import ALWAYS_WATCHED
from batchyard.cluster.labels import JOB_ID_LABEL, PORT_PLACEHOLDER, SHARED_GPU_ANNOTATION
from batchyard.cluster.local.container import timestamp
from batchyard.cluster.local.janitor import Janitor
from batchyard.cluster.local.logs import LocalLogs, pod_folder
from batchyard.cluster.local.nodes import LocalNode, whole_gpus
from batchyard.cluster.local.pod import LocalPod
from batchyard.cluster.local.secrets import LocalSecrets
from batchyard.cluster.local.streams import LocalStreams
from batchyard.cluster.local.support import check_runnable
from batchyard.cluster.throttle import Throttle
from batchyard.core.disk import disk_problem
from batchyard.core.threads import from_thread

_CLOSING_GRACE_SECONDS = 5
_OPEN_FILES = 10_240
_NO_BINDING = "the local back end has no pods without a node, so nothing else can bind them"


class LocalCluster:
    """Runs pods as processes that end with this one. Their logs and working folders stay on disk."""

    def __init__(self, nodes: list[LocalNode], folder: Path) -> None:
        self.throttle = Throttle()
        self.streams = LocalStreams(self._find, folder)
        self._nodes = nodes
        self._folder = folder
        self._secrets = LocalSecrets(folder.with_name("secrets"))
        self._free_gpus = {node.manifest["metadata"]["name"]: list(node.gpus) for node in nodes}
        self._has_gpus = any(node.gpus for node in nodes)
        self._pods: dict[PodRef, LocalPod] = {}
        self._observers: list[Observer] = []
        self._ports: dict[tuple[str, str], int] = {}
        self._janitor = Janitor()
        _allow_many_files()

    async def watch(self, observer: Observer) -> None:
        known = {
            "nodes": [each.manifest for each in self._nodes],
            "pods": [each.manifest for each in self._pods.values()],
        }
        for kind in ALWAYS_WATCHED:
            observer.watch_lost(kind, "the local back end is starting")
            for manifest in known.get(kind, ()):
                observer.see(kind, manifest)
            observer.synced(kind, is_available=kind in known)
        self._observers.append(observer)
        try:
            await asyncio.Event().wait()
        finally:
            self._observers.remove(observer)

    async def watch_kind(self, kind: Kind, observer: Observer) -> None:
        observer.synced(kind, is_available=False)

    async def create_pod(self, pod: Object) -> None:
        if not pod["spec"].get("nodeName"):
            raise ClusterError(403, _NO_BINDING)
        pod = self._with_ports(await self.dry_run_pod(pod))
        ref = _ref(pod)
        if ref in self._pods:
            raise ClusterError(409, f"pod {ref.name} already exists", reason="AlreadyExists")
        node, shared = pod["spec"]["nodeName"], _shared_gpu(pod)
        free, peer = self._free_gpus.get(node), self._sharer_of(shared)
        wanted = int(peer is None) if shared else whole_gpus(pod["spec"])
        if free is None or len(free) < wanted:
            raise ClusterError(403, f"node {node} is gone, or has too few free GPUs")
        pod["metadata"]["uid"] = str(uuid4())
        gpus = peer.gpus if peer else free[:wanted] if self._has_gpus else None
        folder, secrets = pod_folder(self._folder, ref), self._secrets.variables_for
        self._pods[ref] = LocalPod(pod, folder, gpus, secrets, self._janitor, self._changed)
        del free[:wanted]
        self.streams.serve()
        self._changed(self._pods[ref])

    async def bind_pod(self, pod: PodRef, uid: str, node: str) -> None:
        raise ClusterError(403, _NO_BINDING)

    async def dry_run_pod(self, pod: Object) -> Object:
        check_runnable(pod)
        if problem := disk_problem():  # so that waiting jobs do not start and fail one after another
            raise ClusterError(403, problem)
        return pod

    async def get_pod(self, pod: PodRef) -> Object:
        return deepcopy(self._find(pod).manifest)

    async def delete_pod(self, pod: PodRef, uid: str, grace: int | None = None) -> None:
        found = self._find(pod)
        if "deletionTimestamp" not in found.manifest["metadata"]:
            grace = min(found.grace_seconds if grace is None else grace, 10**8)
            found.manifest["metadata"] |= {
                "deletionTimestamp": timestamp(datetime.now(UTC) + timedelta(seconds=grace)),
                "deletionGracePeriodSeconds": grace,
            }
            found.stop(grace)
            self._changed(found)

    async def evict_pod(self, pod: PodRef, uid: str, grace: int | None = None) -> None:
        await self.delete_pod(pod, uid, grace)

    async def resource_quotas(self, namespace: str) -> list[Object]:
        return []

    async def release_pod(self, pod: PodRef, uid: str) -> None:
        found = self._find(pod)
        found.manifest["metadata"]["finalizers"] = []
        self._changed(found)

    async def follow_log(
        self, pod: PodRef, container: str, options: Mapping[str, str] = {}
    ) -> AsyncIterator[bytes]:
        found = self._find(pod)
        yield b""
        await asyncio.shield(found.task)
        async for chunk in from_thread(LocalLogs(self._folder).read(pod, container, None)):
            yield chunk

    async def find_object(self, kind: str, namespace: str, name: str) -> Object | None:
        return self._secrets.find(name) if kind == "Secret" else None

    async def write_object(self, method: Literal["POST", "PATCH"], manifest: Object) -> None:
        raise ClusterError(422, f"the local back end has no {manifest['kind']}")

    async def delete_object(self, manifest: Object, uid: str) -> None:
        raise ClusterError(404, f"the local back end has no {manifest['kind']}")

    async def request(
        self, method: str, path: str, body: Object | None = None, content_type: str = "application/json"
    ) -> Object:
        raise ClusterError(404, f"the local back end has no {path}")

    async def close(self) -> None:
        for pod in self._pods.values():
            pod.stop(min(pod.grace_seconds, _CLOSING_GRACE_SECONDS))
        await asyncio.gather(*(pod.task for pod in self._pods.values()), return_exceptions=True)
        await self.streams.close()
        self._janitor.close()

    def _with_ports(self, pod: Object) -> Object:
        """A copy, with a free port in the place of each placeholder."""
        job = pod["metadata"]["labels"][JOB_ID_LABEL]

        def port_for(match: re.Match[str]) -> str:
            while (job, match[1]) not in self._ports:
                with socket.create_server(("127.0.0.1", 0)) as probe:
                    # A free port may have been given to a process that has not bound it yet.
                    if (port := probe.getsockname()[1]) not in list(self._ports.values())[-2000:]:
                        self._ports[job, match[1]] = port
            return str(self._ports[job, match[1]])

        return dict(json.loads(PORT_PLACEHOLDER.sub(port_for, json.dumps(pod))))

    def _sharer_of(self, device: str) -> LocalPod | None:
        running = (each for each in self._pods.values() if each.gpus and not each.has_ended)
        return (
            next((each for each in running if _shared_gpu(each.manifest) == device), None) if device else None
        )

    def _find(self, pod: PodRef) -> LocalPod:
        if pod not in self._pods:
            raise ClusterError(404, f"there is no pod {pod.name}")
        return self._pods[pod]

    def _changed(self, pod: LocalPod) -> None:
        metadata = pod.manifest["metadata"]
        if pod.has_ended:
            free = self._free_gpus[pod.manifest["spec"]["nodeName"]]
            gpus, pod.gpus = [] if self._sharer_of(_shared_gpu(pod.manifest)) else pod.gpus, []
            free[:] = sorted({*free, *gpus}, key=lambda each: (len(each), each))
        deleted = pod.has_ended and "deletionTimestamp" in metadata and not metadata["finalizers"]
        if deleted:
            del self._pods[_ref(pod.manifest)]
        for observer in self._observers:
            observer.see("pods", pod.manifest, deleted)


def _allow_many_files() -> None:
    """Each running container takes a pipe, and the usual soft limit is 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _shared_gpu(pod: Object) -> str:
    return str(pod["metadata"].get("annotations", {}).get(SHARED_GPU_ANNOTATION, ""))


def _ref(pod: Object) -> PodRef:
    return PodRef(pod["metadata"]["namespace"], pod["metadata"]["name"])
