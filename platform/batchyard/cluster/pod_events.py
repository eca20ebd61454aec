"""What a scheduler writes about a pod for others to read."""

from datetime import UTC, datetime

from batchyard.cluster.interface import STRATEGIC_MERGE, Cluster, PodRef
from batchyard.cluster.labels import SCHEDULER_NAME

_LONGEST_MESSAGE = 1024


async def record_event(cluster: Cluster, pod: PodRef, uid: str, kind: str, reason: str, message: str) -> None:
    event = {
        "metadata": {"generateName": f"{pod.name[:50].rstrip('.-')}-"},
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", "uid": uid, **pod._asdict()},
        "type": kind,
        "reason": reason,
        "message": message[:_LONGEST_MESSAGE],
        "source": {"component": SCHEDULER_NAME},
        "count": 1,
        **dict.fromkeys(("firstTimestamp", "lastTimestamp"), _now()),
    }
    await cluster.request("POST", f"/api/v1/namespaces/{pod.namespace}/events", event)


async def mark_unscheduled(
    cluster: Cluster, pod: PodRef, version: str, reason: str, message: str, is_first: bool
) -> None:
    """A 409 if the pod has changed since `version`: it may have been bound."""
    condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
    if is_first:
        condition["lastTransitionTime"] = _now()
    await cluster.request(
        "PATCH",
        f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/status",
        {"metadata": {"resourceVersion": version}, "status": {"conditions": [condition]}},
        STRATEGIC_MERGE,
    )


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
