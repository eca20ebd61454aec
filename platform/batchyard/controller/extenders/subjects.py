"""The objects that an extender is shown."""

import time
from collections.abc import Iterable
from contextlib import suppress
from uuid import UUID, uuid5

from django.db import transaction

from batchyard.cluster.interface import ClusterError, Object, PodRef
from batchyard.controller.informer.informer import Informer
from batchyard.controller.reconciler.driver import Drivers
from batchyard.jobs import store
from batchyard.jobs.models import Pod
from batchyard.jobs.pods.manifest import Target, pod_manifest
from batchyard.jobs.state import task_of
from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.resources import format_resources

_NODES_KEPT_SECONDS = 5.0


class Subjects:
    def __init__(self, informer: Informer, cache: Cache, drivers: Drivers, target: Target) -> None:
        self._cluster, self._loop, self._pods = informer.cluster, informer.loop, informer.cache.pods
        self._cache, self._drivers, self._target = cache, drivers, target
        self._nodes: dict[str, Object] = {}
        self._nodes_expire = 0.0

    def pod(self, job_id: str, task: str) -> Object | None:
        """The task's first pod, as it would be created. None for a job that has not been submitted."""
        with transaction.atomic():
            job = store.load([UUID(job_id)]).get(UUID(job_id))
        if job is None:
            return None
        if ref := self._drivers.of(job).waiting_pod(job, task):
            with suppress(ClusterError):
                return self._loop.submit(self._cluster.get_pod(ref)).result()
        pod = pod_manifest(self._target, job, task_of(task), index=0, attempt=0, node=None)
        pod["metadata"]["uid"] = str(uuid5(job.id, task))
        pod["spec"]["containers"] = [_with_requests(each) for each in pod["spec"]["containers"]]
        return pod

    def nodes(self, names: Iterable[str]) -> list[Object]:
        """The cache keeps too little of a node for an extender that reads annotations, say."""
        if time.monotonic() >= self._nodes_expire:
            with suppress(ClusterError):
                listing = self._loop.submit(self._cluster.request("GET", "/api/v1/nodes")).result()
                self._nodes = {each["metadata"]["name"]: each for each in listing["items"] or ()}
            self._nodes_expire = time.monotonic() + _NODES_KEPT_SECONDS
        table = self._cache.state.nodes
        return [self._nodes.get(name) or _outline(table.nodes[table.columns[name]]) for name in names]

    def victims(self, keys: Iterable[str], in_full: bool) -> list[Object]:
        found, rows = [], Pod.objects.filter(id__in=list(keys)).order_by("id")
        for job, uid, namespace, name in rows.values_list("job_id", "uid", "job__namespace", "name"):
            ours = (ref for ref, seen in self._pods.of_job(job).items() if seen.uid == uid)
            ref = PodRef(namespace, name) if name else next(ours, None)
            if ref is None:
                continue
            pod: Object = {"metadata": ref._asdict() | {"uid": uid}}
            with suppress(ClusterError):
                pod = self._loop.submit(self._cluster.get_pod(ref)).result() if in_full else pod
            found.append(pod)
        return found

    def keys_of(self, node: str, uids: set[str]) -> tuple[str, ...]:
        """The scheduler's keys for those of these pods that belong to a job and are on the node."""
        keys = [pod.key for pod in self._cache.state.pods_on(node) if pod.job and pod.occupies_now]
        rows = Pod.objects.filter(id__in=keys).order_by("id").values_list("id", "uid")
        return tuple(key.hex for key, uid in rows if uid in uids)


def _with_requests(container: Object) -> Object:
    """Defaults the container's requests to its limits, as the API server would."""
    resources = container.get("resources") or {}
    return container | {
        "resources": resources | {"requests": resources.get("limits", {}) | resources.get("requests", {})}
    }


def _outline(node: Node) -> Object:
    size = format_resources(node.allocatable)
    return {
        "metadata": {"name": node.name, "labels": dict(node.labels)},
        "spec": {"taints": [each._asdict() for each in node.taints]},
        "status": {"capacity": size, "allocatable": size},
    }
