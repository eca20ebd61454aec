"""For commands that look at Batchyard's pods in the cluster."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar
from urllib.parse import urlencode

from django.core.management.base import CommandError

from batchyard.cluster import connect
from batchyard.cluster.back_end import back_end
from batchyard.cluster.interface import Cluster, ClusterError, Object
from batchyard.cluster.labels import INSTALLATION_LABEL
from batchyard.cluster.observed import ObservedPod, observe_pod

T = TypeVar("T")


def on_cluster(work: Callable[[Cluster], Awaitable[T]]) -> T:
    async def run() -> T:
        cluster = connect()
        try:
            return await work(cluster)
        finally:
            await cluster.close()

    if not back_end().has_api_server:
        raise CommandError("this is for a cluster: set BATCHYARD_CLUSTER=kubernetes")
    try:
        return asyncio.run(run())
    except ClusterError as error:
        raise CommandError(str(error)) from None


async def pods_by_installation(cluster: Cluster) -> dict[str, list[ObservedPod]]:
    found: dict[str, list[ObservedPod]] = {}
    query = {"labelSelector": INSTALLATION_LABEL, "limit": "500"}
    while True:
        page: Object = await cluster.request("GET", f"/api/v1/pods?{urlencode(query)}")
        for pod in page.get("items") or ():
            installation = pod["metadata"]["labels"][INSTALLATION_LABEL]
            found.setdefault(installation, []).append(observe_pod(pod, installation))
        if not page["metadata"].get("continue"):
            return found
        query["continue"] = page["metadata"]["continue"]


async def let_go_of(cluster: Cluster, pods: list[ObservedPod], delete: bool) -> None:
    for pod in pods:
        try:
            if pod.has_finalizer:
                await cluster.release_pod(pod.ref, pod.uid)
            if delete:
                await cluster.delete_pod(pod.ref, pod.uid)
        except ClusterError as error:
            if error.status != 404:
                raise
