"""Finds out whether the cluster has an autoscaler."""

from batchyard.cluster.interface import Cluster, ClusterError

STATUS_CONFIG_MAP = "cluster-autoscaler-status"


async def detect_autoscaler(cluster: Cluster) -> str:
    """Returns its name, or nothing. Either may run outside the cluster, so no pod is looked for."""
    if await _read(cluster, "/apis/karpenter.sh"):
        return "Karpenter"
    # The ConfigMap is in the autoscaler's own namespace. Version 0 is served from the API server's cache.
    query = f"fieldSelector=metadata.name%3D{STATUS_CONFIG_MAP}&resourceVersion=0"
    return "Cluster Autoscaler" if (await _read(cluster, f"/api/v1/configmaps?{query}")).get("items") else ""


async def _read(cluster: Cluster, path: str) -> dict[str, object]:
    try:
        return await cluster.request("GET", path)
    except ClusterError as error:
        if error.status not in (403, 404):
            raise
    return {}
